#include "snapshot/inner_index.h"

#include "base/files.h"
#include "catalog/mark.h"
#include "catalog/mirror.h"
#include "snapshot/handle.h"

#include <sys/stat.h>
#include <unistd.h>

static vidx_status open_inner(const vidx_index *outer, const char *path, const char *file_name,
                              memory_arena *arena, vidx_index **inner) {
    vidx_index *self = TRY_ALLOC(ref_counted_new(sizeof *self));
    TRY(arena_defer(arena, release_handle, self));
    self->path = path;
    self->plugins = outer->plugins;
    self->simd = outer->simd;
    *inner = self;
    return open_catalogs(self, nullptr, file_name);
}

vidx_status index_open_inner(const vidx_index *outer, const char *path, bool creates,
                             memory_arena *arena, vidx_index **inner) {
    if (creates && mkdir(path, 0777) != 0)
        return fail_io("cannot create %s", path);
    if (creates)
        TRY(catalog_create(path, CATALOG_FILE, &(settings){}));
    return open_inner(outer, path, CATALOG_FILE, arena, inner);
}

/* Copies the permissions of the catalog, or else of a file that inherited them. */
static vidx_status inherit_permissions(const char *directory, const char *file_name) {
    static const char *const templates[] = {MARK_FILE, MIRROR_FILE, CATALOG_FILE};
    SCOPED_ARENA(scope);
    int descriptor;
    const char *path = TRY_PRINTF(&scope, "%s/%s", directory, file_name);
    TRY(file_open(&scope, path, &descriptor, &(uint64_t){}));
    FOR_EACH (name, templates, COUNT_OF(templates))
        copy_permissions(TRY_PRINTF(&scope, "%s/%s", directory, *name), descriptor);
    return VIDX_OK;
}

vidx_status index_open_scratch(const vidx_index *outer, const char *file_name, memory_arena *arena,
                               vidx_index **scratch) {
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    FOR_EACH (suffix, suffixes, COUNT_OF(suffixes)) {
        const char *path = TRY_PRINTF(arena, "%s/%s%s", outer->path, file_name, *suffix);
        if (unlink(path) != 0 && errno != ENOENT)
            return fail_io("cannot delete %s", path);
        TRY(defer_file_removal(arena, path));
    }
    TRY(catalog_create(outer->path, file_name, &(settings){}));
    TRY(inherit_permissions(outer->path, file_name));
    return open_inner(outer, outer->path, file_name, arena, scratch);
}
