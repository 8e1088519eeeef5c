#include "storage/item_file.h"

#include "base/ids.h"

#define MAGIC "VIDXFEAT"
constexpr uint32_t FORMAT_VERSION = 1;
constexpr uint32_t HEADER_BYTES = 128;
constexpr uint64_t CHUNK_BYTES = 4096;
enum header_flag { HAS_KEYPOINTS = 1, HAS_ID_LIST = 2 };
enum header_offset {
    VERSION_OFFSET = 8,
    HEADER_SIZE_OFFSET = 12,
    ITEM_TYPE_OFFSET = 16,
    DIMENSION_OFFSET = 20,
    FLAGS_OFFSET = 24,
    COUNT_OFFSET = 28,
    MIN_ID_OFFSET = 32,
    RECORD_COUNT_OFFSET = 40,
    DATA_START_OFFSET = 48,
    TABLE_START_OFFSET = 56,
    FINGERPRINT_OFFSET = 64
};

typedef struct file_layout {
    uint8_t header[HEADER_BYTES];
    uint64_t by_id, offsets, data, table; /* section offsets in bytes; the ids follow the header */
} file_layout;

static file_layout compute_layout(const vidx_schema *schema, const item_file_record *record,
                                  bool has_id_list, uint64_t record_count) {
    uint64_t id_count = has_id_list ? record->count : 0;
    uint64_t offset_count =
        schema->item_type == VIDX_FEATURE_SETS ? record->count + UINT64_C(1) : 0;
    file_layout layout = {.header = MAGIC, .by_id = HEADER_BYTES + id_count * sizeof(int64_t)};
    layout.offsets = vidx_round_up(layout.by_id + id_count * sizeof(uint32_t), sizeof(uint64_t));
    layout.data = vidx_round_up(layout.offsets + offset_count * sizeof(uint64_t), CHUNK_BYTES);
    layout.table =
        vidx_round_up(layout.data + record_count * vidx_unit_bytes(schema), HASH_BLOCK_BYTES);
    vidx_put_u32(layout.header + VERSION_OFFSET, FORMAT_VERSION);
    vidx_put_u32(layout.header + HEADER_SIZE_OFFSET, HEADER_BYTES);
    vidx_put_u32(layout.header + ITEM_TYPE_OFFSET, schema->item_type);
    vidx_put_u32(layout.header + DIMENSION_OFFSET, schema->dimension);
    vidx_put_u32(layout.header + FLAGS_OFFSET,
                 (schema->has_keypoints ? HAS_KEYPOINTS : 0) | (has_id_list ? HAS_ID_LIST : 0));
    vidx_put_u32(layout.header + COUNT_OFFSET, record->count);
    vidx_put_u64(layout.header + MIN_ID_OFFSET, record->min_id);
    vidx_put_u64(layout.header + RECORD_COUNT_OFFSET, record_count);
    vidx_put_u64(layout.header + DATA_START_OFFSET, layout.data);
    vidx_put_u64(layout.header + TABLE_START_OFFSET, layout.table);
    memcpy(layout.header + FINGERPRINT_OFFSET, schema->extractor_fingerprint, VIDX_SHA256_BYTES);
    return layout;
}

/* Writes everything that precedes the item data into `bytes`, which must be zeroed. */
static vidx_status write_preamble(const file_layout *layout, uint32_t count, const int64_t *ids,
                                  const uint64_t *offsets, uint8_t *bytes) {
    SCOPED_ARENA(scope);
    memcpy(bytes, layout->header, HEADER_BYTES);
    if (ids) {
        uint32_t *rows = TRY_ALLOC(sort_rows_by_id(&scope, ids, 0, count));
        memcpy(bytes + HEADER_BYTES, ids, count * sizeof *ids);
        memcpy(bytes + layout->by_id, rows, count * sizeof *rows);
    }
    if (offsets)
        memcpy(bytes + layout->offsets, offsets, (count + (size_t)1) * sizeof *offsets);
    return VIDX_OK;
}

