#include "storage/export_directory.h"

#include "base/directories.h"
#include "storage/lock.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Part of the stored format: stale directories of earlier releases must still match. */
#define EXPORT_PREFIX "lent"

vidx_status remove_stale_exports(const char *index_path) {
    SCOPED_ARENA(scope);
    string_list names;
    TRY(list_directory(&scope, index_path, &names));
    FOR_EACH (name, names.strings, names.count) {
        if (strncmp(*name, EXPORT_PREFIX ".", sizeof EXPORT_PREFIX) != 0)
            continue;
        const char *path = TRY_PRINTF(&scope, "%s/%s", index_path, *name);
        lock_descriptor *directory;
        if (open_lockable_directory(&scope, path, O_NOFOLLOW, &directory) != VIDX_OK)
            continue;
        if (!is_directory_in_use(directory) && !remove_directory(path))
            return fail_io("cannot remove %s", path);
    }
    return VIDX_OK;
}

vidx_status create_export_directory(const char *index_path, memory_arena *arena,
                                    const char **directory) {
    TRY(remove_stale_exports(index_path));
    const char *prefix = TRY_PRINTF(arena, "%s/" EXPORT_PREFIX, index_path);
    TRY(reserve_temporary_directory(arena, prefix, directory));
    if (mkdir(*directory, 0777) != 0)
        return fail_io("cannot create %s", *directory);
    lock_descriptor *usage_lock;
    TRY(open_lockable_directory(arena, *directory, 0, &usage_lock));
    acquire_usage_lock(usage_lock);
    return VIDX_OK;
}
