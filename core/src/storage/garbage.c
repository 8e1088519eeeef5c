#include "storage/garbage.h"

#include "base/directories.h"
#include "base/files.h"
#include "base/paths.h"
#include "storage/assets.h"

#include <unistd.h>

void pending_files_resolve(pending_files *self, digest_list referenced, bool includes_earlier) {
    if (includes_earlier && self->start_offset) {
        if (read_pending_list(self->arena, self->index_path, &self->files) != VIDX_OK)
            return;
        self->start_offset = 0;
    }
    bool is_resolved = true;
    FOR_EACH (hash, self->files.digests, self->files.count)
        if (!has_digest(referenced, hash))
            is_resolved &= asset_delete(self->index_path, hash) == VIDX_OK;
    if (is_resolved && self->start_offset)
        resize_file(self->descriptor, self->start_offset);
    else if (is_resolved)
        unlink(self->list_path);
}

typedef struct asset_scan {
    memory_arena *arena;
    digest_list referenced, pending, *unknown;
} asset_scan;

static vidx_status scan_subdirectory(const asset_scan *scan, const char *path) {
    SCOPED_ARENA(scope);
    string_list names;
    TRY(list_directory(&scope, path, &names));
    FOR_EACH (name, names.strings, names.count) {
        digest hash = parse_digest(*name);
        if (strcmp(format_digest(&hash).text, *name) == 0 &&
            strncmp(strrchr(path, '/') + 1, *name, 2) == 0 &&
            !has_digest(scan->referenced, &hash) && !has_digest(scan->pending, &hash))
            APPEND(scan->arena, scan->unknown->digests, scan->unknown->count, hash);
    }
    return VIDX_OK;
}

static vidx_status list_subdirectories(memory_arena *arena, const char *index_path,
                                       string_list *paths) {
    string_list names = {};
    *paths = names;
    const char *directory = TRY_PRINTF(arena, "%s/assets", index_path);
    if (is_directory(directory))
        TRY(list_directory(arena, directory, &names));
    FOR_EACH (name, names.strings, names.count) {
        const char *path = TRY_PRINTF(arena, "%s/%s", directory, *name);
        if (strlen(*name) == 2 && is_directory(path))
            APPEND(arena, paths->strings, paths->count, path);
    }
    return VIDX_OK;
}

vidx_status list_unknown_assets(memory_arena *arena, const char *index_path, digest_list referenced,
                                bool includes_pending, digest_list *unknown) {
    SCOPED_ARENA(scope);
    asset_scan scan = {arena, referenced, .unknown = unknown};
    string_list paths;
    *unknown = (digest_list){};
    if (!includes_pending)
        TRY(read_pending_list(&scope, index_path, &scan.pending));
    TRY(list_subdirectories(&scope, index_path, &paths));
    FOR_EACH (path, paths.strings, paths.count)
        TRY(scan_subdirectory(&scan, *path));
    return VIDX_OK;
}

static vidx_status delete_if_corrupt(call_context *context, const char *index_path,
                                     const digest *hash) {
    asset file;
    struct timespec modified;
    TRY(call_poll(context));
    TRY(asset_stat(index_path, hash, &file, &modified));
    vidx_status status = asset_check(index_path, &file);
    if (status != VIDX_OK)
        return status == VIDX_CORRUPT ? asset_delete(index_path, hash) : status;
    call_warn(context,
              "kept %s, which the catalog does not reference, though a later catalog may have. "
              "`vidx repair` recovers any items in it; if none is missing, delete it",
              get_asset_name(hash).text);
    return VIDX_OK;
}

vidx_status collect_garbage(call_context *context, const char *index_path, digest_list referenced) {
    SCOPED_ARENA(scope);
    digest_list pending, unreferenced;
    string_list subdirectories;
    TRY(read_pending_list(&scope, index_path, &pending));
    TRY(list_unknown_assets(&scope, index_path, referenced, true, &unreferenced));
    FOR_EACH (hash, unreferenced.digests, unreferenced.count)
        TRY(has_digest(pending, hash) ? asset_delete(index_path, hash)
                                      : delete_if_corrupt(context, index_path, hash));
    const char *list_path = TRY_ALLOC(format_pending_list_path(&scope, index_path));
    const char *incoming_path = TRY_PRINTF(&scope, "%s/assets/incoming", index_path);
    unlink(list_path);
    unlink(incoming_path);
    TRY(list_subdirectories(&scope, index_path, &subdirectories));
    FOR_EACH (path, subdirectories.strings, subdirectories.count)
        rmdir(*path); /* succeeds only if it is empty */
    return VIDX_OK;
}
