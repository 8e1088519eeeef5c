#include "maintenance/repair.h"

#include "base/files.h"
#include "base/paths.h"
#include "catalog/install.h"
#include "catalog/mirror.h"
#include "maintenance/recover.h"
#include "maintenance/verify.h"
#include "snapshot/handle.h"
#include "snapshot/load.h"
#include "snapshot/read.h"
#include "storage/lock.h"

#include <sys/stat.h>
#include <unistd.h>

/* A corrupt, missing or unreadable file is expected during a repair. */
static vidx_status ignore_corruption(vidx_status status) {
    return status == VIDX_CORRUPT || status == VIDX_NOT_FOUND || status == VIDX_IO_ERROR ? VIDX_OK
                                                                                         : status;
}

static vidx_status open_read_only(const repair_context *self, const char *file_name,
                                  bool has_history, memory_arena *arena, catalog **opened) {
    catalog_options options = {.directory = self->index->path,
                               .file_name = file_name,
                               .has_history = has_history,
                               .is_read_only = true,
                               .lock_timeout = self->call.lock_timeout};
    return catalog_open(arena, &options, opened);
}

/* Pages from different commits can each be valid and yet be inconsistent. A corrupt item file
 * prevents this check, but does not make the catalog corrupt. */
static vidx_status check_consistency(repair_context *self, repair_source *source) {
    SCOPED_ARENA(scope);
    source->is_intact = true;
    vidx_index handle = {.path = self->index->path, .reader = source->catalog};
    vidx_status status = snapshot_load(&handle, &self->call, source->snapshot, LOAD_ITEMS);
    if (status != VIDX_OK)
        return status == VIDX_CORRUPT ? VIDX_OK : status;
    status =
        READ_TRANSACTION(source->catalog, check_ids_and_names(&handle, source->snapshot, &scope));
    source->is_inconsistent = status == VIDX_CORRUPT;
    source->is_intact = status == VIDX_OK;
    return ignore_corruption(status);
}

static vidx_status open_source(repair_context *self, const char *file_name, repair_source *source) {
    const char *path = TRY_PRINTF(self->arena, "%s/%s", self->index->path, file_name);
    if (access(path, R_OK) != 0 && errno != ENOENT)
        return fail_io("%s", path);
    *source = (repair_source){};
    TRY(open_read_only(self, file_name, false, self->arena, &source->catalog));
    catalog_begin(source->catalog, false);
    source->sequence = catalog_get_version(source->catalog).sequence;
    TRY(ignore_corruption(catalog_end(source->catalog, VIDX_OK)));
    vidx_status status = snapshot_read_once(source->catalog, self->arena, &source->snapshot);
    if (status == VIDX_OK)
        status = catalog_check(source->catalog);
    return status == VIDX_OK ? check_consistency(self, source) : ignore_corruption(status);
}

/* Whether the catalog also agrees with the mark and the mirror. */
static vidx_status check_history(const repair_context *self, bool *is_valid) {
    SCOPED_ARENA(scope);
    catalog *tracked;
    TRY(open_read_only(self, CATALOG_FILE, true, &scope, &tracked));
    vidx_status status = catalog_check(tracked);
    *is_valid = status == VIDX_OK;
    return ignore_corruption(status);
}

static vidx_status select_sources(repair_context *self, bool *is_healthy) {
    repair_source primary, secondary;
    TRY(open_source(self, CATALOG_FILE, &primary));
    *is_healthy = false;
    if (primary.is_intact)
        TRY(check_history(self, is_healthy));
    self->sources[0] = primary;
    self->source_count = self->item_source_count = 1;
    if (*is_healthy)
        return VIDX_OK;
    TRY(open_source(self, MIRROR_FILE, &secondary));
    /* A stale WAL can make a catalog look intact, and even later than a current mirror. */
    bool is_mirror_current =
        secondary.is_intact &&
        secondary.sequence >= (self->mark.revision ? self->mark.sequence : primary.sequence);
    bool is_mirror_first = is_mirror_current || secondary.sequence > primary.sequence;
    self->sources[!is_mirror_first] = secondary;
    self->sources[is_mirror_first] = primary;
    self->source_count = 2;
    if (!self->sources[0].snapshot || self->sources[1].sequence > self->sources[0].sequence)
        self->item_source_count = 2;
    return VIDX_OK;
}

