#include "catalog/migrations.h"

/* A released script never changes: its text is part of the stored format. */
// clang-format off
const migration catalog_migrations[CATALOG_VERSION] = {{
    "CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL, checksum INTEGER)"
    " WITHOUT ROWID;"
    "CREATE TABLE state (generation INTEGER NOT NULL, highest_id INTEGER NOT NULL,"
    " item_type INTEGER, dimension INTEGER, keypoints INTEGER, extractor_fingerprint TEXT,"
    " fingerprint TEXT, development_hash TEXT, root TEXT, model TEXT, model_bytes INTEGER,"
    " trained_items INTEGER, fresh_items INTEGER, checksum INTEGER);"
    "INSERT INTO state (generation, highest_id) VALUES (0, -1);"
    "UPDATE state SET checksum = checksum(0, -1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,"
    " NULL, NULL, NULL);"
    "CREATE TABLE segments (id INTEGER PRIMARY KEY AUTOINCREMENT, items INTEGER NOT NULL,"
    " min_id INTEGER NOT NULL, max_id INTEGER NOT NULL,"
    " feature_file TEXT NOT NULL, feature_bytes INTEGER NOT NULL,"
    " segment_file TEXT NOT NULL, segment_bytes INTEGER NOT NULL,"
    " backend TEXT NOT NULL, model TEXT, misfit REAL, checksum INTEGER, waypoints BLOB,"
    " live BLOB);"
    "CREATE TABLE spans (segment INTEGER, first_row INTEGER, rows INTEGER NOT NULL,"
    " group_name TEXT, task INTEGER NOT NULL, checksum INTEGER, PRIMARY KEY (segment, first_row))"
    " WITHOUT ROWID;"
    "CREATE TABLE id_lists (segment INTEGER PRIMARY KEY, ids BLOB NOT NULL, checksum INTEGER);"
    "CREATE TABLE labels (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, source TEXT,"
    " checksum INTEGER);"
    "CREATE INDEX labels_by_source ON labels (source) WHERE source IS NOT NULL;"
    "CREATE TABLE tail (position INTEGER PRIMARY KEY, id INTEGER NOT NULL, task INTEGER NOT NULL,"
    " checksum INTEGER, group_name TEXT, vector BLOB NOT NULL);"
    "CREATE TABLE removals (position INTEGER PRIMARY KEY, id INTEGER NOT NULL,"
    " segment INTEGER NOT NULL, row INTEGER NOT NULL, checksum INTEGER);"
    "CREATE TABLE tasks (id INTEGER PRIMARY KEY AUTOINCREMENT, input TEXT NOT NULL UNIQUE,"
    " first_id INTEGER NOT NULL, total INTEGER NOT NULL, cursor INTEGER NOT NULL,"
    " checksum INTEGER);"
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, request TEXT NOT NULL, cursor INTEGER,"
    " checksum INTEGER);"
    "CREATE TABLE pairs (a INTEGER, b INTEGER, score REAL NOT NULL, evidence INTEGER NOT NULL,"
    " first_run INTEGER NOT NULL, last_run INTEGER NOT NULL, checksum INTEGER, PRIMARY KEY (a, b))"
    " WITHOUT ROWID;"
    "CREATE INDEX pairs_by_b ON pairs (b);",
    8792328127683627106,
}};
// clang-format on

static int query_integer(sqlite3 *database, const char *sql, int64_t *value) {
    sqlite3_stmt *statement;
    int code = sqlite3_prepare_v2(database, sql, -1, &statement, nullptr);
    if (code == SQLITE_OK)
        code = sqlite3_step(statement);
    *value = code == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return code == SQLITE_ROW ? SQLITE_OK : code;
}

int apply_migrations(sqlite3 *database, const migration *migrations, int version) {
    int64_t current;
    int code = query_integer(database, "PRAGMA user_version", &current);
    while (code == SQLITE_OK && current < version) {
        char pragmas[80];
        code = sqlite3_exec(database, migrations[current++].script, nullptr, nullptr, nullptr);
        snprintf(pragmas, sizeof pragmas, "PRAGMA application_id = %d; PRAGMA user_version = %d",
                 CATALOG_APPLICATION_ID, (int)current);
        if (code == SQLITE_OK)
            code = sqlite3_exec(database, pragmas, nullptr, nullptr, nullptr);
    }
    return code;
}

int check_schema(sqlite3 *database) {
    int64_t version, checksum = 0;
    int code = query_integer(database, "PRAGMA user_version", &version);
    if (code == SQLITE_OK)
        code =
            query_integer(database,
                          "SELECT checksum(group_concat(sql)) FROM (SELECT sql FROM sqlite_schema"
                          " WHERE name NOT LIKE 'sqlite%' ORDER BY name)",
                          &checksum);
    bool is_expected = version >= 1 && version <= CATALOG_VERSION &&
                       checksum == catalog_migrations[version - 1].schema_checksum;
    return code == SQLITE_OK && !is_expected ? SQLITE_CORRUPT : code;
}
