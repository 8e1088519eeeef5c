/* Keeping the commit mark and the mirror consistent with the catalog, and checking it against them.
 *
 * While the catalog file has the stamp that the mark records, only vidx has changed it. Any other
 * stamp means that it was copied, restored, or written by another program. A reader accepts such a
 * file unless it is older than the mark, and the next writer *adopts* it: it checks the entire
 * catalog, and copies it to a new mirror. */
#include "base/files.h"
#include "catalog/internal.h"
#include "catalog/vfs.h"

#include <unistd.h>

/* The first is SQLite's default. The second applies when a reader has blocked a checkpoint. */
constexpr uint32_t CHECKPOINT_FRAMES = 1000;
constexpr uint32_t CHECKPOINT_RETRY_FRAMES = 50;

static wal_state get_wal_state(const catalog *self) {
    return wal_read_index(self->wal_index, vfs_get_wal_descriptor(self->database));
}

/* Sets *has_wal to whether the file exists and has a header. */
static vidx_status read_wal_salt(const catalog *self, bool *has_wal, uint64_t *salt) {
    SCOPED_ARENA(scope);
    wal_state wal = {};
    vidx_status status = is_wal_empty(self)
                             ? VIDX_NOT_FOUND
                             : file_open(&scope, self->wal_path, &wal.descriptor, &(uint64_t){});
    *has_wal = status == VIDX_OK && wal_read_header(&wal);
    *salt = wal.salt;
    return status == VIDX_NOT_FOUND ? VIDX_OK : status;
}

typedef struct file_state {
    uint64_t stamp, wal_salt;
    bool is_expected; /* vidx made the last change to the catalog file */
    bool has_wal, has_unmarked_mirror;
} file_state;

/* A writer changes the mark before it changes anything else that is read here. */
static vidx_status read_file_state(catalog *self, file_state *state) {
    commit_mark latest;
    TRY(mark_read(&self->mark_file, &latest));
    do {
        self->mark = latest;
        *state = (file_state){};
        state->stamp = self->cached_stamp == latest.catalog_stamp ? self->cached_stamp : 0;
        self->cached_stamp = 0;
        if (!state->stamp)
            TRY(get_catalog_stamp(self, &state->stamp));
        state->is_expected =
            state->stamp == latest.catalog_stamp || (latest.flags & MARK_CHECKPOINTING);
        if (!latest.revision)
            state->has_unmarked_mirror = access(self->mirror.path, F_OK) == 0;
        else if (!state->is_expected || !(latest.flags & MARK_WAL_IN_USE))
            TRY(read_wal_salt(self, &state->has_wal, &state->wal_salt));
        TRY(mark_read(&self->mark_file, &latest));
    } while (latest.revision != self->mark.revision);
    return VIDX_OK;
}

/* Whether no other connection has written since this one did. */
static bool is_sole_writer(const catalog *self) {
    if (!self->wal_index)
        return false;
    wal_state wal = get_wal_state(self);
    return mirror_is_current(&self->mirror, &wal);
}

static vidx_status reject_stale_wal(const catalog *self) {
    return fail(VIDX_CORRUPT,
                "%s is stale: it was not written for this " CATALOG_FILE
                ", as when a backup is unpacked over an index that was not closed",
                self->wal_path);
}

vidx_status history_inspect_files(catalog *self, bool write) {
    if (write && !is_sole_writer(self) && mirror_is_unlinked(&self->mirror)) {
        mirror_close(&self->mirror);
        mark_file_close(&self->mark_file);
    }
    file_state state;
    TRY(read_file_state(self, &state));
    const commit_mark *mark = &self->mark;
    if (mark->epoch != self->epoch || (state.stamp != self->stamp && !state.is_expected) ||
        (self->database && vfs_has_lost_wal_index(self->database))) {
        close_connection(self);
        mirror_close(&self->mirror);
        self->was_replaced = true;
    }
    self->epoch = mark->epoch;
    self->stamp = state.stamp;
    self->validates_pages = false;
    if (state.has_unmarked_mirror)
        return fail(VIDX_CORRUPT,
                    "%s is missing or corrupt, so " CATALOG_FILE " cannot be checked against it",
                    self->mark_file.path);
    self->has_foreign_wal =
        state.has_wal && !(mark->flags & MARK_WAL_IN_USE) && state.wal_salt != mark->wal_salt;
    if (self->has_foreign_wal && !state.is_expected)
        return reject_stale_wal(self);
    if (mark->revision)
        TRY(mirror_open(&self->mirror, write));
    /* Without a WAL the file is self-contained, and may differ from an outdated mirror. With one,
     * it must be exactly the file that the WAL was written for. */
    self->validates_pages =
        self->mirror.descriptor >= 0 && mark->epoch && (state.is_expected || state.has_wal);
    return VIDX_OK;
}

/* The first frames of a WAL hide any later pages that a checkpoint has put in the catalog file, so
 * the sequence alone cannot show that the rest is lost. */
