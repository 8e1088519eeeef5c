/* A data file and the catalog's record of it, with valid hashes. */
#include "fuzz.h"

#include "storage/item_file.h"

constexpr uint32_t ROW_COUNT = 5;
constexpr uint32_t RECORD_COUNT = 9;
constexpr uint32_t DIMENSION = 4;

static vidx_status write_data(void *length, asset_writer *out) {
    static const uint8_t zeros[RECORD_COUNT * (DIMENSION + sizeof(vidx_keypoint))];
    return asset_write(out, zeros, *(size_t *)length);
}

/* Sets *bytes to the file without its chunk table. */
static vidx_status write_valid_file(memory_arena *arena, call_context *call,
                                    const vidx_schema *schema, bool lists_ids,
                                    item_file_record *record, uint8_t **bytes) {
    static const int64_t ids[ROW_COUNT] = {7, 3, INT64_MAX, 0, 4};
    static const uint64_t starts[ROW_COUNT + 1] = {0, 2, 2, 3, 8, RECORD_COUNT};
    SCOPED_ARENA(scope);
    asset_writer out;
    pending_item_file pending_file;
    size_t length =
        (schema->item_type == VIDX_VECTORS ? ROW_COUNT : RECORD_COUNT) * vidx_unit_bytes(schema);
    vidx_items items = {sizeof items, ROW_COUNT, 10, lists_ids ? ids : nullptr, .starts = starts};
    TRY(asset_create(&scope, call, ".", &out));
    TRY(item_file_write(&scope, &out, schema, &items, write_data, &length, &pending_file));
    *record = pending_file.record;
    record->file.length = out.flushed_length;
    *bytes = TRY_ALLOC(arena_copy(arena, pending_file.bytes, out.flushed_length));
    return VIDX_OK;
}

static vidx_status publish_file(call_context *call, const uint8_t *bytes, size_t length,
                                asset *file) {
    SCOPED_ARENA(scope);
    asset_writer out;
    pending_item_file pending_file;
    TRY(asset_create(&scope, call, ".", &out));
    out.defers_hashing = true;
    TRY(asset_write(&out, bytes, length));
    TRY(asset_map_written(&scope, &out, &pending_file.bytes));
    TRY(item_file_finish(&out, &pending_file));
    return asset_publish(&out, file, nullptr, &(unsynced_directories){});
}

static void read_all_items(const vidx_schema *schema, const item_file_record *record,
                           const item_table *table) {
    for (uint32_t row = 0, found_row; row < record->count; row++) {
        byte_span data;
        int64_t id = vidx_item_id(&table->items, row);
        REQUIRE(id >= record->min_id && id <= record->max_id);
        REQUIRE(item_table_find(table, id, &found_row) && found_row == row);
        REQUIRE(get_item_data(schema, &table->items, row, 1, &data) == VIDX_OK);
        REQUIRE(data.bytes >= table->bytes && data.length <= record->file.length &&
                data.bytes + data.length <= table->bytes + record->file.length);
    }
}

void fuzz_item_file(const fuzz_input *input) {
    SCOPED_ARENA(scope);
    call_context call;
    call_start(&call, 1, VIDX_SCALAR, &(vidx_observer){});
    bool has_feature_sets = input->variant & 1;
    vidx_schema schema = {sizeof schema, has_feature_sets ? VIDX_FEATURE_SETS : VIDX_VECTORS,
                          .dimension = DIMENSION,
                          .has_keypoints = has_feature_sets && input->variant & 2};
    item_file_record record;
    uint8_t *bytes;
    REQUIRE(write_valid_file(&scope, &call, &schema, input->variant & 4, &record, &bytes) ==
            VIDX_OK);
    size_t length = record.file.length;
    apply_edits(input, bytes, &length);
    /* The catalog may agree with the edited header, within the ranges that its reader allows. */
    if (input->variant & 8 && length >= 40) {
        record.count = (uint32_t)vidx_max(1, vidx_get_u32(bytes + 28) & INT32_MAX);
        record.min_id = (int64_t)(vidx_get_u64(bytes + 32) & INT64_MAX);
        if (!(input->variant & 4))
            record.max_id =
                (int64_t)vidx_min(INT64_MAX, (uint64_t)record.min_id + record.count - 1);
    }
    REQUIRE(publish_file(&call, bytes, length, &record.file) == VIDX_OK);
    item_table table;
    vidx_status status = item_file_open(&scope, ".", &schema, &record, &table);
    REQUIRE(status == VIDX_OK ||
            (input->length && (status == VIDX_CORRUPT || status == VIDX_UNSUPPORTED_VERSION)));
    if (status == VIDX_OK)
        read_all_items(&schema, &record, &table);
    asset_delete(".", &record.file.hash);
}