static vidx_status save_file(const char *index_path, const char *name, const char *directory) {
    SCOPED_ARENA(scope);
    const char *path = TRY_PRINTF(&scope, "%s/%s", index_path, name);
    const char *saved_path = TRY_PRINTF(&scope, "%s/%s", directory, name);
    if (link(path, saved_path) == 0 || errno == ENOENT)
        return VIDX_OK;
    /* The file system may have no hard links. */
    if ((errno != EPERM && errno != EOPNOTSUPP) || rename(path, saved_path) != 0)
        return fail_io("cannot save %s", path);
    return VIDX_OK;
}

static vidx_status save_old_files(const repair_context *self) {
    static const char *const names[] = {CATALOG_FILE, CATALOG_FILE "-wal", MIRROR_FILE};
    const char *directory;
    for (unsigned number = 1;; number++) {
        directory = TRY_PRINTF(self->arena, "%s/before-repair.%u", self->index->path, number);
        if (mkdir(directory, 0777) == 0)
            break;
        if (errno != EEXIST)
            return fail_io("cannot create %s", directory);
    }
    FOR_EACH (name, names, COUNT_OF(names))
        TRY(save_file(self->index->path, *name, directory));
    if (!sync_directory(directory))
        return fail_io("cannot sync %s", directory);
    call_warn(&self->call,
              "the old catalog is kept in %s; delete that once the index is as expected",
              directory);
    return VIDX_OK;
}

static vidx_status copy_complete_source(repair_context *self, const char *path) {
    const repair_source *source = self->sources;
    self->mark.sequence = source->sequence;
    self->mark.highest_id = source->snapshot->state.highest_id;
    return READ_TRANSACTION(source->catalog, catalog_copy(source->catalog, path));
}

static vidx_status replace_catalog(repair_context *self, const char *new_path) {
    const char *directory = self->index->path;
    if (!self->mark.revision)
        self->mark.index_id = derive_index_id(directory);
    /* From here on the old WAL counts as stale, so a crash leaves an index that needs repair. */
    TRY(store_mark(directory, new_path, &self->mark));
    TRY(save_old_files(self));
    return install_catalog(directory, REPAIRED_CATALOG_FILE, &self->mark);
}

static vidx_status lock_index(repair_context *self, const char *path) {
    bool has_catalog, has_other_files;
    char *directory;
    struct stat status;
    TRY(find_index_files(path, &has_catalog, &has_other_files));
    if (!has_catalog && !has_other_files)
        return fail(VIDX_NOT_FOUND, "there is no index at %s", path);
    TRY(resolve_path(self->arena, path, &directory));
    self->index->path = directory;
    const char *assets = TRY_PRINTF(self->arena, "%s/assets", directory);
    if (is_directory(assets))
        TRY(lock_directory(assets, "a rebuild or a compaction", &self->call, self->arena));
    else if (lstat(assets, &status) == 0)
        return assets_check_reachable(directory);
    return lock_directory(directory, ANOTHER_WRITER, &self->call, self->arena);
}

/* Without a readable catalog, nothing else would show that data files are expected. */
static vidx_status check_assets_mounted(const repair_context *self) {
    const char *assets = TRY_PRINTF(self->arena, "%s/assets", self->index->path);
    return !self->sources->snapshot && is_directory(assets)
               ? assets_check_reachable(self->index->path)
               : VIDX_OK;
}

vidx_status repair_index(repair_context *self, const char *path) {
    bool is_healthy, has_recovered;
    TRY(lock_index(self, path));
    TRY(load_mark(self->index->path, &self->mark));
    TRY(select_sources(self, &is_healthy));
    TRY(check_assets_mounted(self));
    const char *new_path = TRY_PRINTF(self->arena, "%s/" REPAIRED_CATALOG_FILE, self->index->path);
    TRY(defer_file_removal(self->arena, new_path));
    TRY(recover_items(self, &has_recovered));
    if (!has_recovered) {
        self->report->item_count = self->sources->snapshot->live_count;
        if (!is_healthy)
            TRY(copy_complete_source(self, new_path));
    }
    self->report->was_needed = has_recovered || !is_healthy;
    if (self->report->was_needed)
        TRY(replace_catalog(self, new_path));
    /* The files are only listed as pending; a later write deletes them. */
    pending_files pending = {.arena = self->arena, .index_path = self->index->path};
    FOR_EACH (file, self->redundant_files, self->redundant_count)
        TRY(add_gc_candidate(&pending, file));
    return VIDX_OK;
}