static vidx_status check_wal_length(const catalog *self) {
    SCOPED_ARENA(scope);
    const commit_mark *mark = &self->mark;
    wal_state wal = {};
    if (self->wal_index) {
        wal = get_wal_state(self);
    } else if (mark->wal_frame_count && !is_wal_empty(self)) {
        TRY(file_open(&scope, self->wal_path, &wal.descriptor, &(uint64_t){}));
        if (wal_read_header(&wal) && wal.salt == mark->wal_salt)
            TRY(wal_count_valid_frames(&wal));
    }
    if (!wal.frame_count || wal.salt != mark->wal_salt || wal.frame_count >= mark->wal_frame_count)
        return VIDX_OK;
    return fail(VIDX_CORRUPT, "%s is corrupt: it has %u valid frames, expected %" PRIu64,
                self->wal_path, wal.frame_count, mark->wal_frame_count);
}

vidx_status history_check_version(catalog *self) {
    /* A writer knows the result of its own latest commit. */
    self->has_version = self->version_revision && self->version_revision == self->mark.revision &&
                        is_sole_writer(self);
    int64_t sequence = catalog_get_version(self).sequence;
    if (self->status != VIDX_OK)
        return VIDX_OK;
    /* With the expected catalog file, a WAL that has later commits can only be another writer's. */
    if (self->has_foreign_wal && sequence <= self->mark.sequence)
        return reject_stale_wal(self);
    if (sequence >= self->mark.sequence)
        return check_wal_length(self);
    return fail(VIDX_CORRUPT,
                "%s has been rolled back: it ends at change %" PRId64 ", but change %" PRId64
                " was committed. Its WAL was lost, or the file was replaced with an older copy",
                self->path, sequence, self->mark.sequence);
}

bool history_validate_read(void *user_data, const void *bytes, size_t length, uint64_t offset) {
    /* SQLite reads the first page once before it looks in the WAL for a later version. */
    constexpr uint64_t MIN_PAGE_SIZE = 512;
    catalog *self = user_data;
    if (!self->validates_pages || offset < MIN_PAGE_SIZE ||
        mirror_has_bytes(&self->mirror, bytes, length, offset))
        return true;
    /* Another program may have checkpointed a commit whose writer crashed before mirroring it. */
    wal_state wal = self->wal_index ? get_wal_state(self) : (wal_state){};
    if (wal.checkpointed_count && wal_has_checkpointed(&wal, bytes, length, offset))
        return true;
    /* Either file may have been updated since a read transaction began. */
    uint64_t stamp;
    commit_mark latest;
    if (!record_status(self, mark_read(&self->mark_file, &latest)))
        return false;
    if (latest.revision != self->mark.revision ||
        (!self->is_writing && get_catalog_stamp(self, &stamp) == VIDX_OK && stamp != self->stamp))
        return true;
    return record_status(self, fail(VIDX_CORRUPT,
                                    "%s or its mirror is corrupt or outdated: the page at byte "
                                    "%" PRIu64 " differs from that in " MIRROR_FILE,
                                    self->path, offset));
}

vidx_status history_validate_file(catalog *self) {
    uint8_t block[4096];
    if (!self->validates_pages || self->is_in_memory || !is_wal_empty(self))
        return VIDX_OK;
    int descriptor = vfs_get_database_descriptor(self->database);
    for (uint64_t offset = 0;; offset += sizeof block) {
        ssize_t count = read_fully(descriptor, block, sizeof block, offset);
        if (count < 0)
            return fail_io("cannot read %s", self->path);
        if (!count || !history_validate_read(self, block, count, offset))
            return self->status;
    }
}

bool history_matches_mirror(const catalog *self) {
    return self->mirror.descriptor >= 0 && !self->is_in_memory && is_wal_empty(self) &&
           mirror_equals_file(&self->mirror, vfs_get_database_descriptor(self->database));
}

static void sync_index_directory(catalog *self) {
    self->is_directory_synced = sync_directory(self->options.directory);
    if (!self->is_directory_synced)
        self->has_failed_sync = true;
}

bool catalog_is_durable(const catalog *self) {
    return !self->has_failed_sync;
}

/* A mirror without a mark counts as corruption, so the mark comes first. */
static vidx_status create_mark(catalog *self) {
    self->mark = (commit_mark){.flags = MARK_WAL_IN_USE,
                               .sequence = self->version.sequence,
                               .highest_id = -1,
                               .index_id = derive_index_id(self->options.directory)};
    if (!self->version.sequence && getentropy(&self->mark.index_id, sizeof(uint64_t)) != 0)
        return fail_io("cannot generate an index id");
    TRY(mark_write(&self->mark_file, &self->mark, true));
    sync_index_directory(self);
    return VIDX_OK;
}

static void accept_stamp(catalog *self, uint64_t stamp, bool starts_epoch) {
    self->stamp = self->mark.catalog_stamp = stamp;
    if (starts_epoch)
        self->epoch = self->mark.epoch = vidx_scramble(stamp ^ self->mark.revision) | 1;
}