vidx_status item_file_write(memory_arena *arena, asset_writer *output, const vidx_schema *schema,
                            const vidx_items *items, data_writer write_data, void *source,
                            pending_item_file *pending) {
    item_file_record *record = &pending->record;
    *record = (item_file_record){.count = items->count, .min_id = INT64_MAX};
    bool has_id_list = false;
    for (uint32_t row = 0; row < items->count; row++) {
        int64_t id = vidx_item_id(items, row);
        has_id_list |= id - vidx_item_id(items, 0) != row;
        record->min_id = (int64_t)vidx_min(record->min_id, id);
        record->max_id = (int64_t)vidx_max(record->max_id, id);
    }
    const int64_t *ids = has_id_list ? items->ids : nullptr;
    const uint64_t *offsets = schema->item_type == VIDX_FEATURE_SETS ? items->starts : nullptr;
    file_layout layout =
        compute_layout(schema, record, has_id_list, offsets ? offsets[items->count] : items->count);
    output->defers_hashing = true;
    SCOPED_ARENA(scope);
    uint8_t *preamble = TRY_NEW(&scope, uint8_t, layout.data);
    TRY(write_preamble(&layout, items->count, ids, offsets, preamble));
    TRY(asset_write(output, preamble, layout.data));
    TRY(write_data(source, output));
    TRY(asset_write(output, (uint8_t[HASH_BLOCK_BYTES]){},
                    layout.table - output->flushed_length - output->buffered_length));
    TRY(asset_map_written(arena, output, &pending->bytes));
    pending->items = (vidx_items){sizeof(vidx_items), items->count, record->min_id, .ids = ids,
                                  .starts = offsets};
    pending->items.payload = pending->bytes + layout.data;
    return VIDX_OK;
}

static void hash_chunks(hasher *state, const uint8_t *bytes, uint64_t length, digest *chunks) {
    for (uint64_t offset = 0; offset < length; offset += CHUNK_BYTES) {
        hash_add(state, bytes + offset, vidx_min(CHUNK_BYTES, length - offset));
        *chunks++ = hash_save_state(state);
    }
}

vidx_status item_file_finish(asset_writer *output, const pending_item_file *pending) {
    SCOPED_ARENA(scope);
    size_t count = vidx_divide_up(output->flushed_length, CHUNK_BYTES);
    digest *chunks = TRY_NEW(&scope, digest, count);
    hash_chunks(&output->file_hasher, pending->bytes, output->flushed_length, chunks);
    output->defers_hashing = false;
    return asset_write(output, chunks, count * sizeof *chunks);
}

static vidx_status verify_chunks(const item_table *table, uint64_t start, uint64_t end) {
    for (uint64_t chunk = start / CHUNK_BYTES; chunk * CHUNK_BYTES < end; chunk++) {
        if (atomic_load_explicit(&table->is_verified[chunk], memory_order_relaxed))
            continue;
        uint64_t offset = chunk * CHUNK_BYTES;
        const uint8_t *end_state = table->bytes + table->table_offset + chunk * sizeof(digest);
        hasher state = chunk ? hash_resume(end_state - sizeof(digest), offset) : hash_start();
        hash_add(&state, table->bytes + offset,
                 vidx_min(CHUNK_BYTES, table->table_offset - offset));
        if (memcmp(hash_save_state(&state).bytes, end_state, sizeof(digest)) != 0)
            return fail(VIDX_CORRUPT, "the chunk at byte %" PRIu64 " does not match its hash",
                        offset);
        atomic_store_explicit(&table->is_verified[chunk], true, memory_order_relaxed);
    }
    return VIDX_OK;
}

static vidx_status verify_data_range(const item_verifier *verifier, uint64_t offset,
                                     uint64_t length) {
    const item_table *table = (const item_table *)verifier;
    uint64_t available = table->table_offset - table->data_offset;
    if (offset > available || length > available - offset)
        return fail(VIDX_BAD_PLUGIN,
                    "the backend requested %" PRIu64 " bytes at offset %" PRIu64
                    " of item data that has %" PRIu64,
                    length, offset, available);
    offset += table->data_offset;
    return add_asset_context(verify_chunks(table, offset, offset + length), &table->file.hash);
}

vidx_status check_items_mapping(const vidx_items *items) {
    const item_table *table = items->guard;
    return table && table->mapping ? asset_check_mapping(&table->file, table->mapping) : VIDX_OK;
}

static vidx_status verify_range_task(void *argument, size_t range_index, uint32_t) {
    const item_table *table = argument;
    uint64_t start = (uint64_t)range_index * VERIFY_RANGE_BYTES;
    return verify_chunks(table, start, vidx_min(start + VERIFY_RANGE_BYTES, table->table_offset));
}

vidx_status verify_all_items(call_context *context, const item_table *table) {
    size_t count = vidx_divide_up(table->table_offset, VERIFY_RANGE_BYTES);
    vidx_status status = run_parallel(context, count, verify_range_task, (void *)table);
    return status == VIDX_CORRUPT ? add_asset_context(status, &table->file.hash) : status;
}

