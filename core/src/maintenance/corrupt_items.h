/* Finding the items whose stored data is corrupt. */
#pragma once

#include "snapshot/snapshot.h"

typedef struct corrupt_items {
    removed_row *items; /* the live items whose data cannot be verified, by id */
    size_t count;
    bool has_corruption; /* set even if only removed rows are affected */
} corrupt_items;

/* Reopens every item file. Without the writer's lock, check afterwards that the generation is
 * unchanged. `repairs` needs that lock, and stores the reconstructed parts of each corrupt file. */
vidx_status find_corrupt_items(vidx_index *index, call_context *call, const snapshot *current,
                               bool repairs, memory_arena *arena, corrupt_items *result);

/* Implements vidx_list_damaged. */
vidx_status list_corrupt_items(vidx_index *index, call_context *call, int64_t **ids, size_t *count);
