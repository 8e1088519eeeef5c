/* The segment file. docs/formats.md gives the layout. */
#include "versions.h"

#define MAGIC "VIDXIVFS"
constexpr int FORMAT_VERSION = 1;
constexpr int HEADER_BYTES = 8;
constexpr int SECTION_COUNT = 6;

/* Opening a segment without a model reads all its rows, up to this many. A larger segment lacks a
 * model only if training was deferred. */
constexpr int MAX_SCAN_CODE_ROWS = 16384;

static void describe_sections(const vidx_context *context, const ivf_segment *segment,
                              const uint8_t *header, vidx_section *sections) {
    const ivf_model *model = ivf_get_model(context);
    memset(sections, 0, SECTION_COUNT * sizeof *sections);
    sections[0] = (vidx_section){header, HEADER_BYTES};
    if (!model)
        return;
    sections[1] = (vidx_section){segment->lists, model->centroids.count * sizeof(ivf_range)};
    sections[2] = (vidx_section){segment->rows, segment->slot_count * sizeof(uint32_t)};
    sections[3] = (vidx_section){segment->tiles,
                                 segment->slot_count * (model->code_bytes + sizeof(uint32_t))};
    if (!is_version_2(context))
        return;
    sections[4] =
        (vidx_section){segment->sq8_codes, ivf2_get_sq8_section_bytes(model, segment->count)};
    bool is_calibrated = segment->count >= MIN_CALIBRATED_ROWS &&
                         (segment->calibration || segment->count >= model->small_segment_rows);
    sections[5] =
        (vidx_section){segment->calibration, is_calibrated ? sizeof(ivf2_calibration) : 0};
}

vidx_status ivf_serialize(const vidx_context *context, const void *built, vidx_writer *writer) {
    const ivf_segment *segment = built;
    uint8_t header[HEADER_BYTES];
    vidx_section sections[SECTION_COUNT];
    vidx_put_u32(header, segment->count);
    vidx_put_u32(header + 4, segment->slot_count);
    describe_sections(context, segment, header, sections);
    return vidx_write_sections(writer, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT);
}

static bool has_valid_lists(const ivf_model *model, const ivf_segment *segment) {
    uint32_t is_invalid = segment->slot_count % model->tile_rows, previous_end = 0;
    for (const ivf_range *list = segment->lists; list < segment->lists + model->centroids.count;
         previous_end = list++->end)
        is_invalid |= list->first < previous_end || list->end < list->first ||
                      list->end > segment->slot_count;
    for (size_t slot = 0; slot < segment->slot_count; slot++)
        is_invalid |= segment->rows[slot] >= segment->count;
    return !is_invalid;
}

vidx_status ivf_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                     void **state) {
    vidx_section sections[SECTION_COUNT], expected[SECTION_COUNT];
    ivf_segment *segment;
    VIDX_TRY(vidx_read_sections(context, file, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT));
    const uint8_t *header = sections[0].bytes;
    if (sections[0].length != HEADER_BYTES)
        return VIDX_FAIL(context, VIDX_CORRUPT, "segment header size is %zu bytes, expected %d",
                         (size_t)sections[0].length, HEADER_BYTES);
    if (vidx_get_u32(header) != items->count)
        return VIDX_FAIL(context, VIDX_CORRUPT, "segment row count is %u, expected %u",
                         vidx_get_u32(header), items->count);
    VIDX_ALLOCATE(context, segment, 1);
    *segment = (ivf_segment){items->count,
                             vidx_get_u32(header + 4),
                             sections[1].bytes,
                             sections[2].bytes,
                             sections[3].bytes,
                             sections[4].bytes,
                             sections[5].length ? sections[5].bytes : nullptr,
                             .scan_codes = nullptr};
    describe_sections(context, segment, header, expected);
    VIDX_TRY(vidx_check_sections(context, sections, expected, SECTION_COUNT));
    if (context->model && !has_valid_lists(ivf_get_model(context), segment))
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "inverted lists are out of order or out of range for %u slots and %u rows",
                         segment->slot_count, segment->count);
    *state = segment;
    if (context->model || items->count > MAX_SCAN_CODE_ROWS)
        return VIDX_OK;
    VIDX_ALLOCATE(context, segment->scan_codes,
                  vidx_round_up(items->count, VIDX_SKETCH_ROWS) * vidx_sketch_bytes(context));
    return vidx_sketch(context, items, 0, segment->scan_codes);
}
