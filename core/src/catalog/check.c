/* Detecting corruption in the catalog. */
#include "catalog/internal.h"
#include "catalog/migrations.h"
#include "catalog/statements.h"
#include "catalog/tables.h"

static vidx_status check_pragma_result(row_cursor cursor) {
    const char *result = nullptr;
    if (catalog_step(cursor))
        read_field(cursor, 0, 't', &result);
    return result && strcmp(result, "ok") != 0 ? fail_corrupt_catalog("%s", result) : VIDX_OK;
}

vidx_status catalog_check_snapshot_tables(catalog *reader) {
    static const char *const tables[] = {"settings", "segments", "tail", "removals"};
    int code = reader->status == VIDX_OK ? check_schema(reader->database) : SQLITE_OK;
    if (code == SQLITE_CORRUPT)
        return fail_corrupt_catalog("the schema differs from that of its format version");
    check_result(reader, code);
    FOR_EACH (table, tables, COUNT_OF(tables))
        TRY(check_pragma_result(
            catalog_query(reader, "SELECT * FROM pragma_quick_check(?)", "t", *table)));
    return VIDX_OK;
}

#define COUNT_VALID_ROWS(table, verb)                                                              \
    ", (SELECT count(*) FROM " #table " NOT INDEXED WHERE" CHECKSUM_VALID(table) ")"

vidx_status catalog_check_all_tables(catalog *reader) {
    TRY(catalog_check_snapshot_tables(reader));
    TRY(check_pragma_result(catalog_query(reader, "PRAGMA integrity_check(1)", "")));
    CATALOG_RUN(reader, "SELECT 0" CATALOG_TABLES(COUNT_VALID_ROWS), "");
    return VIDX_OK;
}

vidx_status catalog_check(catalog *reader) {
    catalog_begin(reader, false);
    if (reader->database)
        sqlite3_db_release_memory(reader->database); /* so that the pages are read from disk */
    vidx_status status = catalog_check_all_tables(reader);
    if (status == VIDX_OK && reader->status == VIDX_OK)
        status = history_validate_file(reader);
    return catalog_end(reader, status);
}

/* No check is needed while each page is compared with the mirror as it is read. Otherwise a
 * process-wide cache holds the stamps that passed, since connections may be short-lived. */
void catalog_check_names(catalog *reader) {
    constexpr size_t CACHE_SIZE = 61;
    static _Atomic uint64_t checked_stamps[CACHE_SIZE];
    _Atomic uint64_t *checked_stamp = &checked_stamps[reader->stamp % CACHE_SIZE];
    if (!reader->options.has_history || reader->validates_pages || reader->status != VIDX_OK ||
        *checked_stamp == reader->stamp)
        return;
    if (!history_matches_mirror(reader))
        record_status(reader, check_pragma_result(
                                  catalog_query(reader, "PRAGMA integrity_check(labels)", "")));
    if (reader->status == VIDX_OK)
        *checked_stamp = reader->stamp;
}
