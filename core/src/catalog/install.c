#include "catalog/install.h"

#include "base/files.h"
#include "catalog/catalog.h"
#include "catalog/mirror.h"

#include <unistd.h>

vidx_status load_mark(const char *directory, commit_mark *mark) {
    SCOPED_ARENA(scope);
    mark_file *file = TRY_NEW(&scope, mark_file, 1);
    TRY(mark_file_init(&scope, directory, file));
    return mark_read(file, mark);
}

vidx_status store_mark(const char *directory, const char *template_path, commit_mark *mark) {
    SCOPED_ARENA(scope);
    mark_file *file = TRY_NEW(&scope, mark_file, 1);
    TRY(mark_file_init(&scope, directory, file));
    file->catalog_path = template_path;
    mark->flags &= MARK_BACKUP;
    mark->catalog_stamp = mark->epoch = mark->wal_salt = mark->wal_frame_count = 0;
    TRY(mark_write(file, mark, true));
    return sync_directory(directory) ? VIDX_OK : fail_io("cannot sync %s", directory);
}

static vidx_status write_mirror(const char *directory, const char *database_path) {
    SCOPED_ARENA(scope);
    int descriptor;
    mirror *copy = TRY_NEW(&scope, mirror, 1);
    TRY(mirror_init(&scope, directory, copy));
    TRY(file_open(&scope, database_path, &descriptor, &(uint64_t){}));
    return mirror_replace(copy, database_path, descriptor, &(wal_state){});
}

/* The mirror is first, so that after a crash vidx_repair can finish the installation from it. */
vidx_status install_catalog(const char *directory, const char *file_name, commit_mark *mark) {
    SCOPED_ARENA(scope);
    const char *new_path = TRY_PRINTF(&scope, "%s/%s", directory, file_name);
    const char *path = TRY_PRINTF(&scope, "%s/" CATALOG_FILE, directory);
    const char *wal_path = TRY_PRINTF(&scope, "%s-wal", path);
    const char *shm_path = TRY_PRINTF(&scope, "%s-shm", path);
    TRY(write_mirror(directory, new_path));
    if (!sync_directory(directory) || (unlink(wal_path) != 0 && errno != ENOENT) ||
        (unlink(shm_path) != 0 && errno != ENOENT) || rename(new_path, path) != 0 ||
        !sync_directory(directory))
        return fail_io("cannot replace %s", path);
    return store_mark(directory, path, mark);
}
