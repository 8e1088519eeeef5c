#include "maintenance/shadow_index.h"

#include "base/directories.h"
#include "plugin/backend.h"
#include "snapshot/inner_index.h"
#include "snapshot/refresh.h"
#include "storage/lock.h"

#include <sys/stat.h>

static const char *format_shadow_path(memory_arena *arena, const vidx_index *index) {
    return arena_printf(arena, "%s/rebuilding", index->path);
}

vidx_status lock_rebuild(const vidx_index *index, call_context *call, memory_arena *arena) {
    const char *directory;
    TRY(index_check_writable(index));
    TRY(catalog_check_identity(index->reader));
    TRY(assets_get_directory(arena, index->path, &directory));
    return lock_directory(directory, "a rebuild or a compaction", call, arena);
}

/* A symbolic link is ignored, since it could refer to an unrelated index. */
bool has_shadow_index(const vidx_index *index) {
    SCOPED_ARENA(scope);
    const char *path = format_shadow_path(&scope, index);
    struct stat status;
    return path && lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

vidx_status remove_shadow_index(const vidx_index *index) {
    SCOPED_ARENA(scope);
    TRY(catalog_check_identity(index->reader));
    const char *path = TRY_ALLOC(format_shadow_path(&scope, index));
    if (!remove_directory(path))
        return fail_io("cannot remove %s", path);
    return VIDX_OK;
}

/* Returns VIDX_BAD_CONFIG for a valid shadow index that has another backend configuration. */
static vidx_status check_resumable(const vidx_index *index, call_context *call, const char *path,
                                   const backend_instance *target) {
    SCOPED_ARENA(scope);
    vidx_index *shadow;
    snapshot *current;
    TRY(index_open_inner(index, path, false, &scope, &shadow));
    TRY(acquire_snapshot(shadow, call, LOAD_CATALOG, &scope, &current));
    if (!have_same_backend(&current->state.schema, &target->schema))
        return VIDX_BAD_CONFIG;
    return acquire_snapshot(shadow, call, LOAD_SEGMENTS, &scope, &current);
}

vidx_status open_shadow_index(const vidx_index *index, call_context *call,
                              const backend_instance *target, memory_arena *arena,
                              vidx_index **shadow) {
    const char *path = TRY_ALLOC(format_shadow_path(arena, index));
    vidx_status resume_status =
        has_shadow_index(index) ? check_resumable(index, call, path, target) : VIDX_NOT_FOUND;
    if (resume_status == VIDX_NO_MEMORY)
        return resume_status;
    if (resume_status == VIDX_OK)
        call_warn(call, "resuming an interrupted rebuild");
    else
        TRY(remove_shadow_index(index));
    return index_open_inner(index, path, resume_status != VIDX_OK, arena, shadow);
}
