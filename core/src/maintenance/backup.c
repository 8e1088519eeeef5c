/* Copying one commit of an index without blocking writers: a read transaction pins the catalog, and
 * a mapping keeps each file readable if a writer deletes it. */
#include "maintenance/operations.h"

#include "base/directories.h"
#include "base/files.h"
#include "base/paths.h"
#include "catalog/install.h"
#include "snapshot/read.h"
#include "snapshot/refresh.h"
#include "storage/garbage.h"
#include "storage/lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEW_CATALOG_FILE ".backup.db"

typedef struct backup_context {
    vidx_index *index;
    call_context *call;
    memory_arena *arena;
    const char *directory, *new_catalog_path;
    commit_mark mark; /* the destination's */
    snapshot *snapshot;
    asset *files;
    const uint8_t **file_bytes;
    bool *is_present;
    size_t file_count;
    pending_files pending;
} backup_context;

/* Copies the permissions, so that the backup of a private index is private. */
static vidx_status create_directory_like(const char *template_path, const char *path) {
    if (mkdir(path, 0700) != 0)
        return errno == EEXIST ? VIDX_OK : fail_io("cannot create %s", path);
    SCOPED_ARENA(scope);
    lock_descriptor *directory;
    TRY(open_lockable_directory(&scope, path, O_NOFOLLOW, &directory));
    copy_permissions(template_path, directory->descriptor);
    sync_directory(TRY_PRINTF(&scope, "%s/..", path)); /* may fail if the parent is unreadable */
    return VIDX_OK;
}

static vidx_status open_destination(backup_context *self, const char *path) {
    const char *source = self->index->path;
    char *directory;
    TRY(create_directory_like(source, path));
    TRY(resolve_path(self->arena, path, &directory));
    if (is_within_directory(directory, source)) {
        rmdir(directory); /* succeeds only if it is empty */
        return fail(VIDX_BAD_CONFIG, "the destination %s is within the index %s", path, source);
    }
    self->directory = directory;
    self->pending = (pending_files){.arena = self->arena, .index_path = directory};
    TRY(lock_directory(directory, "another backup or a writer", self->call, self->arena));
    TRY(load_mark(directory, &self->mark));
    string_list names;
    TRY(list_directory(self->arena, directory, &names));
    for (size_t i = 0; !(self->mark.flags & MARK_BACKUP) && i < names.count; i++)
        if (strcmp(names.strings[i], "lost+found") != 0 && strcmp(names.strings[i], MARK_FILE) != 0)
            return fail(VIDX_EXISTS,
                        "%s is neither empty nor a backup that has not been written to since; "
                        "choose another destination",
                        path);
    return VIDX_OK;
}

static vidx_status map_files(backup_context *self, memory_arena *arena) {
    TRY(snapshot_list_assets(self->snapshot, arena, &self->files, &self->file_count));
    NEW(arena, self->file_bytes, self->file_count);
    for (size_t i = 0; i < self->file_count; i++)
        TRY(add_asset_context(
            asset_map(arena, self->index->path, &self->files[i], &self->file_bytes[i]),
            &self->files[i].hash));
    return VIDX_OK;
}

static vidx_status capture_commit(backup_context *self) {
    for (;;) {
        SCOPED_ARENA(scope);
        SCOPED_ARENA(connection);
        catalog *reader;
        snapshot *latest;
        TRY(snapshot_pin(self->index, self->call, LOAD_CATALOG, &connection, &self->snapshot,
                         &reader));
        TRY(retain_until_freed(&scope, self->snapshot));
        vidx_status status = map_files(self, &scope);
        if (status == VIDX_OK) {
            TRY(READ_TRANSACTION(reader, catalog_copy(reader, self->new_catalog_path)));
            arena_move(&scope, self->arena);
            return VIDX_OK;
        }
        TRY(acquire_snapshot(self->index, self->call, LOAD_CATALOG, &scope, &latest));
        if (latest->state.generation == self->snapshot->state.generation)
            return status;
        TRY(call_poll(self->call));
    }
}

/* The mark comes first, so that an interrupted backup is recognized and resumed. */
static vidx_status mark_destination(backup_context *self) {
    commit_mark source_mark;
    TRY(load_mark(self->index->path, &source_mark));
    uint64_t index_id =
        source_mark.revision ? source_mark.index_id : derive_index_id(self->index->path);
    if (self->mark.sequence && self->mark.index_id != index_id)
        return fail(VIDX_EXISTS, "%s is a backup of another index; choose another destination",
                    self->directory);
    if (self->mark.sequence > self->snapshot->state.sequence)
        return fail(VIDX_EXISTS,
                    "%s has change %" PRId64 ", but the index ends at change %" PRId64
                    "; choose another destination",
                    self->directory, self->mark.sequence, self->snapshot->state.sequence);
    /* An existing directory may be more permissive than the index's. Only its owner can restrict
     * it. */
    struct stat source, destination;
    if (stat(self->index->path, &source) == 0 && stat(self->directory, &destination) == 0 &&
        !self->mark.revision)
        chmod(self->directory,
              destination.st_mode & (source.st_mode | ~(mode_t)(S_IRWXG | S_IRWXO)) & ALLPERMS);
    self->mark.index_id = index_id;
    self->mark.flags = MARK_BACKUP;
    return store_mark(self->directory, self->new_catalog_path, &self->mark);
}

