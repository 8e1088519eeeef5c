/* Finding and storing pairs. A run changes no item, so its commits do not start a generation. */
#pragma once

#include "base/call.h"

/* Implements vidx_find_pairs. */
vidx_status find_pairs(vidx_index *index, call_context *call, const vidx_search_options *options,
                       uint64_t *run);
