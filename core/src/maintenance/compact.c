/* Reclaiming the space of removed items, in the data files and in the catalog. */
#include "maintenance/operations.h"

#include "base/clock.h"
#include "catalog/tables.h"
#include "maintenance/merge_policy.h"
#include "maintenance/shadow_index.h"
#include "storage/export_directory.h"
#include "storage/garbage.h"
#include "write/transaction.h"

#include <math.h>
#include <unistd.h>

/* A shadow index may contain removed items, so this waits for a running rebuild, and deletes the
 * shadow index of an interrupted one. */
static vidx_status compact_files(vidx_index *index, call_context *call) {
    SCOPED_ARENA(scope);
    TRY(lock_rebuild(index, call, &scope));
    TRY(index_lock(index, call, &scope));
    TRY(catalog_check_identity(index->reader));
    if (has_shadow_index(index))
        call_warn(call, "discarding an interrupted rebuild");
    TRY(remove_shadow_index(index));
    TRY(remove_stale_exports(index->path));
    TRY(merge_partial_segments(index, call));
    run_merge_policy(index, call);
    TRY(WRITE_TRANSACTION(index->writer, (delete_empty_tasks(index->writer), VIDX_OK)));
    /* A failed commit may be in the WAL, and must not be recovered after its files are deleted. */
    TRY(catalog_truncate_wal(index->writer, &(bool){}));
    digest_list referenced;
    TRY(list_referenced_files(index, call, &scope, &referenced));
    TRY(collect_garbage(call, index->path, referenced));
    return catalog_vacuum(index->writer);
}

/* Releases the writer's lock between attempts. */
static vidx_status truncate_wal(vidx_index *index, call_context *call) {
    constexpr unsigned RETRY_DELAY_MICROSECONDS = 30000;
    /* Waits at least a second, even with a lower index.lock_timeout, for vidx's own readers. */
    double timeout = fmax(call->lock_timeout, 1), deadline = get_monotonic_seconds() + timeout;
    for (;;) {
        SCOPED_ARENA(writer_lock);
        bool is_truncated;
        TRY(index_lock(index, call, &writer_lock));
        TRY(catalog_truncate_wal(index->writer, &is_truncated));
        if (is_truncated)
            return VIDX_OK;
        arena_free(&writer_lock);
        if (get_monotonic_seconds() >= deadline)
            return fail(VIDX_BUSY,
                        "another program kept reading %s/" CATALOG_FILE " for %g seconds "
                        "(index.lock_timeout). The segments are compacted, but the catalog may "
                        "hold removed names until the next compact",
                        index->path, timeout);
        call_begin_phase(call, "waiting for a reader of the catalog", 0);
        TRY(call_poll(call));
        usleep(RETRY_DELAY_MICROSECONDS);
    }
}

vidx_status compact_index(vidx_index *index, call_context *call) {
    TRY(compact_files(index, call));
    return truncate_wal(index, call);
}