static vidx_status open_copy(const backup_context *self, const char *file_name, memory_arena *arena,
                             catalog **copy) {
    catalog_options options = {self->directory, .file_name = file_name, .is_read_only = true};
    return catalog_open(arena, &options, copy);
}

static vidx_status check_new_catalog(const backup_context *self) {
    SCOPED_ARENA(scope);
    catalog *copy;
    TRY(open_copy(self, NEW_CATALOG_FILE, &scope, &copy));
    return add_error_context(catalog_check(copy), "the copy of %s/" CATALOG_FILE,
                             self->index->path);
}

static vidx_status check_existing_file(void *argument, size_t index, uint32_t) {
    backup_context *self = argument;
    vidx_status status = asset_check(self->directory, &self->files[index]);
    self->is_present[index] = status == VIDX_OK;
    self->call->done += status == VIDX_OK ? self->files[index].length : 0;
    return status == VIDX_NO_MEMORY ? status : VIDX_OK;
}

static vidx_status copy_files(backup_context *self, vidx_backup_report *report) {
    uint64_t total_bytes = 0;
    if (!self->file_count)
        return VIDX_OK;
    const char *source_assets = TRY_PRINTF(self->arena, "%s/assets", self->index->path);
    const char *assets = TRY_PRINTF(self->arena, "%s/assets", self->directory);
    TRY(create_directory_like(source_assets, assets));
    FOR_EACH (file, self->files, self->file_count)
        total_bytes += file->length;
    call_begin_phase(self->call, "backing up", total_bytes);
    NEW(self->arena, self->is_present, self->file_count);
    TRY(run_parallel(self->call, self->file_count, check_existing_file, self));
    unsynced_directories unsynced = {};
    for (size_t i = 0; i < self->file_count; i++) {
        const asset *file = &self->files[i];
        if (self->is_present[i]) {
            /* An interrupted backup may have left it unsynced. */
            unsynced.has_any = unsynced.subdirectories[file->hash.bytes[0]] = true;
            report->reused_bytes += file->length;
            continue;
        }
        TRY(asset_store_copy(self->call, self->directory, file, self->file_bytes[i], true,
                             &self->pending, &unsynced));
        report->copied_bytes += file->length;
        self->call->done += file->length;
    }
    return assets_sync_directories(self->directory, &unsynced)
               ? VIDX_OK
               : fail(VIDX_IO_ERROR, "cannot sync a directory in %s", assets);
}

/* If the earlier backup's catalog is unreadable, its files are kept. */
static vidx_status add_earlier_gc_candidates(backup_context *self, digest_list referenced) {
    SCOPED_ARENA(scope);
    catalog *earlier;
    snapshot *previous = nullptr;
    asset *files;
    size_t count;
    TRY(open_copy(self, CATALOG_FILE, &scope, &earlier));
    vidx_status status = snapshot_read_once(earlier, &scope, &previous);
    if (status != VIDX_OK)
        return status == VIDX_NO_MEMORY ? status : VIDX_OK;
    TRY(snapshot_list_assets(previous, &scope, &files, &count));
    FOR_EACH (file, files, count)
        if (!has_digest(referenced, &file->hash))
            TRY(add_gc_candidate(&self->pending, file));
    return VIDX_OK;
}

vidx_status back_up_index(vidx_index *index, call_context *call, const char *destination,
                          vidx_backup_report *report) {
    SCOPED_ARENA(scope);
    backup_context self = {index, call, .arena = &scope};
    vidx_backup_report result = {};
    digest_list referenced;
    TRY(catalog_check_identity(index->reader));
    TRY(open_destination(&self, destination));
    self.new_catalog_path = TRY_PRINTF(&scope, "%s/" NEW_CATALOG_FILE, self.directory);
    TRY(defer_file_removal(&scope, self.new_catalog_path));
    TRY(capture_commit(&self));
    TRY(check_new_catalog(&self));
    TRY(mark_destination(&self));
    TRY(copy_files(&self, &result));
    TRY(snapshot_list_hashes(self.snapshot, &scope, &referenced));
    TRY(add_earlier_gc_candidates(&self, referenced));
    self.mark.sequence = self.snapshot->state.sequence;
    self.mark.highest_id = self.snapshot->state.highest_id;
    TRY(install_catalog(self.directory, NEW_CATALOG_FILE, &self.mark));
    result.item_count = self.snapshot->live_count;
    if (report)
        *report = result;
    return collect_garbage(call, self.directory, referenced);
}
