#include "catalog/tables.h"

#include "catalog/internal.h"
#include "catalog/statements.h"

typedef struct column_layout {
    char type; /* as for bind_field; 0 after the last column */
    size_t offset;
} column_layout;

typedef struct table_layout {
    const char *name, *insert_sql, *delete_sql;
    const column_layout *columns;
} table_layout;

enum {
    INTEGER_type = 'i',
    OPTIONAL_type = 'o',
    REAL_type = 'r',
    TEXT_type = 't',
    HASH_type = 'h',
    BLOB_type = 'b'
};

#define DESCRIBE_COLUMN(type, name) {type##_type, offsetof(row_type, name)},
#define DESCRIBE_TABLE(table, verb)                                                                \
    case TABLE_##table: {                                                                          \
        typedef table##_row row_type;                                                              \
        static const column_layout columns[] = {COLUMNS_##table(DESCRIBE_COLUMN){}};               \
        return (table_layout){#table, INSERT_ROW(#verb, table), "DELETE FROM " #table, columns};   \
    }

static table_layout get_table_layout(table_id table) {
    switch (table) {
        CATALOG_TABLES(DESCRIBE_TABLE)
    default:
        unreachable();
    }
}

void insert_table_row(catalog *writer, table_id table, const void *row) {
    table_layout layout = get_table_layout(table);
    row_cursor cursor = catalog_query(writer, layout.insert_sql, "");
    for (int i = 0; layout.columns[i].type; i++)
        bind_field(cursor, i + 1, layout.columns[i].type,
                   (const char *)row + layout.columns[i].offset);
    catalog_step(cursor);
}

bool fetch_table_row(row_cursor cursor, table_id table, void *row) {
    if (!catalog_step(cursor))
        return false;
    const column_layout *columns = get_table_layout(table).columns;
    for (int i = 0; columns[i].type; i++)
        read_field(cursor, i, columns[i].type, (char *)row + columns[i].offset);
    return cursor.catalog->status == VIDX_OK;
}

row_cursor select_settings(catalog *reader) {
    return catalog_query(reader, SELECT_ROWS(settings, "true"), "");
}

row_cursor select_state(catalog *reader) {
    return catalog_query(reader, SELECT_ROWS(state, "true"), "");
}

row_cursor select_segments(catalog *reader) {
    return catalog_query(reader, SELECT_ROWS(segments, "true") " ORDER BY id", "");
}

row_cursor select_spans(catalog *reader, int64_t segment_id) {
    return catalog_query(reader, SELECT_ROWS(spans, "segment = ?") " ORDER BY first_row", "i",
                         segment_id);
}

row_cursor select_id_list(catalog *reader, int64_t segment_id) {
    return catalog_query(reader, SELECT_ROWS(id_lists, "segment = ?"), "i", segment_id);
}

row_cursor select_buffered_items(catalog *reader, int64_t after_sequence) {
    return catalog_query(reader, SELECT_ROWS(tail, "position > ?") " ORDER BY position", "i",
                         after_sequence);
}

row_cursor select_removals(catalog *reader, int64_t after_sequence) {
    return catalog_query(reader, SELECT_ROWS(removals, "position > ?"), "i", after_sequence);
}

row_cursor select_task(catalog *reader, int64_t id) {
    return catalog_query(reader, SELECT_ROWS(tasks, "id = ?"), "i", id);
}

row_cursor select_task_by_input(catalog *reader, const char *input) {
    return catalog_query(reader, SELECT_ROWS(tasks, "input = ?"), "t", input);
}

/* Hexadecimal digits sort before both prefixes, so the index on `input` finds these rows. */
row_cursor select_unprefixed_tasks(catalog *reader) {
    return catalog_query(
        reader, SELECT_ROWS(tasks, "input < 'file:'") " GROUP BY total ORDER BY total DESC", "");
}

/* sqlite_sequence has no checksum, so it alone must not decide which task a row replaces. */
int64_t allocate_row_id(catalog *writer, table_id table) {
    return 1 + fetch_integer(catalog_query(
                   writer,
                   "SELECT max(id) FROM (SELECT seq AS id FROM sqlite_sequence WHERE name = ?1"
                   " UNION ALL SELECT max(id) FROM tasks WHERE ?1 = 'tasks'"
                   " UNION ALL SELECT max(id) FROM segments WHERE ?1 = 'segments')",
                   "t", get_table_layout(table).name));
}

void delete_all_rows(catalog *writer, table_id table) {
    CATALOG_RUN(writer, get_table_layout(table).delete_sql, "");
}

void replace_settings(catalog *writer, const settings *persisted) {
    delete_all_rows(writer, TABLE_settings);
    FOR_EACH (entry, persisted->entries, persisted->count)
        catalog_insert(writer, &(settings_row){entry->key, entry->value});
}

void update_live_bitmap(catalog *writer, int64_t segment_id, byte_span bitmap) {
    CATALOG_RUN(writer, "UPDATE segments SET live = ? WHERE id = ? AND" CHECKSUM_VALID(segments),
                "bi", &bitmap, segment_id);
    CATALOG_RUN(writer, UPDATE_CHECKSUM(segments) " WHERE id = ?", "i", segment_id);
}

void delete_segment(catalog *writer, int64_t segment_id) {
    CATALOG_RUN(writer, "DELETE FROM segments WHERE id = ?", "i", segment_id);
    CATALOG_RUN(writer, "DELETE FROM id_lists WHERE segment = ?", "i", segment_id);
    CATALOG_RUN(writer, "DELETE FROM spans WHERE segment = ?", "i", segment_id);
}

void delete_buffered_item(catalog *writer, int64_t sequence) {
    CATALOG_RUN(writer, "DELETE FROM tail WHERE position = ?", "i", sequence);
}

void delete_task_keys(catalog *writer, int64_t task_id) {
    CATALOG_RUN(writer, "DELETE FROM tasks WHERE total = 0 AND first_id = ?", "i", task_id);
}

void delete_empty_tasks(catalog *writer) {
    CATALOG_RUN(writer,
                "DELETE FROM tasks WHERE cursor >= total AND iif(total, id, first_id)"
                " NOT IN (SELECT task FROM spans UNION SELECT task FROM tail)",
                "");
}

uint64_t count_unfinished_tasks(catalog *reader) {
    return (uint64_t)fetch_integer(
        catalog_query(reader, "SELECT count(*) FROM tasks WHERE cursor < total", ""));
}
