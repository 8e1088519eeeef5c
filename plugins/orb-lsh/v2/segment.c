/* Builds, serializes and opens a segment. docs/formats.md gives the layout. */
#include "v2.h"

#define MAGIC "VIDXLSH2"
constexpr int FORMAT_VERSION = 1;
constexpr int HEADER_BYTES = 8;
constexpr int SECTION_COUNT = 1 + 2 * TABLE_COUNT;

/* With 2,048 features per photo, a cell has about eight postings. */
static lsh2_segment compute_shape(const vidx_context *context, const vidx_items *items) {
    lsh2_segment shape = {};
    while (UINT32_C(1) << shape.row_bits < items->count)
        shape.row_bits++;
    shape.cell_bits = shape.row_bits + 8;
    for (uint32_t row = 0; row < items->count; row++)
        shape.posting_count += lsh2_count_indexed_features(context, items, row);
    return shape;
}

static size_t count_cells(const lsh2_segment *segment) {
    return (size_t)1 << segment->cell_bits;
}

typedef struct builder {
    const vidx_context *context;
    const vidx_items *items;
    lsh2_segment *segment;
    uint64_t *records[TABLE_COUNT]; /* scratch, for each worker */
} builder;

/* Replaces `counts` with their exclusive prefix sums. */
static void compute_prefix_sums(uint32_t *counts, size_t size) {
    for (uint32_t i = 0, total = 0; i < size; i++) {
        total += counts[i];
        counts[i] = total - counts[i];
    }
}

/* An LSD radix sort in two passes, so that the counters of each stay cached. */
static vidx_status build_table(void *argument, size_t table, uint32_t worker) {
    builder *self = argument;
    const vidx_context *context = self->context;
    const lsh2_segment *segment = self->segment;
    uint32_t *cell_offsets = (uint32_t *)segment->cell_offsets[table],
             *postings = (uint32_t *)segment->tables[table];
    uint32_t suffix_bits = KEY_BITS - segment->cell_bits,
             feature_ref_bits = segment->row_bits + FEATURE_BITS;
    uint32_t low_offsets[1 << KEY_BITS / 2] = {}, high_offsets[1 << KEY_BITS / 2] = {},
                                         low_mask = (1 << KEY_BITS / 2) - 1;
    if (!self->records[worker])
        VIDX_ALLOCATE(context, self->records[worker], segment->posting_count);
    uint64_t *records = self->records[worker];
    uint32_t *keys = postings; /* until the last pass overwrites them */
    for (uint32_t row = 0; row < self->items->count;
         keys += lsh2_count_indexed_features(context, self->items, row++))
        lsh2_compute_keys(context, vidx_feature_set(context, self->items, row).descriptors,
                          lsh2_count_indexed_features(context, self->items, row), (uint32_t)table,
                          keys);
    memset(cell_offsets, 0, (count_cells(segment) + 1) * sizeof *cell_offsets);
    for (size_t i = 0; i < segment->posting_count; i++) {
        low_offsets[postings[i] & low_mask]++;
        high_offsets[postings[i] >> KEY_BITS / 2]++;
        cell_offsets[postings[i] >> suffix_bits]++;
    }
    compute_prefix_sums(low_offsets, low_mask + 1);
    compute_prefix_sums(high_offsets, low_mask + 1);
    compute_prefix_sums(cell_offsets, count_cells(segment) + 1);
    keys = postings;
    for (uint32_t row = 0; row < self->items->count; row++)
        for (uint32_t feature = 0, count = lsh2_count_indexed_features(context, self->items, row);
             feature < count; feature++, keys++)
            records[low_offsets[*keys & low_mask]++] =
                (uint64_t)*keys << feature_ref_bits | row << FEATURE_BITS | feature;
    for (size_t i = 0; i < segment->posting_count; i++)
        postings[high_offsets[records[i] >> (feature_ref_bits + KEY_BITS / 2)]++] =
            (uint32_t)(records[i] & ((UINT64_C(1) << (suffix_bits + feature_ref_bits)) - 1));
    return VIDX_OK;
}

vidx_status lsh2_build(const vidx_context *context, const vidx_items *items, void **built) {
    builder self = {.context = context, .items = items};
    VIDX_ALLOCATE(context, self.segment, 1);
    *self.segment = compute_shape(context, items);
    for (size_t table = 0; table < TABLE_COUNT; table++) {
        VIDX_ALLOCATE(context, self.segment->cell_offsets[table], count_cells(self.segment) + 1);
        VIDX_ALLOCATE(context, self.segment->tables[table], self.segment->posting_count);
    }
    *built = self.segment;
    return vidx_parallel_for(context, TABLE_COUNT, build_table, &self);
}

static void describe_sections(const lsh2_segment *segment, uint8_t header[HEADER_BYTES],
                              vidx_section *sections) {
    vidx_put_u32(header, segment->row_bits);
    vidx_put_u32(header + 4, segment->posting_count);
    sections[0] = (vidx_section){header, HEADER_BYTES};
    for (size_t table = 0; table < TABLE_COUNT; table++) {
        sections[1 + 2 * table] = (vidx_section){segment->cell_offsets[table],
                                                 (count_cells(segment) + 1) * sizeof(uint32_t)};
        sections[2 + 2 * table] =
            (vidx_section){segment->tables[table], segment->posting_count * sizeof(uint32_t)};
    }
}

vidx_status lsh2_serialize(const vidx_context *, const void *built, vidx_writer *writer) {
    uint8_t header[HEADER_BYTES];
    vidx_section sections[SECTION_COUNT];
    describe_sections(built, header, sections);
    return vidx_write_sections(writer, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT);
}

/* A posting's row and feature are validated when a query reads it. */
vidx_status lsh2_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                      void **state) {
    uint8_t header[HEADER_BYTES];
    vidx_section sections[SECTION_COUNT], expected[SECTION_COUNT];
    lsh2_segment *segment;
    VIDX_TRY(vidx_read_sections(context, file, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT));
    VIDX_ALLOCATE(context, segment, 1);
    *segment = compute_shape(context, items);
    describe_sections(segment, header, expected);
    VIDX_TRY(vidx_check_sections(context, sections, expected, SECTION_COUNT));
    if (segment->row_bits > ROW_BITS || memcmp(sections[0].bytes, header, HEADER_BYTES) != 0)
        return VIDX_FAIL(
            context, VIDX_CORRUPT,
            "segment header has %u row bits and %u postings, expected %u (at most %d) and %u",
            vidx_get_u32(sections[0].bytes), vidx_get_u32((const uint8_t *)sections[0].bytes + 4),
            segment->row_bits, ROW_BITS, segment->posting_count);
    for (size_t table = 0; table < TABLE_COUNT; table++) {
        const uint32_t *cell_offsets = segment->cell_offsets[table] = sections[1 + 2 * table].bytes;
        segment->tables[table] = sections[2 + 2 * table].bytes;
        uint32_t is_unordered = cell_offsets[count_cells(segment)] != segment->posting_count;
        for (size_t cell = 0; cell < count_cells(segment); cell++)
            is_unordered |= cell_offsets[cell] > cell_offsets[cell + 1];
        if (is_unordered)
            return VIDX_FAIL(context, VIDX_CORRUPT,
                             "cell offsets of table %zu are out of order, expected ascending to %u",
                             table, segment->posting_count);
    }
    *state = segment;
    return VIDX_OK;
}
