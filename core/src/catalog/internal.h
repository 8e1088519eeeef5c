/* Private to the files that implement catalog.h. Every field and function requires the lock. */
#pragma once

#include "catalog/catalog.h"
#include "catalog/mark.h"
#include "catalog/mirror.h"

#include <pthread.h>
#include <sqlite3.h>
#include <sys/stat.h>

constexpr size_t MAX_CACHED_STATEMENTS = 64;
constexpr size_t WAL_INDEX_HEADER_WORDS = 12;

typedef struct cached_statement {
    const char *sql;
    sqlite3_stmt *statement;
} cached_statement;

/* Differs after any commit, and after any change to the catalog file. */
typedef struct change_signature {
    uint64_t stamp, wal_stamp, mark_revision;
    uint32_t wal_index_header[WAL_INDEX_HEADER_WORDS];
} change_signature;

struct catalog {
    pthread_mutex_t lock;
    unsigned lock_depth;
    catalog_options options;
    const char *path, *wal_path;
    const char *user_path; /* through options.user_path, or else the same pointer as `path` */
    /* An O_PATH descriptor stays open, so that no other file can reuse this inode number. */
    struct stat opened_file;

    /* The connection: */
    sqlite3 *database;
    unsigned fork_count;
    cached_statement statements[MAX_CACHED_STATEMENTS];
    const _Atomic uint32_t *wal_index; /* or nullptr */
    bool is_read_only, is_directory_synced;
    change_signature last_signature;
    uint64_t cached_stamp; /* read since the lock was taken; or 0 */

    /* The transaction: */
    vidx_status status;
    error_message message; /* of `status`; later errors must not replace it */
    bool is_writing, has_version;
    _Atomic bool has_failed_sync;
    catalog_version version;
    uint64_t version_revision; /* of the mark, if `version` is this connection's latest commit */

    /* For a pinned catalog: */
    catalog *pin_source;
    bool is_in_memory;
    uint64_t pinned_statement_count, pinned_page_count;

    /* The history: */
    mark_file mark_file;
    commit_mark mark; /* as of the start of the transaction */
    mirror mirror;
    uint64_t stamp, epoch; /* as last accepted */
    bool validates_pages, was_replaced, has_foreign_wal;
    uint32_t next_checkpoint_frame;
};

/* ---- statements.c ---- */

/* These record the first error, and return true if there has been none. */
bool record_status(catalog *self, vidx_status status);
bool check_result(catalog *self, int code);
bool execute_sql(catalog *self, const char *sql);

vidx_status describe_sqlite_error(const catalog *self, int code);

void reset_statements(catalog *self);

/* ---- connection.c ---- */

/* The stamp is a hash of the file's inode, size and ctime, which no program can set. Fails if the
 * file was replaced. */
vidx_status get_catalog_stamp(const catalog *self, uint64_t *stamp);
bool is_wal_empty(const catalog *self);

/* Prepares a connection that has just been opened. */
void configure_connection(catalog *self);
void open_connection(catalog *self, bool write);
/* Never checkpoints. */
void close_connection(catalog *self);

/* ---- transaction.c ---- */

/* Makes one attempt, without waiting for a lock, and records any error. */
void start_transaction(catalog *self, bool write);
void abort_transaction(catalog *self);

/* Returns SQLITE_DONE on success. */
int copy_database(sqlite3 *source, sqlite3 *destination);

/* ---- pin.c ---- */

void resume_pinned_transaction(catalog *self);
void move_to_memory_if_due(catalog *self);

/* ---- history.c ---- */

/* Before a transaction: closes the connection if the catalog file was overwritten, and rejects a
 * WAL that belongs to another version of that file. */
vidx_status history_inspect_files(catalog *self, bool write);
/* Within a transaction: rejects a catalog that is older than the commit mark. */
vidx_status history_check_version(catalog *self);
vidx_status history_prepare_write(catalog *self);
/* After a commit. The commit is durable even if this fails. */
vidx_status history_record_commit(catalog *self);

/* Outside a transaction. `mode` is an SQLITE_CHECKPOINT_ constant. */
vidx_status history_checkpoint(catalog *self, int mode);
/* For the last connection. Returns whether the WAL may be deleted. */
bool history_finish_wal(catalog *self);

/* A vfs_read_validator. */
bool history_validate_read(void *user_data, const void *bytes, size_t length, uint64_t offset);
/* Also validates free pages, which no query reads. Does nothing while the WAL has frames. */
vidx_status history_validate_file(catalog *self);
bool history_matches_mirror(const catalog *self);
