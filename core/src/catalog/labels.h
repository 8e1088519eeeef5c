/* The table `labels`: item names and source hashes. Every function runs within a transaction. */
#pragma once

#include "base/ids.h"
#include "catalog/tables.h"

typedef struct name_record_list {
    labels_row *records;
    size_t count;
} name_record_list;

/* Returns the id of the item with exactly this name, or NO_ID. `source` may be null. */
int64_t find_item_by_name(catalog *reader, const char *name, digest *source);
/* Sets *name to null if the item has none. `source` may be null. */
vidx_status read_item_name(catalog *reader, memory_arena *arena, int64_t id, const char **name,
                           digest *source);
bool has_name_prefix(catalog *reader, const char *prefix);
/* Appends the ids of the items whose source file had this hash. */
vidx_status append_ids_by_source(catalog *reader, memory_arena *arena, const digest *source,
                                 id_list *list);

row_cursor select_name_records(catalog *reader, int64_t first_id); /* by id */
row_cursor select_name_records_by_source(catalog *reader);         /* omits null sources */
/* Reads all rows, ordered by id. */
vidx_status read_name_records(catalog *reader, memory_arena *arena, name_record_list *list);

void write_name_records(catalog *writer, const name_record_list *list);
void delete_item_name(catalog *writer, int64_t id);
/* Prepends `prefix` to the name of each item that has a source file. */
void prefix_source_names(catalog *writer, const char *prefix);

/* These return VIDX_NOT_FOUND. */
vidx_status fail_unknown_id(int64_t id);
vidx_status fail_unknown_name(const char *name);

/* Sets the entry of an unnamed item to null. Release *names with a single free. */
vidx_status read_names(catalog *reader, id_list items, char ***names);
