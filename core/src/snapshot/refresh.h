/* Getting a handle's latest snapshot. */
#pragma once

#include "snapshot/handle.h"
#include "snapshot/snapshot.h"

/* Gets the latest snapshot, loads what `flags` requests, and retains it until `arena` is freed. */
vidx_status acquire_snapshot(vidx_index *index, call_context *call, load_flags flags,
                             memory_arena *arena, snapshot **result);

/* As acquire_snapshot, and begins a transaction on index->reader that sees the same commit. On
 * success the caller must end it. */
vidx_status snapshot_begin(vidx_index *index, call_context *call, load_flags flags,
                           memory_arena *arena, snapshot **result);

/* As acquire_snapshot, and sets *pinned to a catalog that stays at that commit. See catalog_pin. */
vidx_status snapshot_pin(vidx_index *index, call_context *call, load_flags flags,
                         memory_arena *arena, snapshot **result, catalog **pinned);
