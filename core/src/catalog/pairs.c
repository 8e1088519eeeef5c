#include "catalog/pairs.h"

#include "catalog/statements.h"

row_cursor select_latest_run(catalog *reader) {
    return catalog_query(reader, SELECT_ROWS(runs, "true") " ORDER BY id DESC LIMIT 1", "");
}

row_cursor select_pairs(catalog *reader, int64_t run) {
    return catalog_query(reader, SELECT_ROWS(pairs, "true") " AND +last_run = ? ORDER BY a, b", "i",
                         run);
}

void reset_run(catalog *writer, int64_t run) {
    CATALOG_RUN(writer,
                "DELETE FROM pairs WHERE first_run = ? OR checksum IS NOT checksum(" COLUMN_NAMES(
                    pairs) ")",
                "i", run);
    CATALOG_RUN(
        writer,
        "UPDATE pairs SET last_run = first_run,"
        " checksum = checksum(a, b, score, evidence, first_run, first_run) WHERE last_run = ?",
        "i", run);
}

void upsert_pair(catalog *writer, const pairs_row *pair, double sign) {
    CATALOG_RUN(
        writer,
        "INSERT INTO pairs VALUES (?1, ?2, ?3, ?4, ?5, ?5, checksum(?1, ?2, ?3, ?4, ?5, ?5))"
        " ON CONFLICT (a, b) DO UPDATE SET score = ?3, evidence = ?4, last_run = ?5,"
        " checksum = checksum(a, b, ?3, ?4, first_run, ?5)"
        " WHERE last_run != ?5 OR ?6 * score < ?6 * ?3",
        "iiriir", pair->a, pair->b, pair->score, pair->evidence, pair->last_run, sign);
}

void delete_item_pairs(catalog *writer, int64_t id) {
    CATALOG_RUN(writer, "DELETE FROM pairs WHERE a = ?1 OR b = ?1", "i", id);
}
