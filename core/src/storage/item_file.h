/* The item file of a segment: its stored vectors or descriptors. See docs/formats.md.
 *
 * The file ends in a table of the SHA-256 state after each chunk. The last state and the table
 * yield the file's hash, which authenticates the table. Two adjacent states then authenticate the
 * chunk between them. So any chunk can be verified alone, and writing hashes each byte once. */
#pragma once

#include "plugin/items.h"
#include "storage/assets.h"

/* The catalog's description of an item file. */
typedef struct item_file_record {
    asset file;
    uint32_t count;
    int64_t min_id, max_id;
} item_file_record;

/* Items that can be looked up by id: a mapped item file, or the write buffer. */
typedef struct item_table {
    item_verifier verifier;
    vidx_items items;
    const uint32_t *by_id; /* the rows in id order; null if they are in that order already */
    /* For a mapped file: */
    asset file;
    const uint8_t *bytes;
    const mapping *mapping; /* or nullptr, for a copy in memory */
    uint64_t data_offset, table_offset;
    atomic_bool *is_verified; /* for each chunk */
} item_table;

/* Writes the data of the items in `source` to `output`. */
typedef vidx_status (*data_writer)(void *source, asset_writer *output);

/* An item file that is complete except for its chunk table. Its items are already readable. */
typedef struct pending_item_file {
    item_file_record record; /* without `file` */
    const uint8_t *bytes;
    vidx_items items;
} pending_item_file;

/* Takes the count, ids and offsets from `items`, and their data from `write_data`. */
vidx_status item_file_write(memory_arena *arena, asset_writer *output, const vidx_schema *schema,
                            const vidx_items *items, data_writer write_data, void *source,
                            pending_item_file *pending);
/* Hashes the file and appends its chunk table, so that it can be published. */
vidx_status item_file_finish(asset_writer *output, const pending_item_file *pending);

/* Verifies everything but the item data. `table` must not be moved afterwards. */
vidx_status item_file_open(memory_arena *arena, const char *index_path, const vidx_schema *schema,
                           const item_file_record *record, item_table *table);

/* For a file that no catalog describes: fills in `record` and `schema` from record->file. Any other
 * kind of file, or one that item_file_open would reject, is VIDX_CORRUPT. */
vidx_status item_file_identify(const char *index_path, item_file_record *record,
                               vidx_schema *schema);

/* For a file that item_file_open rejects: opens a repaired copy in memory. Recomputes everything
 * but the item data and the feature set offsets; the chunk table can be recomputed only if those
 * are intact. `ids` is null if the ids are consecutive. */
vidx_status item_file_repair(memory_arena *arena, const char *index_path, const vidx_schema *schema,
                             const item_file_record *record, const int64_t *ids, item_table *table);

/* After reading items: fails if their file was truncated or became unreadable. */
vidx_status check_items_mapping(const vidx_items *items);

/* Verifies all chunks in parallel, in tasks of VERIFY_RANGE_BYTES. */
constexpr size_t VERIFY_RANGE_BYTES = 1 << 20;
vidx_status verify_all_items(call_context *context, const item_table *table);
/* Gets and verifies the data of `count` consecutive rows from `row`. */
vidx_status get_item_data(const vidx_schema *schema, const vidx_items *items, uint32_t row,
                          uint32_t count, byte_span *data);

/* Finds the last row with `id`, since the write buffer may also have deleted rows with that id. */
bool item_table_find(const item_table *table, int64_t id, uint32_t *row);
