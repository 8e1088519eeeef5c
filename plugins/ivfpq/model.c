/* The model file. docs/formats.md gives the layout. */
#include "ivf.h"

#define MAGIC "VIDXIVFM"
constexpr int FORMAT_VERSION = 1;
constexpr int HEADER_BYTES = 36;
constexpr int SECTION_COUNT = 10;

void ivf_derive_sizes(const vidx_context *context, ivf_model *model) {
    const ivf_shape *shape = &model->shape;
    bool has_4_bit_codes = is_version_2(context);
    model->dimension = context->schema->dimension;
    model->codebook_size = has_4_bit_codes ? 16 : 256;
    model->tile_rows = has_4_bit_codes ? PQ4_TILE_ROWS : PQ8_TILE_ROWS;
    model->code_bytes = has_4_bit_codes ? shape->subvector_count / 2 : shape->subvector_count;
    model->projection.count =
        has_4_bit_codes ? (uint32_t)vidx_round_up(shape->projected_dimension, VIDX_BYTE_PANEL) : 0;
    model->projection.depth = (uint32_t)vidx_round_up(model->dimension, 4);
    model->centroids.count = (uint32_t)vidx_round_up(shape->list_count, VIDX_BYTE_PANEL);
    model->centroids.depth = (uint32_t)vidx_round_up(shape->centroid_dimension, 4);
}

static void describe_columns(const vidx_byte_columns *columns, vidx_section *sections) {
    sections[0] = (vidx_section){columns->codes, (size_t)columns->count * columns->depth};
    sections[1] = (vidx_section){columns->steps, columns->count * sizeof(float)};
    sections[2] = (vidx_section){columns->biases, columns->count * sizeof(float)};
}

static void map_columns(const vidx_section *sections, vidx_byte_columns *columns) {
    columns->codes = sections[0].bytes;
    columns->steps = sections[1].bytes;
    columns->biases = sections[2].bytes;
}

static void describe_sections(const ivf_model *model, const uint8_t *header,
                              vidx_section *sections) {
    sections[0] = (vidx_section){header, HEADER_BYTES};
    sections[1] = (vidx_section){model->center, model->dimension * sizeof(float)};
    describe_columns(&model->projection, sections + 2);
    describe_columns(&model->centroids, sections + 5);
    sections[8] =
        (vidx_section){model->subvector_widths, model->shape.subvector_count * sizeof(uint32_t)};
    sections[9] = (vidx_section){
        model->codebooks, sizeof(float) * model->shape.projected_dimension * model->codebook_size};
}

vidx_status ivf_write_model(const ivf_model *model, vidx_writer *writer) {
    uint8_t header[HEADER_BYTES];
    vidx_section sections[SECTION_COUNT];
    vidx_put_u32(header, model->shape.projected_dimension);
    vidx_put_u32(header + 4, model->shape.centroid_dimension);
    vidx_put_u32(header + 8, model->shape.list_count);
    vidx_put_u32(header + 12, model->shape.subvector_count);
    vidx_put_f64(header + 16, model->scale);
    vidx_put_f32(header + 24, model->mean_squared_residual);
    vidx_put_u32(header + 28, (uint32_t)model->byte_origin);
    vidx_put_u32(header + 32, model->small_segment_rows);
    describe_sections(model, header, sections);
    return vidx_write_sections(writer, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT);
}

static bool is_valid_shape(const vidx_context *context, const ivf_shape *shape) {
    uint32_t dimension = context->schema->dimension;
    bool is_valid_for_version =
        is_version_2(context)
            ? shape->subvector_count % 8 == 0 && shape->subvector_count <= MAX_SUBVECTORS
            : shape->subvector_count <= 256 && shape->centroid_dimension == dimension;
    return is_valid_for_version && shape->subvector_count && shape->centroid_dimension &&
           shape->centroid_dimension <= shape->projected_dimension &&
           shape->projected_dimension <= dimension && dimension <= MAX_DIMENSION &&
           shape->list_count && shape->list_count <= MAX_LISTS;
}

static vidx_status read_model(const vidx_context *context, const vidx_file *file,
                              ivf_model *model) {
    vidx_section sections[SECTION_COUNT], expected[SECTION_COUNT];
    VIDX_TRY(vidx_read_sections(context, file, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT));
    const uint8_t *header = sections[0].bytes;
    if (sections[0].length != HEADER_BYTES)
        return VIDX_FAIL(context, VIDX_CORRUPT, "model header size is %zu bytes, expected %d",
                         (size_t)sections[0].length, HEADER_BYTES);
    *model = (ivf_model){{vidx_get_u32(header), vidx_get_u32(header + 4), vidx_get_u32(header + 8),
                          vidx_get_u32(header + 12)},
                         .scale = vidx_get_f64(header + 16),
                         .mean_squared_residual = vidx_get_f32(header + 24),
                         .byte_origin = (int32_t)vidx_get_u32(header + 28),
                         .small_segment_rows = vidx_get_u32(header + 32),
                         .center = sections[1].bytes,
                         .subvector_widths = sections[8].bytes,
                         .codebooks = sections[9].bytes};
    if (!is_valid_shape(context, &model->shape) || model->byte_origin < NOT_BYTES ||
        model->byte_origin > 128)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "model header is invalid for dimension %u: projected dimension %u, "
                         "centroid dimension %u, %u lists, %u subvectors, byte origin %d",
                         context->schema->dimension, model->shape.projected_dimension,
                         model->shape.centroid_dimension, model->shape.list_count,
                         model->shape.subvector_count, model->byte_origin);
    ivf_derive_sizes(context, model);
    map_columns(sections + 2, &model->projection);
    map_columns(sections + 5, &model->centroids);
    describe_sections(model, header, expected);
    VIDX_TRY(vidx_check_sections(context, sections, expected, SECTION_COUNT));
    uint64_t total_width = 0;
    for (size_t subvector = 0; subvector < model->shape.subvector_count; subvector++)
        total_width += model->subvector_widths[subvector];
    if (total_width > model->shape.projected_dimension)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "model subvectors have %zu dimensions in total, expected at most %u",
                         (size_t)total_width, model->shape.projected_dimension);
    return VIDX_OK;
}

vidx_status ivf_open_model(const vidx_context *context, const vidx_file *file, void **state) {
    ivf_model *model;
    VIDX_ALLOCATE(context, model, 1);
    VIDX_TRY(read_model(context, file, model));
    model->query_centroids = model->centroids;
    if (is_inner_product(context)) {
        float *biases;
        VIDX_ALLOCATE(context, biases, model->query_centroids.count);
        for (size_t list = 0; list < model->query_centroids.count; list++)
            biases[list] = isinf(model->centroids.biases[list]) ? INFINITY : 0;
        model->query_centroids.biases = biases;
    }
    *state = model;
    return VIDX_OK;
}
