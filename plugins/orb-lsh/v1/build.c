#include "v1.h"

constexpr int DIGIT_BITS = 8;
constexpr int DIGIT_COUNT = KEY_BITS / DIGIT_BITS;
constexpr int POSTINGS_PER_WRITE = 512;

/* A record is key << 32 | row << 16 | feature. */
typedef struct built_segment {
    const vidx_items *items;
    size_t records_per_table;
    uint64_t *records[TABLE_COUNT];
} built_segment;

uint32_t lsh1_count_sampled_features(const vidx_context *context, const vidx_items *items,
                                     uint32_t row) {
    return (uint32_t)vidx_min(items->starts[row + 1] - items->starts[row],
                              context->values[MAX_FEATURES_PER_SET].integer);
}

void lsh1_compute_keys(const vidx_context *context, const vidx_items *items, uint32_t row,
                       uint32_t table, uint32_t *keys) {
    lsh_bit_selection selection = {};
    for (uint32_t bit = 0; bit < KEY_BITS; bit++)
        set_key_bit(&selection, bit, (41 * table + 11 * bit) % 256);
    lsh_get_kernels(context->simd)
        ->compute_keys(vidx_feature_set(context, items, row).descriptors,
                       lsh1_count_sampled_features(context, items, row), &selection, keys);
}

void lsh1_write_header(const vidx_context *context, uint64_t posting_count, uint64_t set_count,
                       uint8_t header[HEADER_BYTES]) {
    memset(header, 0, HEADER_BYTES);
    memcpy(header, "L3DVIDX", 8);
    vidx_put_u32(header + 8, 1);
    vidx_put_u32(header + 12, HEADER_BYTES);
    vidx_put_u32(header + 16, TABLE_COUNT);
    vidx_put_u32(header + 20, KEY_BITS);
    vidx_put_u64(header + 24, posting_count);
    vidx_put_u64(header + 32, set_count);
    vidx_put_u64(header + 40, HEADER_BYTES);
    vidx_put_u64(header + 48, HEADER_BYTES + posting_count * POSTING_BYTES);
    memcpy(header + 56, context->schema->fingerprint, VIDX_SHA256_BYTES);
    memcpy(header + 88, context->schema->extractor_fingerprint, VIDX_SHA256_BYTES);
}

/* A stable radix sort on the key. After an odd number of passes the result is in `sorted`. */
static void sort_by_key(uint64_t *unsorted, uint64_t *sorted, size_t count) {
    static_assert(DIGIT_COUNT % 2 == 1, "the last pass must write to `sorted`");
    uint32_t offsets[DIGIT_COUNT][1 << DIGIT_BITS] = {};
    for (size_t i = 0; i < count; i++)
        for (int digit = 0; digit < DIGIT_COUNT; digit++)
            offsets[digit][(uint8_t)(unsorted[i] >> (32 + DIGIT_BITS * digit))]++;
    for (int digit = 0; digit < DIGIT_COUNT; digit++) {
        for (uint32_t value = 0, total = 0; value < 1 << DIGIT_BITS; value++) {
            total += offsets[digit][value];
            offsets[digit][value] = total - offsets[digit][value];
        }
        const uint64_t *source = digit % 2 ? sorted : unsorted;
        uint64_t *destination = digit % 2 ? unsorted : sorted;
        for (size_t i = 0; i < count; i++)
            destination[offsets[digit][(uint8_t)(source[i] >> (32 + DIGIT_BITS * digit))]++] =
                source[i];
    }
}

vidx_status lsh1_build(const vidx_context *context, const vidx_items *items, void **built) {
    if (items->count > MAX_SEGMENT_SETS)
        return VIDX_FAIL(context, VIDX_LIMIT, "segment has %u feature sets, expected at most %d",
                         items->count, MAX_SEGMENT_SETS);
    built_segment *self;
    VIDX_ALLOCATE(context, self, 1);
    *self = (built_segment){.items = items};
    /* Records are created in (id, feature) order, so a stable sort by key gives the file's
     * order. */
    uint32_t rows_by_id[MAX_SEGMENT_SETS];
    for (uint32_t row = 0; row < items->count; row++) {
        uint32_t rank = 0;
        for (uint32_t other = 0; other < items->count; other++)
            rank += vidx_item_id(items, other) < vidx_item_id(items, row);
        rows_by_id[rank] = row;
        self->records_per_table += lsh1_count_sampled_features(context, items, row);
    }
    uint64_t *unsorted;
    VIDX_ALLOCATE(context, unsorted, self->records_per_table);
    for (uint32_t table = 0; table < TABLE_COUNT; table++) {
        uint64_t *next = unsorted;
        for (uint32_t rank = 0; rank < items->count; rank++) {
            uint32_t keys[MAX_SAMPLED_FEATURES],
                row = rows_by_id[rank], count = lsh1_count_sampled_features(context, items, row);
            lsh1_compute_keys(context, items, row, table, keys);
            for (uint32_t feature = 0; feature < count; feature++)
                *next++ = (uint64_t)keys[feature] << 32 | row << 16 | feature;
        }
        VIDX_ALLOCATE(context, self->records[table], self->records_per_table);
        sort_by_key(unsorted, self->records[table], self->records_per_table);
    }
    *built = self;
    return VIDX_OK;
}

vidx_status lsh1_serialize(const vidx_context *context, const void *built, vidx_writer *writer) {
    const built_segment *self = built;
    uint8_t bytes[POSTINGS_PER_WRITE * POSTING_BYTES];
    lsh1_write_header(context, TABLE_COUNT * self->records_per_table, self->items->count, bytes);
    VIDX_TRY(writer->write(writer, bytes, HEADER_BYTES));
    for (uint32_t table = 0; table < TABLE_COUNT; table++) {
        for (size_t first = 0; first < self->records_per_table; first += POSTINGS_PER_WRITE) {
            size_t count = vidx_min(POSTINGS_PER_WRITE, self->records_per_table - first);
            for (size_t i = 0; i < count; i++) {
                uint64_t record = self->records[table][first + i];
                uint8_t *posting = bytes + i * POSTING_BYTES;
                vidx_put_u32(posting, table);
                vidx_put_u32(posting + 4, (uint32_t)(record >> 32));
                vidx_put_u64(posting + 8, vidx_item_id(self->items, (uint16_t)(record >> 16)));
                vidx_put_u32(posting + 16, (uint16_t)record);
                vidx_put_u32(posting + 20, 0);
            }
            VIDX_TRY(writer->write(writer, bytes, count * POSTING_BYTES));
        }
    }
    return VIDX_OK;
}
