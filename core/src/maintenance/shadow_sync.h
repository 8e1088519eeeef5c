/* Updating a shadow index. The two indexes are compared item by item, so writers need to keep no
 * record for a rebuild, and it does not matter how the shadow index fell behind. */
#pragma once

#include "maintenance/rebuild_target.h"

typedef struct rebuild_context {
    vidx_index *index, *shadow;
    call_context *call;
    rebuild_target target;
    /* The shadow index reflects the index at this sequence number, and so its segments up to this
     * id. */
    int64_t sequence, last_segment_id;
    uint64_t item_count; /* at that sequence number */
} rebuild_context;

/* Sets *missing_count to the number of items that the shadow index lacks. Unless that exceeds
 * `max_count`, updates the shadow index to the index's latest commit. */
vidx_status update_shadow_index(rebuild_context *self, uint64_t max_count, uint64_t *missing_count);
