/* Encoding, writing and opening a segment. docs/formats.md gives the layout. */
#include "v1.h"

#include <math.h>

#define MAGIC "VIDXHNX1"
constexpr int FORMAT_VERSION = 1;
constexpr int ROWS_PER_TASK = 32 * TILE_ROWS;
constexpr int MAX_MAJOR_DIMS = 256;
enum { HEADER, MAJORS, MINORS, SECTION_COUNT, HEADER_BYTES = 32 };

hn1_norms hn1_encode_major(const vidx_kernels *kernels, const hn1_layout *layout,
                           const float *vector, uint8_t *major) {
    double error = 0;
    for (size_t i = 0; i < 2 * layout->pair_count; i++) {
        double value =
            i < layout->major_dims ? vector[i] : 0; /* |value| <= 1.001, by validate_items */
        major[i] = (uint8_t)(value * MAJOR_SCALE + VIDX_CODE_ZERO + 0.5);
        double difference = value - (double)(major[i] - VIDX_CODE_ZERO) / MAJOR_SCALE;
        error += difference * difference;
    }
    const float *minor = vector + layout->major_dims;
    return (hn1_norms){sqrt(kernels->dot(vector, vector, layout->major_dims)), sqrt(error),
                       sqrt(kernels->dot(minor, minor, layout->minor_dims))};
}

static hn1_norms merge_norms(hn1_norms a, hn1_norms b) {
    return (hn1_norms){fmax(a.major_norm, b.major_norm), fmax(a.major_error, b.major_error),
                       fmax(a.minor_norm, b.minor_norm)};
}

static size_t get_major_bytes(const hn1_layout *layout, uint32_t row_count) {
    return vidx_round_up(row_count, TILE_ROWS) * 2 * layout->pair_count;
}

typedef struct build_context {
    const vidx_context *context;
    const vidx_items *items;
    hn1_layout layout;
    hn1_segment *segment;
    hn1_norms *task_norms; /* one for each task */
    float *buffers;        /* a vector for each worker */
} build_context;

static vidx_status encode_rows(void *argument, size_t task, uint32_t worker) {
    const build_context *self = argument;
    const hn1_layout *layout = &self->layout;
    float *buffer = self->buffers + (size_t)worker * self->context->schema->dimension;
    const vidx_kernels *kernels = vidx_kernels_at(self->context->simd);
    hn1_norms norms = {0, 0, 0};
    size_t end = vidx_min((task + 1) * ROWS_PER_TASK, self->items->count);
    for (size_t row = task * ROWS_PER_TASK; row < end; row++) {
        uint8_t major[MAX_MAJOR_DIMS],
            *minor = self->segment->minor_codes + row * layout->minor_stride;
        memset(minor, 0, layout->minor_stride);
        const float *vector = vidx_scored_vector(self->context, self->items, (uint32_t)row, buffer);
        norms = merge_norms(norms, hn1_encode_major(kernels, layout, vector, major));
        vidx_quantised quantized = kernels->quantise(
            vector + layout->major_dims, layout->minor_dims, 0, INT8_MAX, VIDX_CODE_ZERO, minor);
        vidx_put_f32(minor + layout->minor_stride - MINOR_TRAILER_BYTES, quantized.step);
        vidx_put_f32(minor + layout->minor_stride - sizeof(float), quantized.error);
        uint8_t *tile =
            self->segment->major_tiles + row / TILE_ROWS * TILE_ROWS * 2 * layout->pair_count;
        for (size_t pair = 0; pair < layout->pair_count; pair++)
            memcpy(tile + (pair * TILE_ROWS + row % TILE_ROWS) * 2, major + 2 * pair, 2);
    }
    self->task_norms[task] = norms;
    return VIDX_OK;
}

vidx_status hn1_build(const vidx_context *context, const vidx_items *items, void **built) {
    build_context self = {.context = context, .items = items, .layout = hn1_get_layout(context)};
    size_t task_count = vidx_divide_up(items->count, ROWS_PER_TASK);
    VIDX_ALLOCATE(context, self.segment, 1);
    *self.segment = (hn1_segment){.row_count = items->count};
    VIDX_ALLOCATE(context, self.segment->major_tiles, get_major_bytes(&self.layout, items->count));
    VIDX_ALLOCATE(context, self.segment->minor_codes, items->count * self.layout.minor_stride);
    VIDX_ALLOCATE(context, self.task_norms, task_count);
    VIDX_ALLOCATE(context, self.buffers, (size_t)context->threads * context->schema->dimension);
    memset(self.segment->major_tiles, 0, get_major_bytes(&self.layout, items->count));
    VIDX_TRY(vidx_parallel_for(context, task_count, encode_rows, &self));
    for (size_t task = 0; task < task_count; task++)
        self.segment->norms = merge_norms(self.segment->norms, self.task_norms[task]);
    *built = self.segment;
    return VIDX_OK;
}

vidx_status hn1_serialize(const vidx_context *context, const void *built, vidx_writer *writer) {
    const hn1_segment *segment = built;
    hn1_layout layout = hn1_get_layout(context);
    uint8_t header[HEADER_BYTES];
    vidx_put_u32(header, segment->row_count);
    vidx_put_u32(header + 4, (uint32_t)layout.major_dims);
    vidx_put_f64(header + 8, segment->norms.major_norm);
    vidx_put_f64(header + 16, segment->norms.major_error);
    vidx_put_f64(header + 24, segment->norms.minor_norm);
    vidx_section sections[SECTION_COUNT] = {
        [HEADER] = {header, sizeof header},
        [MAJORS] = {segment->major_tiles, get_major_bytes(&layout, segment->row_count)},
        [MINORS] = {segment->minor_codes, segment->row_count * layout.minor_stride},
    };
    return vidx_write_sections(writer, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT);
}

vidx_status hn1_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                     void **state) {
    hn1_layout layout = hn1_get_layout(context);
    vidx_section sections[SECTION_COUNT];
    VIDX_TRY(vidx_read_sections(context, file, MAGIC, FORMAT_VERSION, sections, SECTION_COUNT));
    const vidx_section expected[SECTION_COUNT] = {
        [HEADER].length = HEADER_BYTES,
        [MAJORS].length = get_major_bytes(&layout, items->count),
        [MINORS].length = items->count * layout.minor_stride,
    };
    VIDX_TRY(vidx_check_sections(context, sections, expected, SECTION_COUNT));
    const uint8_t *header = sections[HEADER].bytes;
    uint32_t row_count = vidx_get_u32(header), major_dims = vidx_get_u32(header + 4);
    if (row_count != items->count || major_dims != layout.major_dims)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "segment has %u rows and major_dims=%u, expected %u and %zu", row_count,
                         major_dims, items->count, layout.major_dims);
    for (size_t offset = 8; offset < HEADER_BYTES; offset += sizeof(double)) {
        double norm = vidx_get_f64(header + offset);
        if (!(norm >= 0 && norm < 2))
            return VIDX_FAIL(context, VIDX_CORRUPT,
                             "norm at header offset %zu is %g, expected 0 <= norm < 2", offset,
                             norm);
    }
    hn1_segment *segment;
    VIDX_ALLOCATE(context, segment, 1);
    *segment = (hn1_segment){
        items->count,
        {vidx_get_f64(header + 8), vidx_get_f64(header + 16), vidx_get_f64(header + 24)},
        (uint8_t *)sections[MAJORS].bytes,
        (uint8_t *)sections[MINORS].bytes};
    *state = segment;
    return VIDX_OK;
}
