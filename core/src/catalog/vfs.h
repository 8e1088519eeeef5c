/* The SQLite VFS of catalogs. It is not the default VFS, so other users of SQLite are unaffected.
 *
 * The VFS follows the locking protocol of SQLite's Unix VFS, but with OFD locks. Those belong to
 * the connection, whereas POSIX locks belong to the process, which loses them when any of its code
 * closes the same file. A read-only connection creates no file, and can run concurrently with a
 * writer. */
#pragma once

#include "base/error.h"

#include <sqlite3.h>

/* As sqlite3_open_v2. Every call on the connection must be made while fork is blocked. */
int vfs_open_database(const char *path, int flags, sqlite3 **database);

/* Returns and clears the errno of this thread's latest failed I/O call. */
int vfs_take_errno();

/* Returns false to fail the read as SQLITE_CORRUPT. */
typedef bool (*vfs_read_validator)(void *user_data, const void *bytes, size_t length,
                                   uint64_t offset);
/* Validates each later read of the database file. */
void vfs_set_read_validator(sqlite3 *database, vfs_read_validator validator, void *user_data);

/* These descriptors stay owned by the connection. The second needs a connection in WAL mode, and is
 * -1 if a read-only one has not found a WAL. */
int vfs_get_database_descriptor(sqlite3 *database);
int vfs_get_wal_descriptor(sqlite3 *database);

/* The start of the shared WAL index, or nullptr if the connection has not mapped one. */
const _Atomic uint32_t *vfs_get_wal_index(sqlite3 *database);
/* Whether the WAL index was truncated while it was mapped. */
bool vfs_has_lost_wal_index(sqlite3 *database);

/* Succeeds only for the last connection, and then excludes others until it closes. */
bool vfs_lock_exclusively(sqlite3 *database);
