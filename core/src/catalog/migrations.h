/* The catalog's format versions, and the ordered migrations that lead from one to the next. */
#pragma once

#include "base/error.h"

#include <sqlite3.h>

constexpr int CATALOG_APPLICATION_ID = 0x56494458; /* "VIDX" */
constexpr int CATALOG_VERSION = 1;

typedef struct migration {
    const char *script;
    /* The SQL function checksum() of the resulting CREATE statements, joined in name order. */
    int64_t schema_checksum;
} migration;

/* Element i migrates version i, where 0 is an empty database, to version i + 1. */
extern const migration catalog_migrations[CATALOG_VERSION];

/* Within a write transaction: runs the scripts from the database's version up to `version`, and
 * records that version. Returns an SQLite result code. */
int apply_migrations(sqlite3 *database, const migration *migrations, int version);

/* Returns SQLITE_OK if the tables are those of the database's version, SQLITE_CORRUPT if they are
 * not, or the code of a failed statement. */
int check_schema(sqlite3 *database);
