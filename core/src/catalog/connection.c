/* Opening and closing a catalog's SQLite connection, and detecting changes to its files. */
#include "base/files.h"
#include "base/fork.h"
#include "catalog/checksum.h"
#include "catalog/internal.h"
#include "catalog/migrations.h"
#include "catalog/statements.h"
#include "catalog/tables.h"
#include "catalog/vfs.h"

#include <fcntl.h>
#include <unistd.h>

/* SQLite's own busy timeout. catalog_begin retries for longer, and can be cancelled. */
constexpr int BUSY_TIMEOUT_MILLISECONDS = 20;

void catalog_lock(catalog *self) {
    lock_fork_safe(&self->lock);
    self->lock_depth++;
    /* In a child the connection has lost its descriptors and shared memory. */
    if (self->fork_count != get_fork_count()) {
        close_connection(self);
        mark_file_close(&self->mark_file);
        self->fork_count = get_fork_count();
    }
}

void catalog_unlock(catalog *self) {
    self->lock_depth--;
    self->cached_stamp = 0;
    unlock_fork_safe(&self->lock);
}

static uint64_t compute_stamp(const struct stat *status) {
    uint64_t stamp = vidx_scramble(status->st_ino);
    stamp = vidx_scramble(stamp ^ (uint64_t)status->st_size);
    stamp = vidx_scramble(stamp ^ (uint64_t)status->st_ctim.tv_sec);
    return vidx_scramble(stamp ^ (uint64_t)status->st_ctim.tv_nsec) | 1;
}

/* Returns 0 unless `path` refers to the file that was opened. */
static uint64_t get_path_stamp(const catalog *self, const char *path) {
    struct stat status;
    bool is_same = self->opened_file.st_ino && stat(path, &status) == 0 &&
                   self->opened_file.st_dev == status.st_dev &&
                   self->opened_file.st_ino == status.st_ino;
    return is_same ? compute_stamp(&status) : 0;
}

vidx_status get_catalog_stamp(const catalog *self, uint64_t *stamp) {
    *stamp = get_path_stamp(self, self->path);
    if (*stamp && (self->user_path == self->path || get_path_stamp(self, self->user_path)))
        return VIDX_OK;
    return fail(VIDX_NOT_FOUND,
                "%s has been moved, removed or replaced since it was opened; open it again",
                self->options.user_path ? self->options.user_path : self->options.directory);
}

vidx_status catalog_check_identity(const catalog *self) {
    return get_catalog_stamp(self, &(uint64_t){});
}

bool is_wal_empty(const catalog *self) {
    struct stat wal;
    return stat(self->wal_path, &wal) != 0 || wal.st_size == 0;
}

bool catalog_may_have_changed(catalog *self) {
    change_signature signature = {.stamp = get_path_stamp(self, self->user_path),
                                  .mark_revision = mark_peek_revision(&self->mark_file)};
    struct stat wal;
    self->cached_stamp = signature.stamp;
    if (self->wal_index) {
        for (size_t i = 0; i < WAL_INDEX_HEADER_WORDS; i++)
            signature.wal_index_header[i] =
                atomic_load_explicit(&self->wal_index[i], memory_order_acquire);
    } else if (!self->is_read_only) {
        signature.stamp = 0;
    } else if (stat(self->wal_path, &wal) == 0) {
        signature.wal_stamp = compute_stamp(&wal);
    }
    bool has_changed = !signature.stamp || self->was_replaced ||
                       memcmp(&signature, &self->last_signature, sizeof signature) != 0;
    self->last_signature = signature;
    return has_changed;
}

bool catalog_acknowledge_replacement(catalog *self) {
    bool was_replaced = self->was_replaced;
    self->was_replaced = false;
    return was_replaced;
}

static void release_connection(catalog *self, bool deletes_wal) {
    FOR_EACH (slot, self->statements, MAX_CACHED_STATEMENTS)
        sqlite3_finalize(slot->statement);
    memset(self->statements, 0, sizeof self->statements);
    sqlite3_db_config(self->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !deletes_wal, nullptr);
    sqlite3_close(self->database);
    self->database = nullptr;
    self->wal_index = nullptr;
    self->is_directory_synced = false;
    self->version_revision = 0;
}

/* Once it returns true, no other connection can open until this one closes. */
static bool lock_as_last_connection(const catalog *self) {
    return self->database && !self->is_read_only && !self->is_in_memory &&
           self->fork_count == get_fork_count() && get_path_stamp(self, self->path) &&
           vfs_lock_exclusively(self->database);
}

void close_connection(catalog *self) {
    if (self->database)
        release_connection(self, lock_as_last_connection(self) && is_wal_empty(self));
}

/* SQLite treats a file with an unknown write version as read-only. */
static bool has_known_write_version(const catalog *self) {
    constexpr uint64_t WRITE_VERSION_OFFSET = 18;
    constexpr uint8_t WAL_VERSION = 2;
    uint8_t version = 0;
    read_fully(vfs_get_database_descriptor(self->database), &version, 1, WRITE_VERSION_OFFSET);
    return version <= WAL_VERSION;
}

static void check_format(catalog *self) {
    row_cursor cursor =
        catalog_query(self, "SELECT * FROM pragma_application_id, pragma_user_version", "");
    if (!catalog_step(cursor))
        return;
    int application_id = sqlite3_column_int(cursor.statement, 0),
        version = sqlite3_column_int(cursor.statement, 1);
    sqlite3_reset(cursor.statement);
    if (application_id != CATALOG_APPLICATION_ID || version < 1 || !has_known_write_version(self))
        record_status(self, fail(VIDX_CORRUPT,
                                 "%s is corrupt: the header is not that of a vidx catalog "
                                 "(application id %#x, version %d)",
                                 self->path, (unsigned)application_id, version));
    else if (version > CATALOG_VERSION)
        record_status(self, fail(VIDX_UNSUPPORTED_VERSION,
                                 "%s has format version %d, and this vidx reads version %d",
                                 self->path, version, CATALOG_VERSION));
}

