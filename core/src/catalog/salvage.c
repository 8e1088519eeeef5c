#include "catalog/salvage.h"

#include "catalog/internal.h"
#include "catalog/statements.h"
#include "catalog/tables.h"

#include <stdckdint.h>

typedef struct salvaged_table {
    salvage_scope scope;
    const char *select_ascending, *select_descending, *insert;
} salvaged_table;

/* `key` is the table's first column. Each row is followed by whether it matches its checksum. */
#define SELECT_ANY_ROWS(table, condition)                                                          \
    "SELECT " COLUMN_NAMES(table) ", checksum IS checksum(" COLUMN_NAMES(                          \
        table) ") FROM " #table " WHERE " condition
#define TABLE(scope, table, key)                                                                   \
    {scope, SELECT_ANY_ROWS(table, key " >= ?2 ORDER BY " key),                                    \
     SELECT_ANY_ROWS(table, key " > ?1 AND " key " < ?2 ORDER BY " key " DESC"),                   \
     INSERT_ROW("INSERT OR IGNORE", table)}

static const salvaged_table tables[] = {
    TABLE(SALVAGE_SETTINGS, settings, "key"),   TABLE(SALVAGE_SETTINGS, state, "generation"),
    TABLE(SALVAGE_ITEMS, segments, "id"),       TABLE(SALVAGE_ITEMS, spans, "segment"),
    TABLE(SALVAGE_ITEMS, id_lists, "segment"),  TABLE(SALVAGE_ITEMS, tail, "position"),
    TABLE(SALVAGE_ITEMS, removals, "position"), TABLE(SALVAGE_NAMES, labels, "id"),
    TABLE(SALVAGE_TASKS, tasks, "id"),
};

typedef struct table_copy {
    catalog *source, *destination;
    const salvaged_table *table;
    int64_t last_key; /* the highest key that has been copied */
    bool is_incomplete;
} table_copy;

/* Sets *has_ended unless an unreadable page stopped the scan. */
static vidx_status copy_rows(table_copy *self, const char *select, int64_t lower_key,
                             int64_t start_key, bool *has_ended) {
    vidx_status status = VIDX_OK;
    catalog_begin(self->source, false);
    row_cursor cursor = catalog_query(self->source, select, "ii", lower_key, start_key);
    sqlite3_stmt *row = cursor.statement;
    while (status == VIDX_OK && catalog_step(cursor)) {
        int column_count = sqlite3_column_count(row) - 1;
        if (!sqlite3_column_int(row, column_count)) {
            self->is_incomplete = true;
            continue;
        }
        row_cursor insert = catalog_query(self->destination, self->table->insert, "");
        for (int i = 0; insert.statement && i < column_count; i++)
            if (sqlite3_bind_value(insert.statement, i + 1, sqlite3_column_value(row, i)) ==
                SQLITE_NOMEM)
                status = fail_no_memory();
        catalog_step(insert);
        if (sqlite3_column_int64(row, 0) > self->last_key)
            self->last_key = sqlite3_column_int64(row, 0);
    }
    status = catalog_end(self->source, status);
    *has_ended = status == VIDX_OK;
    self->is_incomplete |= !*has_ended;
    return status == VIDX_NO_MEMORY ? status : VIDX_OK;
}

/* Seeks past an unreadable page in doubling steps, and then reads backwards to that page. */
static vidx_status copy_table(table_copy *self) {
    for (int64_t start_key = 0, step = 1;;) {
        int64_t lower_key = self->last_key;
        bool has_ended;
        TRY(copy_rows(self, self->table->select_descending, lower_key, start_key, &has_ended));
        TRY(copy_rows(self, self->table->select_ascending, lower_key, start_key, &has_ended));
        if (self->last_key >= start_key) {
            start_key = self->last_key;
            step = 1;
        }
        if (has_ended || ckd_add(&start_key, start_key, step) || ckd_mul(&step, step, 2))
            return VIDX_OK;
    }
}

vidx_status catalog_salvage(catalog *source, catalog *destination, salvage_scope scope,
                            unsigned *incomplete_scopes) {
    FOR_EACH (table, tables, COUNT_OF(tables)) {
        table_copy copy = {source, destination, table, .last_key = -1};
        if (table->scope == scope)
            TRY(copy_table(&copy));
        *incomplete_scopes |= copy.is_incomplete ? scope : 0;
    }
    return VIDX_OK;
}

void catalog_reconcile(catalog *destination, const vidx_schema *schema) {
    /* The first row is that of an empty index, and the second the best that was salvaged. */
    execute_sql(destination,
                "DELETE FROM state WHERE rowid != (SELECT min(2, max(rowid)) FROM state)");
    CATALOG_RUN(destination,
                "UPDATE state SET item_type = ?, dimension = ?, keypoints = ?,"
                " extractor_fingerprint = ? WHERE NOT ifnull(item_type, 0)",
                "iiih", (int64_t)schema->item_type, (int64_t)schema->dimension,
                (int64_t)schema->has_keypoints, schema->extractor_fingerprint);
    CATALOG_RUN(destination,
                "UPDATE state SET item_type = ?, dimension = (SELECT length(vector) / 4 FROM tail)"
                " WHERE NOT item_type AND EXISTS (SELECT * FROM tail)",
                "i", (int64_t)VIDX_VECTORS);
    /* The file of a segment that is dropped here is later read as an unreferenced file. */
    execute_sql(destination,
                "DELETE FROM segments WHERE NOT (SELECT item_type FROM state) OR"
                " (max_id - min_id != items - 1 AND id NOT IN (SELECT segment FROM id_lists))");
    execute_sql(destination, "DELETE FROM spans WHERE segment IN (SELECT id FROM segments"
                             " WHERE items != (SELECT sum(rows) FROM spans WHERE segment = id))");
    execute_sql(destination,
                "INSERT INTO spans SELECT id, 0, items, NULL, 0, checksum(id, 0, items, NULL, 0)"
                " FROM segments WHERE id NOT IN (SELECT segment FROM spans)");
    execute_sql(destination,
                "DELETE FROM removals WHERE segment AND"
                " row >= ifnull((SELECT items FROM segments WHERE segments.id = segment), 0)");
    execute_sql(destination,
                "UPDATE state SET model = NULL,"
                " highest_id = max(highest_id, (SELECT ifnull(max(max_id), -1) FROM segments))");
    /* A snapshot requires the segments to name the backend, even if the settings were lost. */
    execute_sql(destination, "INSERT OR IGNORE INTO settings SELECT 'index.backend', backend,"
                             " checksum('index.backend', backend) FROM segments");
    execute_sql(destination, "UPDATE segments SET model = NULL,"
                             " backend = (SELECT value FROM settings WHERE key = 'index.backend')");
    execute_sql(destination, UPDATE_CHECKSUM(state));
    execute_sql(destination, UPDATE_CHECKSUM(segments));
}
