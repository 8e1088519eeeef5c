/* The arrays of a segment, in memory and in its file. docs/formats.md gives the layout. */
#include "v2.h"

#define MAGIC "VIDXHNX2"
constexpr int FORMAT_VERSION = 1;
constexpr int HEADER_BYTES = 32;
enum {
    HEADER,
    CENTER,
    PANELS,
    ROW_OF_SLOT,
    ROW_METADATA,
    CODES,
    SLOT_OF_ROW,
    LEVELS,
    SECTION_COUNT = LEVELS + 2 * (1 + MAX_LEVELS)
};

/* Index 0 is the tile centers, and index i is level i - 1 of the rows. */
static hn_level *get_level(hn2_segment *segment, size_t index) {
    return index ? &segment->levels[index - 1] : &segment->centers;
}

/* Sets the segment's counts and level layouts, and lists the address and length of each array. */
static void describe_sections(hn2_segment *segment, vidx_section *sections) {
    const hn2_transform *transform = &segment->transform;
    size_t row_count = segment->row_count,
           full_code_rows = transform->is_full_dimension ? 0 : row_count;
    segment->tile_count = (uint32_t)vidx_divide_up(row_count, TILE_ROWS);
    segment->block_count = (uint32_t)vidx_divide_up(segment->tile_count, TILE_ROWS);
    sections[HEADER].length = HEADER_BYTES;
    sections[CENTER] = (vidx_section){transform->center, transform->dimension * sizeof(float)};
    sections[PANELS] =
        (vidx_section){transform->panels, !!transform->first_level_width * sizeof(float) *
                                              transform->dimension * transform->projection_stride};
    sections[ROW_OF_SLOT] =
        (vidx_section){segment->row_of_slot, (row_count - full_code_rows) * sizeof(uint32_t)};
    sections[ROW_METADATA] =
        (vidx_section){segment->row_metadata, full_code_rows * sizeof(hn2_row_metadata)};
    /* code_dots reads full cache lines, so the last row is followed by padding. */
    sections[CODES] = (vidx_section){
        segment->codes,
        full_code_rows ? full_code_rows * transform->code_stride + VIDX_CODE_ALIGNMENT : 0};
    sections[SLOT_OF_ROW] = (vidx_section){segment->slot_of_row, full_code_rows * sizeof(uint32_t)};
    uint32_t coefficients_offset = sizeof(hn_threshold),
             codes_offset = coefficients_offset + transform->level_count * sizeof(hn_coefficients);
    for (size_t index = 0; index <= MAX_LEVELS; index++) {
        hn_level *level_layout = get_level(segment, index);
        size_t tile_count = index > transform->level_count ? 0
                            : index                        ? segment->tile_count
                                                           : segment->block_count;
        level_layout->width = tile_count ? transform->widths[index ? index - 1 : 0] : 0;
        level_layout->is_first = index <= 1;
        level_layout->coefficients_offset = coefficients_offset;
        level_layout->codes_offset = codes_offset;
        coefficients_offset += index ? sizeof(hn_coefficients) : 0;
        codes_offset += index ? level_layout->width : 0;
        sections[LEVELS + 2 * index] =
            (vidx_section){level_layout->steps, tile_count * sizeof(float)};
        sections[LEVELS + 2 * index + 1] =
            (vidx_section){level_layout->records, tile_count * hn_get_record_bytes(level_layout)};
    }
}

static void attach_sections(hn2_segment *segment, const vidx_section *sections) {
    segment->row_of_slot = sections[ROW_OF_SLOT].bytes;
    segment->row_metadata = sections[ROW_METADATA].bytes;
    segment->codes = sections[CODES].bytes;
    segment->slot_of_row = sections[SLOT_OF_ROW].bytes;
    for (size_t index = 0; index <= MAX_LEVELS; index++) {
        get_level(segment, index)->steps = sections[LEVELS + 2 * index].bytes;
        get_level(segment, index)->records = sections[LEVELS + 2 * index + 1].bytes;
    }
}

vidx_status hn2_allocate_segment(const vidx_context *context, const hn2_transform *transform,
                                 uint32_t row_count, hn2_segment **segment) {
    vidx_section sections[SECTION_COUNT];
    VIDX_ALLOCATE(context, *segment, 1);
    **segment = (hn2_segment){.transform = *transform, .row_count = row_count};
    describe_sections(*segment, sections);
    for (size_t i = ROW_OF_SLOT; i < SECTION_COUNT; i++) {
        uint8_t *bytes;
        VIDX_ALLOCATE(context, bytes, sections[i].length);
        sections[i].bytes = bytes;
        if (i == CODES && sections[i].length)
            memset(bytes + sections[i].length - VIDX_CODE_ALIGNMENT, 0, VIDX_CODE_ALIGNMENT);
    }
    attach_sections(*segment, sections);
    return VIDX_OK;
}

