/* The one loop that moves new items from an item_source into an index. */
#pragma once

#include "ingest/context.h"

/* Builds segments in this process. */
extern segment_builder local_segment_builder;

/* Commits all of the source's items, and counts them in its context's report. */
vidx_status ingest_items(item_source *source);

/* Allocates report->ids for `count` ids, if options.report_ids is set. */
vidx_status allocate_reported_ids(add_context *add, uint64_t count);