vidx_status get_item_data(const vidx_schema *schema, const vidx_items *items, uint32_t row,
                          uint32_t count, byte_span *data) {
    uint64_t first = items->starts ? items->starts[row] : row;
    uint64_t end = items->starts ? items->starts[row + count] : row + count;
    uint64_t offset = first * vidx_unit_bytes(schema);
    *data = (byte_span){items->payload + offset, (end - first) * vidx_unit_bytes(schema)};
    return verify_item_range(items, offset, data->length);
}

/* A later format may have any layout, so only the hash of the entire file can verify it. */
static vidx_status check_version(const item_table *table) {
    if (table->file.length < HEADER_BYTES || memcmp(table->bytes, MAGIC, 8) != 0)
        return fail(VIDX_CORRUPT, "the file has no " MAGIC " header");
    uint32_t version = vidx_get_u32(table->bytes + VERSION_OFFSET);
    if (version <= FORMAT_VERSION)
        return VIDX_OK;
    TRY(asset_check_hash(&table->file, table->bytes));
    return fail(VIDX_UNSUPPORTED_VERSION,
                "the file has format version %u, and this vidx reads version %u", version,
                FORMAT_VERSION);
}

static bool has_valid_lists(const item_table *table, const item_file_record *record,
                            uint64_t record_count) {
    const vidx_items *items = &table->items;
    int64_t previous = record->min_id - 1;
    for (uint32_t i = 0; items->ids && i < items->count; i++) {
        if (table->by_id[i] >= items->count || items->ids[table->by_id[i]] <= previous)
            return false;
        previous = items->ids[table->by_id[i]];
    }
    if (items->ids ? previous != record->max_id
                   : record->max_id - record->min_id != items->count - 1)
        return false;
    if (!items->starts)
        return record_count == items->count;
    for (uint32_t row = 0; row < items->count; row++)
        if (items->starts[row] > items->starts[row + 1])
            return false;
    return items->starts[0] == 0 && items->starts[items->count] == record_count;
}

static vidx_status open_table(memory_arena *arena, const vidx_schema *schema,
                              const item_file_record *record, const uint8_t *bytes,
                              item_table *table) {
    *table = (item_table){.file = record->file, .bytes = bytes};
    TRY(check_version(table));
    uint64_t length = record->file.length, record_count = vidx_get_u64(bytes + RECORD_COUNT_OFFSET);
    bool has_id_list = vidx_get_u32(bytes + FLAGS_OFFSET) & HAS_ID_LIST;
    file_layout layout = compute_layout(schema, record, has_id_list, record_count);
    uint64_t chunk_count = vidx_divide_up(layout.table, CHUNK_BYTES);
    if (record_count > length / vidx_unit_bytes(schema) ||
        memcmp(layout.header, bytes, HEADER_BYTES) != 0 ||
        layout.table + chunk_count * sizeof(digest) != length)
        return fail(VIDX_CORRUPT, "the header disagrees with the catalog");
    hasher state = hash_resume(bytes + length - sizeof(digest), layout.table);
    hash_add(&state, bytes + layout.table, length - layout.table);
    digest file_hash = hash_finish(&state);
    if (!digest_equal(&file_hash, &record->file.hash))
        return fail(VIDX_CORRUPT, "the table of chunk hashes does not match the file's SHA-256");
    table->data_offset = layout.data;
    table->table_offset = layout.table;
    NEW(arena, table->is_verified, chunk_count);
    TRY(verify_chunks(table, 0, layout.data));
    table->items = (vidx_items){.size = sizeof(vidx_items),
                                .count = record->count,
                                .first_id = record->min_id,
                                .payload = bytes + layout.data,
                                .guard = table};
    table->verifier.verify_range = verify_data_range;
    if (has_id_list) {
        table->items.ids = (const int64_t *)(bytes + HEADER_BYTES);
        table->by_id = (const uint32_t *)(bytes + layout.by_id);
    }
    if (schema->item_type == VIDX_FEATURE_SETS)
        table->items.starts = (const uint64_t *)(bytes + layout.offsets);
    if (!has_valid_lists(table, record, record_count))
        return fail(VIDX_CORRUPT, "the ids or feature counts are inconsistent");
    return VIDX_OK;
}

