/* Reading each kind of query into batches. */
#pragma once

#include "search/search.h"

/* Runs a search whose index, call, options and on_result are set. `queries` has at most one kind of
 * query. */
vidx_status run_queries(search_context *self, const vidx_queries *queries);
