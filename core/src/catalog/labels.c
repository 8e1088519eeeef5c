#include "catalog/labels.h"

#include "base/string_list.h"
#include "catalog/statements.h"

/* A corrupt index page could hide a row, so a miss is trusted only after a check. */
static bool fetch_name_record(row_cursor cursor, labels_row *row, digest *source) {
    bool exists = catalog_fetch(cursor, row);
    if (!exists)
        catalog_check_names(cursor.catalog);
    else if (source)
        *source = row->source;
    return exists;
}

int64_t find_item_by_name(catalog *reader, const char *name, digest *source) {
    labels_row row;
    row_cursor cursor = catalog_query(reader, SELECT_ROWS(labels, "name = ?"), "t", name);
    return fetch_name_record(cursor, &row, source) ? row.id : NO_ID;
}

vidx_status read_item_name(catalog *reader, memory_arena *arena, int64_t id, const char **name,
                           digest *source) {
    labels_row row;
    bool exists = fetch_name_record(catalog_query(reader, SELECT_ROWS(labels, "id = ?"), "i", id),
                                    &row, source);
    return copy_optional_string(arena, exists ? row.name : nullptr, name);
}

bool has_name_prefix(catalog *reader, const char *prefix) {
    labels_row row;
    row_cursor cursor =
        catalog_query(reader, SELECT_ROWS(labels, "name >= ?") " ORDER BY name", "t", prefix);
    return catalog_fetch(cursor, &row) && row.name &&
           strncmp(row.name, prefix, strlen(prefix)) == 0;
}

vidx_status append_ids_by_source(catalog *reader, memory_arena *arena, const digest *source,
                                 id_list *list) {
    catalog_check_names(reader);
    row_cursor cursor = catalog_query(reader, SELECT_ROWS(labels, "source = ?"), "h", source);
    for (labels_row row; catalog_fetch(cursor, &row);)
        APPEND(arena, list->ids, list->count, row.id);
    return VIDX_OK;
}

row_cursor select_name_records(catalog *reader, int64_t first_id) {
    catalog_check_names(reader);
    return catalog_query(reader, SELECT_ROWS(labels, "id >= ?") " ORDER BY id", "i", first_id);
}

row_cursor select_name_records_by_source(catalog *reader) {
    return catalog_query(reader, SELECT_ROWS(labels, "source IS NOT NULL") " ORDER BY source", "");
}

vidx_status read_name_records(catalog *reader, memory_arena *arena, name_record_list *list) {
    *list = (name_record_list){};
    row_cursor cursor = select_name_records(reader, INT64_MIN);
    for (labels_row row; catalog_fetch(cursor, &row);) {
        TRY(copy_optional_string(arena, row.name, &row.name));
        APPEND(arena, list->records, list->count, row);
    }
    return VIDX_OK;
}

void write_name_records(catalog *writer, const name_record_list *list) {
    FOR_EACH (record, list->records, list->count)
        catalog_insert(writer, record);
}

void delete_item_name(catalog *writer, int64_t id) {
    CATALOG_RUN(writer, "DELETE FROM labels WHERE id = ?", "i", id);
}

/* In two steps, since a new name may equal another item's old one. */
void prefix_source_names(catalog *writer, const char *prefix) {
    CATALOG_RUN(
        writer,
        "UPDATE labels SET name = '/' || ? || name WHERE source IS NOT NULL AND" CHECKSUM_VALID(
            labels),
        "t", prefix);
    CATALOG_RUN(writer,
                "UPDATE labels SET name = CAST(substr(CAST(name AS BLOB), 2) AS TEXT) WHERE source "
                "IS NOT NULL",
                "");
    CATALOG_RUN(writer, UPDATE_CHECKSUM(labels) " WHERE source IS NOT NULL", "");
}

vidx_status fail_unknown_id(int64_t id) {
    return fail(VIDX_NOT_FOUND, "the index has no item with the id %" PRId64, id);
}

vidx_status fail_unknown_name(const char *name) {
    return fail(VIDX_NOT_FOUND, "the index has no item named '%s'", name);
}

vidx_status read_names(catalog *reader, id_list items, char ***names) {
    SCOPED_ARENA(scope);
    string_list list = {.count = items.count};
    NEW(&scope, list.strings, items.count);
    for (size_t i = 0; i < items.count; i++)
        TRY(read_item_name(reader, &scope, items.ids[i], &list.strings[i], nullptr));
    return pack_strings(list, names);
}
