#include "snapshot/refresh.h"

#include "snapshot/load.h"
#include "snapshot/read.h"

static void drop_current(vidx_index *index) {
    release_reference(index->current);
    index->current = nullptr;
}

/* Needs the reader's lock. On failure the handle has no snapshot, rather than a stale one. */
static vidx_status refresh_current(vidx_index *index) {
    if (index->current && snapshot_check_mappings(index->current) != VIDX_OK)
        drop_current(index);
    if (!catalog_may_have_changed(index->reader) && index->current)
        return VIDX_OK;
    snapshot *latest = nullptr;
    catalog_begin(index->reader, false);
    if (catalog_acknowledge_replacement(index->reader))
        drop_current(index);
    vidx_status status =
        catalog_end(index->reader, snapshot_read(index->reader, index->current, &latest));
    if (latest || status != VIDX_OK) {
        release_reference(index->current);
        index->current = status == VIDX_OK ? latest : nullptr;
    }
    if (status != VIDX_OK)
        release_reference(latest);
    else if (!index->current)
        unreachable(); /* snapshot_read always creates a first snapshot */
    return status;
}

static vidx_status retain_latest(vidx_index *index, snapshot **latest) {
    catalog_lock(index->reader);
    vidx_status status = refresh_current(index);
    if (status == VIDX_OK)
        *latest = retain_reference(index->current);
    catalog_unlock(index->reader);
    return status;
}

vidx_status acquire_snapshot(vidx_index *index, call_context *call, load_flags flags,
                             memory_arena *arena, snapshot **result) {
    if (index->source) {
        *result = index->current;
        TRY(snapshot_check_mappings(*result));
        return snapshot_load(index, call, *result, flags);
    }
    TRY(retain_latest(index, result));
    for (;;) {
        vidx_status status = snapshot_load(index, call, *result, flags);
        if (status == VIDX_OK)
            return arena_defer(arena, release_reference, *result);
        int64_t generation = (*result)->state.generation;
        release_reference(*result);
        if (status != VIDX_CORRUPT && status != VIDX_IO_ERROR)
            return status;
        /* A file is also missing if the index has moved, or if a writer has just replaced it. */
        TRY(catalog_check_identity(index->reader));
        TRY(retain_latest(index, result));
        if ((*result)->state.generation == generation) {
            release_reference(*result);
            return status;
        }
    }
}

vidx_status snapshot_begin(vidx_index *index, call_context *call, load_flags flags,
                           memory_arena *arena, snapshot **result) {
    for (;;) {
        SCOPED_ARENA(scope);
        TRY(acquire_snapshot(index, call, flags, &scope, result));
        catalog_begin(index->reader, false);
        if (snapshot_is_latest(index->reader, *result)) {
            arena_move(&scope, arena);
            return VIDX_OK;
        }
        TRY(catalog_end(index->reader, VIDX_OK));
    }
}

vidx_status snapshot_pin(vidx_index *index, call_context *call, load_flags flags,
                         memory_arena *arena, snapshot **result, catalog **pinned) {
    TRY(snapshot_begin(index, call, flags, arena, result));
    return catalog_pin(index->reader, arena, pinned);
}