vidx_status item_file_open(memory_arena *arena, const char *index_path, const vidx_schema *schema,
                           const item_file_record *record, item_table *table) {
    const uint8_t *bytes;
    TRY(add_asset_context(asset_map(arena, index_path, &record->file, &bytes), &record->file.hash));
    TRY(add_asset_context(open_table(arena, schema, record, bytes, table), &record->file.hash));
    table->mapping = find_mapping(bytes);
    return VIDX_OK;
}

vidx_status item_file_identify(const char *index_path, item_file_record *record,
                               vidx_schema *schema) {
    SCOPED_ARENA(scope);
    item_table table = {.file = record->file};
    TRY(asset_map(&scope, index_path, &record->file, &table.bytes));
    TRY(check_version(&table));
    const uint8_t *header = table.bytes;
    uint32_t flags = vidx_get_u32(header + FLAGS_OFFSET),
             type = vidx_get_u32(header + ITEM_TYPE_OFFSET);
    *schema = (vidx_schema){sizeof *schema, type == VIDX_VECTORS ? VIDX_VECTORS : VIDX_FEATURE_SETS,
                            .dimension = vidx_get_u32(header + DIMENSION_OFFSET),
                            .has_keypoints = flags & HAS_KEYPOINTS};
    memcpy(schema->extractor_fingerprint, header + FINGERPRINT_OFFSET, VIDX_SHA256_BYTES);
    uint32_t count = record->count = vidx_get_u32(header + COUNT_OFFSET);
    record->min_id = 0;
    uint64_t min_id = vidx_get_u64(header + MIN_ID_OFFSET), max_id = min_id + count - 1;
    bool is_valid =
        count && count <= INT32_MAX && schema->dimension &&
        schema->dimension <= VIDX_MAX_DIMENSION &&
        compute_layout(schema, record, flags & HAS_ID_LIST, 0).data <= record->file.length;
    for (uint32_t row = 0; is_valid && (flags & HAS_ID_LIST) && row < count; row++)
        max_id = vidx_max(max_id, vidx_get_u64(header + HEADER_BYTES + row * sizeof(int64_t)));
    record->min_id = (int64_t)min_id;
    record->max_id = (int64_t)max_id;
    if (!is_valid || min_id > max_id || max_id > INT64_MAX)
        return fail(VIDX_CORRUPT, "the header is invalid: %u items of dimension %u", count,
                    schema->dimension);
    return open_table(&scope, schema, record, table.bytes, &table);
}

vidx_status item_file_repair(memory_arena *arena, const char *index_path, const vidx_schema *schema,
                             const item_file_record *record, const int64_t *ids,
                             item_table *table) {
    uint8_t *bytes;
    uint64_t length = record->file.length, record_count = record->count, *offsets = nullptr;
    TRY(asset_read_partial(arena, index_path, &record->file, &bytes));
    file_layout layout = compute_layout(schema, record, ids, 0);
    if (schema->item_type == VIDX_FEATURE_SETS && layout.data <= length) {
        offsets =
            TRY_ALLOC(arena_copy(arena, bytes + layout.offsets, layout.data - layout.offsets));
        record_count = offsets[record->count];
    }
    layout = compute_layout(schema, record, ids, record_count);
    if (record_count > length / vidx_unit_bytes(schema) ||
        layout.table + vidx_divide_up(layout.table, CHUNK_BYTES) * sizeof(digest) != length)
        return fail(VIDX_CORRUPT, "the feature counts do not match the file size");
    uint64_t end = layout.data + record_count * vidx_unit_bytes(schema);
    memset(bytes + end, 0, layout.table - end);
    TRY(write_preamble(&layout, record->count, ids, offsets, memset(bytes, 0, layout.data)));
    vidx_status status = open_table(arena, schema, record, bytes, table);
    if (status != VIDX_CORRUPT)
        return status;
    hasher state = hash_start();
    hash_chunks(&state, bytes, layout.table, (digest *)(bytes + layout.table));
    return open_table(arena, schema, record, bytes, table);
}

bool item_table_find(const item_table *table, int64_t id, uint32_t *row) {
    const vidx_items *items = &table->items;
    if (!items->ids) {
        *row = (uint32_t)((uint64_t)id - items->first_id);
        return id >= items->first_id && id - items->first_id < items->count;
    }
    bool is_found = false;
    for (uint32_t low = 0, high = items->count; low < high;) {
        uint32_t middle = low + (high - low) / 2,
                 middle_row = table->by_id ? table->by_id[middle] : middle;
        if (items->ids[middle_row] > id) {
            high = middle;
            continue;
        }
        is_found = items->ids[middle_row] == id;
        *row = middle_row;
        low = middle + 1;
    }
    return is_found;
}