void configure_connection(catalog *self) {
    /* An index is untrusted input, so its triggers and views must not run. */
    sqlite3_db_config(self->database, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
    sqlite3_db_config(self->database, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
    check_result(self, checksum_register(self->database));
}

static void try_connect(catalog *self) {
    int flags =
        SQLITE_OPEN_NOMUTEX | (self->is_read_only ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE);
    if (!check_result(self, vfs_open_database(self->path, flags, &self->database))) {
        sqlite3_close(self->database);
        self->database = nullptr;
        return;
    }
    sqlite3_busy_timeout(self->database, BUSY_TIMEOUT_MILLISECONDS);
    sqlite3_wal_autocheckpoint(self->database, 0); /* the mirror must be synced first */
    vfs_set_read_validator(self->database, history_validate_read, self);
    configure_connection(self);
    /* SQLite would treat an empty file as a new database, and delete its WAL. */
    if (lseek(vfs_get_database_descriptor(self->database), 0, SEEK_END) == 0)
        record_status(self, fail(VIDX_CORRUPT, "%s is corrupt: the file is empty", self->path));
    /* Names arrive in random order, so each costs a read and a write unless their B-tree stays in
     * the page cache. The cache grows on demand, up to 256 MiB. */
    execute_sql(
        self,
        "PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA cache_size = -262144");
    check_format(self);
    self->wal_index = vfs_get_wal_index(self->database);
    if (self->status != VIDX_OK)
        close_connection(self);
}

void open_connection(catalog *self, bool write) {
    self->is_read_only = self->options.is_read_only ||
                         faccessat(AT_FDCWD, self->options.directory, W_OK, AT_EACCESS) != 0 ||
                         faccessat(AT_FDCWD, self->path, W_OK, AT_EACCESS) != 0;
    try_connect(self);
    /* The WAL's files may be another user's, or the disk may have no space for them. */
    if (self->status == VIDX_IO_ERROR && !write && !self->is_read_only) {
        self->status = VIDX_OK;
        self->is_read_only = true;
        try_connect(self);
    }
}

/* A catalog that fails its checks keeps its WAL, for vidx_repair. */
static void close_catalog(void *resource) {
    catalog *self = resource;
    SCOPED_ERROR_MESSAGE;
    catalog_lock(self);
    abort_transaction(self);
    if (self->wal_index && !self->is_read_only) {
        start_transaction(self, false);
        abort_transaction(self);
        if (self->status == VIDX_OK && self->wal_index && lock_as_last_connection(self))
            release_connection(self, history_finish_wal(self));
    }
    close_connection(self);
    catalog_unlock(self);
}

vidx_status catalog_open(memory_arena *arena, const catalog_options *options,
                         catalog **out_catalog) {
    catalog *self = TRY_NEW(arena, catalog, 1);
    self->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    self->options = *options;
    self->fork_count = get_fork_count();
    const char *name = options->file_name ? options->file_name : CATALOG_FILE;
    self->path = TRY_PRINTF(arena, "%s/%s", options->directory, name);
    self->wal_path = TRY_PRINTF(arena, "%s-wal", self->path);
    self->user_path = self->path;
    if (options->user_path && strcmp(options->user_path, options->directory) != 0)
        self->user_path = TRY_PRINTF(arena, "%s/%s", options->user_path, name);
    /* Closing an O_PATH descriptor does not release the process's POSIX locks. */
    int file = open(self->path, O_PATH | O_CLOEXEC);
    if (file >= 0)
        TRY(arena_defer_close(arena, file));
    if (file >= 0 ? fstat(file, &self->opened_file) != 0 : errno != ENOENT)
        return fail_io("%s", self->path);
    TRY(mark_file_init(arena, options->directory, &self->mark_file));
    TRY(mirror_init(arena, options->directory, &self->mirror));
    *out_catalog = self;
    return arena_defer(arena, close_catalog, self);
}

void catalog_set_lock_timeout(catalog *self, double seconds) {
    catalog_lock(self);
    self->options.lock_timeout = seconds;
    catalog_unlock(self);
}

vidx_status catalog_create(const char *index_path, const char *file_name,
                           const settings *persisted) {
    SCOPED_ARENA(scope);
    catalog *self;
    TRY(catalog_open(&scope, &(catalog_options){.directory = index_path, .file_name = file_name},
                     &self));
    const char *temporary_path = TRY_PRINTF(&scope, "%s/." CATALOG_FILE, index_path);
    unlink(temporary_path);
    catalog_lock(self);
    if (check_result(self,
                     vfs_open_database(temporary_path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                                       &self->database)))
        configure_connection(self);
    execute_sql(self, "PRAGMA journal_mode = OFF; BEGIN");
    catalog_migrate(self, 1);
    replace_settings(self, persisted);
    execute_sql(self, "COMMIT; PRAGMA journal_mode = WAL");
    if (self->database)
        release_connection(self, true);
    catalog_unlock(self);
    vidx_status status = self->status;
    if (status == VIDX_OK && rename(temporary_path, self->path) != 0)
        status = fail_io("cannot create %s", self->path);
    if (status != VIDX_OK)
        unlink(temporary_path);
    return status;
}
