/* A connection to an index's SQLite catalog.
 *
 * Statements run between catalog_begin and catalog_end. Errors are sticky: after the first, later
 * statements do nothing, and catalog_end returns it. */
#pragma once

#include "config/settings.h"

#define CATALOG_FILE "catalog.db"

typedef struct catalog catalog;

/* The strings and the observer must outlive the catalog. */
typedef struct catalog_options {
    const char *directory; /* absolute, without symbolic links */
    const char *user_path; /* the directory as the user named it, but absolute; or nullptr */
    const char *file_name; /* or nullptr, for CATALOG_FILE */
    bool has_history;      /* maintain a commit mark and a mirror; false for a temporary index */
    bool is_read_only;     /* even if the files are writable */
    double lock_timeout;
    const vidx_observer *observer; /* polled during lock waits; or nullptr */
} catalog_options;

/* Every change increments `sequence`. A change outside the journal (the tables `tail` and
 * `removals`) starts a new generation, which is identified by the sequence number at its start. */
typedef struct catalog_version {
    int64_t generation, sequence;
} catalog_version;

/* A running query. It ends when the same query starts again, or with the transaction. */
typedef struct row_cursor {
    catalog *catalog;
    struct sqlite3_stmt *statement;
} row_cursor;

/* Atomically creates the catalog of an empty index. Requires the writer's lock. */
vidx_status catalog_create(const char *index_path, const char *file_name,
                           const settings *persisted);

/* The catalog connects on first use, and is closed when `arena` is freed. */
vidx_status catalog_open(memory_arena *arena, const catalog_options *options,
                         catalog **out_catalog);

void catalog_set_lock_timeout(catalog *self, double seconds);

/* Fails if the path no longer refers to the file that was opened. The index's other files are
 * accessed by path, and must never be read from, or deleted in, another index. */
vidx_status catalog_check_identity(const catalog *self);

/* A recursive lock that excludes other threads, and blocks fork. */
void catalog_lock(catalog *self);
void catalog_unlock(catalog *self);

/* Under the lock: false only if the file is still at its path and unchanged since the last call. */
bool catalog_may_have_changed(catalog *self);

/* Under the lock: true once after another program has overwritten the catalog file. Earlier results
 * are then invalid as the base of an incremental read. */
bool catalog_acknowledge_replacement(catalog *self);

/* Takes the lock and starts a transaction. Always follow it with catalog_end. Releases the lock
 * entirely while waiting for another process. `write` requires the writer's lock. */
void catalog_begin(catalog *self, bool write);
/* Commits if `status` is VIDX_OK and no statement failed, and otherwise rolls back. */
vidx_status catalog_end(catalog *self, vidx_status status);

/* Evaluates the vidx_status expression `body` within a transaction. */
#define READ_TRANSACTION(self, body) (catalog_begin(self, false), catalog_end(self, body))
#define WRITE_TRANSACTION(self, body) (catalog_begin(self, true), catalog_end(self, body))

/* Within a write transaction: applies any missing migrations up to `version`. */
void catalog_migrate(catalog *writer, int version);

/* Replaces catalog_end for a read: moves the open transaction to *pinned, on which every later
 * transaction sees the same commit. *pinned owns the connection until `arena` is freed, which must
 * happen before `self` is closed. Meanwhile `self` opens another connection on demand. */
vidx_status catalog_pin(catalog *self, memory_arena *arena, catalog **pinned);

/* Adds `result_count` search results to the cost after which a pinned catalog is copied to memory
 * and releases the WAL. */
void catalog_add_pin_cost(catalog *self, uint64_t result_count);

/* Within a transaction: the version at its start. The first call must precede any change. */
catalog_version catalog_get_version(catalog *self);

/* Within a write transaction: sets the values that the commit mark will record. */
void catalog_set_result(catalog *self, catalog_version version, int64_t highest_id);

/* After a write: false if the directory entries of the catalog's files could not be synced. */
bool catalog_is_durable(const catalog *self);

/* Within a transaction: copies its snapshot to a new, synced database file at `path`. */
vidx_status catalog_copy(catalog *self, const char *path);

/* Rewrites the catalog, so that no deleted data remains once the WAL is truncated. */
vidx_status catalog_vacuum(catalog *self);
/* Sets *is_truncated to false if a reader still uses the WAL. */
vidx_status catalog_truncate_wal(catalog *self, bool *is_truncated);

/* Switches to a rollback journal permanently. No other connection may have been used. */
vidx_status catalog_disable_wal(catalog *self);

/* Checks every page and row, in a transaction of its own. */
vidx_status catalog_check(catalog *reader);

/* The other checks run within a transaction. */
vidx_status catalog_check_all_tables(catalog *reader);
/* Checks that the snapshot's tables have lost no row, which row checksums cannot detect. */
vidx_status catalog_check_snapshot_tables(catalog *reader);
/* Fails the transaction if corruption may have hidden a row of `labels` from a query. */
void catalog_check_names(catalog *reader);

#define fail_corrupt_catalog(...) fail(VIDX_CORRUPT, CATALOG_FILE " is corrupt: " __VA_ARGS__)