static vidx_status adopt_catalog(catalog *self, const wal_state *wal) {
    if (self->version.sequence && !history_matches_mirror(self))
        TRY(catalog_check_all_tables(self));
    TRY(self->status);
    if (!self->mark.revision)
        TRY(create_mark(self));
    self->validates_pages = false;
    TRY(mirror_replace(&self->mirror, self->path, vfs_get_database_descriptor(self->database),
                       wal));
    sync_index_directory(self);
    accept_stamp(self, self->stamp, true);
    self->mark.flags = 0;
    return VIDX_OK;
}

vidx_status history_prepare_write(catalog *self) {
    if (!self->options.has_history || !self->wal_index)
        return VIDX_OK;
    commit_mark *mark = &self->mark;
    wal_state wal = get_wal_state(self);
    if (!self->validates_pages || self->stamp != mark->catalog_stamp ||
        (mark->flags & MARK_CHECKPOINTING))
        TRY(adopt_catalog(self, &wal));
    /* The flag must be durable before the WAL has a frame, or after a power failure the WAL would
     * appear stale. */
    bool starts_wal = mark->flags != MARK_WAL_IN_USE;
    mark->flags = MARK_WAL_IN_USE;
    mark->sequence = self->version.sequence;
    if (starts_wal || !mirror_is_current(&self->mirror, &wal))
        TRY(mark_write(&self->mark_file, mark, starts_wal));
    return mirror_update(&self->mirror, &wal);
}

void catalog_set_result(catalog *self, catalog_version version, int64_t highest_id) {
    self->version = version;
    self->version_revision = 0;
    self->mark.sequence = version.sequence;
    self->mark.highest_id = highest_id;
}

static vidx_status run_checkpoint(catalog *self, int mode, bool is_last) {
    commit_mark *mark = &self->mark;
    wal_state wal = get_wal_state(self);
    bool was_expected = self->stamp == mark->catalog_stamp;
    if (!was_expected) /* so the mirror may lack frames that another program checkpointed */
        wal.checkpointed_count = 0;
    if (is_last) { /* a failed first write leaves a header whose salt the WAL index lacks */
        TRY(read_wal_salt(self, &(bool){}, &mark->wal_salt));
        mark->wal_frame_count = wal.frame_count;
    }
    if (self->mark.revision) {
        mark->flags |= MARK_CHECKPOINTING;
        TRY(mark_write(&self->mark_file, mark, false));
        TRY(mirror_open(&self->mirror, true));
    }
    if (self->mirror.descriptor >= 0 && wal.checkpointed_count < wal.frame_count) {
        TRY(mirror_update(&self->mirror, &wal));
        TRY(mirror_sync(&self->mirror));
    }
    int code = sqlite3_wal_checkpoint_v2(self->database, nullptr, mode, nullptr, nullptr);
    if (self->mark.revision) {
        uint64_t stamp;
        TRY(get_catalog_stamp(self, &stamp));
        accept_stamp(self, stamp, !was_expected && mark->epoch);
        mark->flags = is_last && code == SQLITE_OK ? 0 : MARK_WAL_IN_USE;
        TRY(mark_write(&self->mark_file, mark, false));
    }
    return code == SQLITE_OK ? VIDX_OK : describe_sqlite_error(self, code);
}

vidx_status history_checkpoint(catalog *self, int mode) {
    return run_checkpoint(self, mode, false);
}

vidx_status history_record_commit(catalog *self) {
    if (!self->is_directory_synced) /* the WAL may be a new file */
        sync_index_directory(self);
    if (!self->wal_index)
        return VIDX_OK;
    wal_state wal = get_wal_state(self);
    if (self->mark.revision) {
        self->mark.wal_salt = wal.salt;
        self->mark.wal_frame_count = wal.frame_count;
        TRY(mark_write(&self->mark_file, &self->mark, false));
        TRY(mirror_update(&self->mirror, &wal));
        self->version_revision = self->mark.revision;
    }
    if (wal.frame_count < CHECKPOINT_FRAMES)
        self->next_checkpoint_frame = CHECKPOINT_FRAMES;
    if (wal.frame_count < self->next_checkpoint_frame)
        return VIDX_OK;
    self->next_checkpoint_frame = wal.frame_count + CHECKPOINT_RETRY_FRAMES;
    return history_checkpoint(self, SQLITE_CHECKPOINT_PASSIVE);
}

bool history_finish_wal(catalog *self) {
    commit_mark latest = {};
    /* Another connection may have written since this one's last transaction. */
    if (self->options.has_history &&
        (mark_read(&self->mark_file, &latest) != VIDX_OK || latest.epoch != self->epoch))
        return false;
    if (latest.revision != self->mark.revision)
        self->stamp = latest.catalog_stamp;
    self->mark = latest;
    bool is_unchanged = !(latest.flags & MARK_WAL_IN_USE) || self->stamp != latest.catalog_stamp;
    return (is_unchanged && is_wal_empty(self)) ||
           run_checkpoint(self, SQLITE_CHECKPOINT_PASSIVE, true) == VIDX_OK;
}