vidx_status hn2_serialize(const vidx_context *, const void *built, vidx_writer *writer) {
    hn2_segment segment = *(const hn2_segment *)built;
    uint8_t header[HEADER_BYTES];
    vidx_put_u32(header, segment.row_count);
    vidx_put_u32(header + 4, segment.transform.dimension);
    vidx_put_u32(header + 8, segment.transform.projection_dims);
    vidx_put_u32(header + 12, segment.transform.first_level_width);
    vidx_put_f64(header + 16, segment.transform.scale);
    vidx_put_f64(header + 24, segment.transform.orthogonality_error);
    vidx_section sections[SECTION_COUNT] = {[HEADER] = {header, 0}};
    describe_sections(&segment, sections);
    return vidx_write_sections(writer, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT);
}

/* Returns the largest row or slot that the segment refers to. */
static uint32_t find_max_index(const hn2_segment *segment) {
    uint32_t max_index = 0;
    for (uint32_t i = 0; i < segment->row_count; i++) {
        uint32_t index =
            segment->transform.is_full_dimension
                ? segment->row_of_slot[i]
                : (uint32_t)vidx_max(segment->row_metadata[i].row, segment->slot_of_row[i]);
        max_index = index > max_index ? index : max_index;
    }
    return max_index;
}

static vidx_status read_transform(const vidx_context *context, const vidx_section *sections,
                                  hn2_transform *transform) {
    const uint8_t *header = sections[HEADER].bytes;
    uint32_t dimension = context->schema->dimension, projection_dims = vidx_get_u32(header + 8),
             width = vidx_get_u32(header + 12);
    double scale = vidx_get_f64(header + 16), error = vidx_get_f64(header + 24);
    if (width != 0 && width != 16 && width != 32 && width != 64)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "first level has width %u, expected 0, 16, 32 or 64", width);
    uint32_t min_dims = width ? 1 : dimension,
             max_dims = width ? (uint32_t)vidx_min(MAX_PROJECTION_DIMS, dimension) : dimension;
    if (projection_dims < min_dims || projection_dims > max_dims)
        return VIDX_FAIL(context, VIDX_CORRUPT, "projection has %u dimensions, expected %u to %u",
                         projection_dims, min_dims, max_dims);
    if (!(scale >= 0x1p-200 && scale <= 0x1p200))
        return VIDX_FAIL(context, VIDX_CORRUPT, "scale is %g, expected 2^-200 to 2^200", scale);
    if (!(error >= 0 && error < 1))
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "orthogonality error is %g, expected 0 <= error < 1", error);
    *transform = (hn2_transform){dimension,
                                 projection_dims,
                                 width,
                                 scale,
                                 error,
                                 .center = sections[CENTER].bytes,
                                 .panels = width ? sections[PANELS].bytes : nullptr};
    hn2_complete_transform(transform);
    return VIDX_OK;
}

vidx_status hn2_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                     void **state) {
    vidx_section sections[SECTION_COUNT],
        expected[SECTION_COUNT] = {[HEADER].length = HEADER_BYTES};
    VIDX_TRY(vidx_read_sections(context, file, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT));
    /* The header determines the lengths of the other sections. */
    VIDX_TRY(vidx_check_sections(context, sections, expected, HEADER + 1));
    const uint8_t *header = sections[HEADER].bytes;
    uint32_t row_count = vidx_get_u32(header), dimension = vidx_get_u32(header + 4);
    if (row_count != items->count || dimension != context->schema->dimension)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "segment has %u rows of dimension %u, expected %u of dimension %u",
                         row_count, dimension, items->count, context->schema->dimension);
    hn2_transform transform = {};
    VIDX_TRY(read_transform(context, sections, &transform));
    hn2_segment *segment;
    VIDX_ALLOCATE(context, segment, 1);
    *segment = (hn2_segment){.transform = transform, .row_count = items->count};
    describe_sections(segment, expected);
    VIDX_TRY(vidx_check_sections(context, sections, expected, SECTION_COUNT));
    attach_sections(segment, sections);
    uint32_t max_index = find_max_index(segment);
    if (max_index >= row_count)
        return VIDX_FAIL(context, VIDX_CORRUPT, "segment refers to row or slot %u, but has %u rows",
                         max_index, row_count);
    *state = segment;
    return VIDX_OK;
}
