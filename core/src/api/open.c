/* Opening and closing handles. */
#include "base/paths.h"
#include "snapshot/refresh.h"
#include "write/create.h"

#include <unistd.h>

/* A new index has stored its handle's settings, which must not override those of a later rebuild.
 * Without a backend, the plugins' settings are kept, so that the first add can report the origin of
 * an invalid one. */
static void drop_stored_settings(vidx_index *index, bool has_backend) {
    size_t count = 0;
    for (size_t i = 0; !has_backend && i < index->user_settings.count; i++) {
        const setting *entry = &index->user_settings.entries[i];
        if (!is_in_section(entry, "index") && !is_in_section(entry, "extract"))
            index->user_settings.entries[count++] = *entry;
    }
    index->user_settings.count = count;
}

static vidx_status open_index(vidx_index *index, const char *path, vidx_open_mode mode) {
    memory_arena *arena = &index->header.arena;
    bool has_catalog, has_other_files, is_created = false;
    TRY(find_catalog(path, &has_catalog, &has_other_files));
    if (!has_catalog && (mode == VIDX_READ || mode == VIDX_WRITE))
        return fail(VIDX_NOT_FOUND, "there is no index at %s", path);
    if (!has_catalog || (mode == VIDX_WRITE_OR_CREATE && !has_other_files))
        TRY(create_index(index, path, mode == VIDX_CREATE, &is_created));
    if (mode == VIDX_CREATE && !is_created)
        return fail(VIDX_EXISTS, "there is already an index at %s", path);
    char *absolute;
    TRY(resolve_path(arena, path, &absolute));
    index->path = absolute;
    index->is_writable = mode != VIDX_READ;
    index->has_history = true;
    /* Changing a symbolic link can replace the index, so the unresolved path is checked too. */
    const char *user_path;
    TRY(make_absolute_path(arena, path, &user_path));
    TRY(open_catalogs(index, user_path, nullptr));
    index->delete_if_empty_pid = is_created && mode == VIDX_WRITE_OR_CREATE ? getpid() : 0;

    SCOPED_ARENA(scope);
    snapshot *current;
    settings persisted;
    call_context *call = START_CALL(index);
    TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &current));
    if (mode == VIDX_CREATE)
        drop_stored_settings(index, settings_find(&current->stored, "index.backend") != nullptr);
    /* index.threads needs no plugin, so an index whose plugin is missing can still be inspected. */
    if (!is_created && index->user_settings.count >
                           (settings_find(&index->user_settings, "index.threads") != nullptr))
        TRY(check_settings(index, &scope, &current->stored, &index->user_settings, &persisted));
    return VIDX_OK;
}

vidx_status vidx_open(const char *path, vidx_open_mode mode, const vidx_config *config,
                      vidx_index **index) {
    vidx_index *self;
    *index = nullptr;
    if ((unsigned)mode > VIDX_WRITE_OR_CREATE)
        return fail(VIDX_BAD_CONFIG, "mode is %d, which is not a vidx_open_mode", (int)mode);
    vidx_status status = index_new(config, &self);
    if (status == VIDX_OK)
        status = open_index(self, path, mode);
    if (status == VIDX_OK)
        *index = self;
    else
        vidx_close(self);
    return status;
}

vidx_status vidx_open_snapshot(vidx_index *index, bool is_searched, vidx_index **snapshot_handle) {
    *snapshot_handle = nullptr;
    if (index->source)
        return fail(VIDX_BAD_CONFIG,
                    "index is a snapshot handle, expected a handle from vidx_open");
    vidx_index *self = TRY_ALLOC(ref_counted_new(sizeof *self));
    self->source = index;
    self->path = index->path;
    self->plugins = index->plugins;
    self->user_settings = index->user_settings;
    self->runtime = index->runtime;
    self->simd = index->simd;
    self->observer = index->observer;
    /* The files are opened now, since a writer may delete them later. */
    snapshot *current;
    vidx_status status =
        snapshot_pin(index, START_CALL(self), is_searched ? LOAD_SEGMENTS : LOAD_ITEMS,
                     &self->header.arena, &current, &self->reader);
    if (status != VIDX_OK) {
        vidx_close(self);
        return status;
    }
    self->current = retain_reference(current);
    *snapshot_handle = self;
    return VIDX_OK;
}

void vidx_close(vidx_index *index) {
    if (!index)
        return;
    if (index->delete_if_empty_pid == getpid())
        remove_if_unused(index);
    release_handle(index);
}

void vidx_observe(vidx_index *index, const vidx_observer *observer) {
    index->observer = observer ? *observer : (vidx_observer){};
}
