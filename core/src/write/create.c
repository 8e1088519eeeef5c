#include "write/create.h"

#include "base/directories.h"
#include "base/files.h"
#include "base/paths.h"
#include "snapshot/refresh.h"
#include "storage/lock.h"

#include <sys/stat.h>
#include <unistd.h>

vidx_status find_catalog(const char *path, bool *has_catalog, bool *has_other_files) {
    TRY(find_index_files(path, has_catalog, has_other_files));
    if (!*has_catalog && *has_other_files)
        return fail(VIDX_CORRUPT, "%s is corrupt: " CATALOG_FILE " is missing", path);
    return VIDX_OK;
}

/* Creates the directory if necessary, and locks it. The usage lock lasts as long as the handle, and
 * keeps another process's failed first add from deleting the directory; see remove_if_unused. */
static vidx_status lock_new_directory(vidx_index *index, const char *path, memory_arena *arena) {
    call_context *call = START_CALL(index);
    for (;;) {
        index->has_created_directory = mkdir(path, 0777) == 0;
        if (!index->has_created_directory && errno != EEXIST)
            return fail_io("cannot create %s", path);
        vidx_status open_status =
            open_lockable_directory(&index->header.arena, path, 0, &index->usage_lock);
        struct stat status;
        if (open_status == VIDX_IO_ERROR && errno == ENOENT && lstat(path, &status) != 0)
            continue;
        TRY(open_status);
        acquire_usage_lock(index->usage_lock);
        vidx_status lock_status = lock_directory(path, ANOTHER_WRITER, call, arena);
        if (fstat(index->usage_lock->descriptor, &status) != 0 || status.st_nlink)
            return lock_status;
        arena_free(arena);
    }
}

vidx_status create_index(vidx_index *index, const char *path, bool stores_settings,
                         bool *is_created) {
    SCOPED_ARENA(lock);
    SCOPED_ARENA(scope);
    settings none = {}, persisted = none;
    char *directory;
    bool has_catalog, has_other_files;
    string_list names;
    TRY(find_catalog(path, &has_catalog, &has_other_files));
    if (!has_catalog)
        TRY(check_settings(index, &scope, &none, &index->user_settings, &persisted));
    TRY(lock_new_directory(index, path, &lock));
    TRY(resolve_path(&scope, path, &directory));
    TRY(find_catalog(directory, &has_catalog, &has_other_files));
    if (has_catalog)
        return VIDX_OK;
    TRY(list_directory(&scope, directory, &names));
    if (names.count)
        return fail(VIDX_BAD_CONFIG,
                    "%s is not an index, and holds other files; the index comes "
                    "first, as in `vidx add photos.vidx photos/`",
                    path);
    char *parent = TRY_PRINTF(&scope, "%s/..", directory);
    TRY(catalog_create(directory, CATALOG_FILE, stores_settings ? &persisted : &none));
    *is_created = true;
    if (!sync_directory(directory))
        return fail_io("cannot sync %s", directory);
    sync_directory(parent); /* may fail if the parent is unreadable */
    return VIDX_OK;
}

vidx_status remove_if_unused(vidx_index *index) {
    SCOPED_ARENA(scope);
    SCOPED_ERROR_MESSAGE;
    snapshot *current;
    index->observer = (vidx_observer){};
    call_context *call = START_CALL(index);
    call->lock_timeout = 0;
    TRY(lock_directory(index->path, ANOTHER_WRITER, call, &scope));
    TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &current));
    bool has_catalog, has_other_files;
    TRY(catalog_check_identity(index->reader));
    TRY(find_catalog(index->path, &has_catalog, &has_other_files));
    if (current->state.generation != 0 || has_other_files || is_directory_in_use(index->usage_lock))
        return VIDX_OK;
    static const char *const names[] = {CATALOG_FILE "-wal", CATALOG_FILE "-shm", CATALOG_FILE};
    FOR_EACH (name, names, COUNT_OF(names))
        unlink(TRY_PRINTF(&scope, "%s/%s", index->path, *name));
    if (index->has_created_directory)
        rmdir(index->path);
    return VIDX_OK;
}
