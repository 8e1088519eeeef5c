/* Encodes a segment, one block of tiles in each task. */
#include "v2.h"

/* Up to 32 projections that share a quantization step: a tile's rows, or a block's centers. */
typedef struct projection_batch {
    size_t count;
    float *projections;
    uint8_t *codes; /* [count][projection_stride] */
    vidx_quantised quantized[TILE_ROWS][MAX_LEVELS];
} projection_batch;

typedef struct build_workspace {
    float *transformed_rows, *decoded;
    projection_batch row_batch, center_batch;
    /* For each center: its residual norm, and its maximum distance to an exact projection in its
     * tile. */
    double center_residual_norms[TILE_ROWS], center_error_bounds[TILE_ROWS];
} build_workspace;

typedef struct build_context {
    const vidx_context *context;
    const vidx_kernels *kernels;
    const vidx_items *items;
    const hn2_segment *segment;
    const uint32_t *row_of_slot;
    build_workspace *workspaces;
} build_context;

/* Returns the bits of a bfloat16 that is at least `value`. */
static uint32_t round_up_to_bfloat16(double value) {
    float upper_bound = (float)(value * (1 + 0x1p-20));
    return (vidx_get_u32((const uint8_t *)&upper_bound) + UINT16_MAX) >> 16;
}

static uint8_t *get_record(const hn_level *level_layout, size_t tile) {
    return (uint8_t *)level_layout->records + tile * hn_get_record_bytes(level_layout);
}

/* Quantizes one level of `batch` with a shared step, and interleaves the codes into the record of
 * `tile`. Missing rows are all zeros. */
static void encode_level(const build_context *self, projection_batch *batch, size_t level,
                         size_t start, const hn_level *level_layout, size_t tile) {
    size_t stride = self->segment->transform.projection_stride, width = level_layout->width;
    float max_magnitude =
        self->kernels->largest(batch->projections + start, batch->count, width, stride);
    uint8_t *record = get_record(level_layout, tile);
    if (batch->count < TILE_ROWS)
        memset(record, 0, hn_get_record_bytes(level_layout));
    for (size_t i = 0; i < batch->count; i++) {
        uint8_t *codes = batch->codes + i * stride + start;
        batch->quantized[i][level] =
            self->kernels->quantise(batch->projections + i * stride + start, width, max_magnitude,
                                    INT8_MAX, VIDX_CODE_ZERO, codes);
        for (size_t j = 0; j < width; j += 4)
            memcpy(record + j * TILE_ROWS + 4 * i, codes + j, 4);
    }
    ((float *)level_layout->steps)[tile] = batch->quantized[0][level].step;
}

static void write_row_bounds(const build_context *self, const hn_level *level_layout, size_t tile,
                             size_t lane, double residual_norm, double squared_norm,
                             double error_bound) {
    uint8_t *header = (uint8_t *)hn_get_row_headers(level_layout, tile) + 4 * lane;
    vidx_put_u32(header,
                 round_up_to_bfloat16(residual_norm) << 16 | round_up_to_bfloat16(error_bound));
    if (level_layout->is_first)
        vidx_put_f32(header + 4 * TILE_ROWS,
                     hn2_compute_bias(self->context->schema->metric, squared_norm,
                                      hn_get_error_bound(header)));
}

static void encode_full_row(const build_context *self, size_t slot, const float *transformed,
                            double squared_norm) {
    const hn2_segment *segment = self->segment;
    size_t dimension = segment->transform.dimension, stride = segment->transform.code_stride;
    uint8_t *codes = (uint8_t *)segment->codes + slot * stride;
    vidx_quantised quantized =
        self->kernels->quantise(transformed, dimension, 0, INT8_MAX, VIDX_CODE_ZERO, codes);
    memset(codes + dimension, 0, stride - dimension);
    float error = (float)(quantized.error + hn2_get_rounding_error(squared_norm));
    uint32_t row = self->row_of_slot[slot];
    ((hn2_row_metadata *)segment->row_metadata)[slot] =
        (hn2_row_metadata){quantized.step, error,
                           hn2_compute_bias(self->context->schema->metric,
                                            square(quantized.step) * quantized.squares, error),
                           row};
    ((uint32_t *)segment->slot_of_row)[row] = (uint32_t)slot;
}

/* A tile's center is the mean of its rows' decoded first levels and residual norms. */
static void compute_tile_center(const build_context *self, build_workspace *workspace, size_t lane,
                                const hn2_quantized_projection *measurements) {
    const hn2_transform *transform = &self->segment->transform;
    const projection_batch *batch = &workspace->row_batch;
    size_t width = transform->widths[0];
    float *center = workspace->center_batch.projections + lane * transform->projection_stride,
          step = batch->quantized[0][0].step;
    double residual_norm = 0, error_bound = 0;
    memset(center, 0, width * sizeof *center);
    for (size_t i = 0; i < batch->count; i++) {
        float *decoded = workspace->decoded + i * width;
        const uint8_t *codes = batch->codes + i * transform->projection_stride;
        for (size_t j = 0; j < width; j++)
            decoded[j] = step * (float)(codes[j] - VIDX_CODE_ZERO);
        self->kernels->add_scaled(center, decoded, width, 1 / (float)batch->count);
        residual_norm += measurements[i].residual_norms[0] / (double)batch->count;
    }
    for (size_t i = 0; i < batch->count; i++) {
        double squared_distance =
            self->kernels->squared_distance(center, workspace->decoded + i * width, width);
        error_bound = clamp_min(
            error_bound,
            sqrt(squared_distance + square(measurements[i].residual_norms[0] - residual_norm)) +
                measurements[i].error + hn2_get_rounding_error(measurements[i].squared_norm));
    }
    workspace->center_residual_norms[lane] = residual_norm;
    workspace->center_error_bounds[lane] = error_bound;
}

static void encode_tile(const build_context *self, build_workspace *workspace, size_t tile) {
    const hn2_segment *segment = self->segment;
    const hn2_transform *transform = &segment->transform;
    projection_batch *batch = &workspace->row_batch;
    size_t first = tile * TILE_ROWS, dimension = transform->dimension;
    double squared_norms[TILE_ROWS] = {};
    batch->count = vidx_min(TILE_ROWS, segment->row_count - first);
    for (size_t i = 0; i < batch->count; i++) {
        constexpr int PREFETCH_ROWS = 4;
        if (first + i + PREFETCH_ROWS < segment->row_count)
            vidx_prefetch_vector(self->context, self->items,
                                 self->row_of_slot[first + i + PREFETCH_ROWS]);
        float *transformed = workspace->transformed_rows + i * dimension;
        squared_norms[i] = hn2_transform_vector(
            self->context, transform,
            vidx_vectors(self->context, self->items, self->row_of_slot[first + i], 1), transformed);
        if (!transform->is_full_dimension)
            encode_full_row(self, first + i, transformed, squared_norms[i]);
    }
    hn2_project(self->kernels, transform, workspace->transformed_rows, batch->count,
                transform->projection_dims, batch->projections);
    for (size_t level = 0, start = 0; level < transform->level_count;
         start += transform->widths[level++])
        encode_level(self, batch, level, start, &segment->levels[level], tile);
    hn2_quantized_projection measurements[TILE_ROWS];
    for (size_t i = 0; i < batch->count; i++) {
        measurements[i] =
            isinf(squared_norms[i])
                ? (hn2_quantized_projection){.error = INFINITY}
                : hn2_measure_projection(self->kernels, transform,
                                         batch->projections + i * transform->projection_stride,
                                         squared_norms[i], batch->quantized[i]);
        for (size_t level = 0; level < transform->level_count; level++)
            write_row_bounds(self, &segment->levels[level], tile, i,
                             measurements[i].residual_norms[level], measurements[i].squared_norm,
                             measurements[i].error);
    }
    compute_tile_center(self, workspace, tile % TILE_ROWS, measurements);
}

static vidx_status encode_block(void *argument, size_t block, uint32_t worker) {
    const build_context *self = argument;
    const hn2_segment *segment = self->segment;
    build_workspace *workspace = &self->workspaces[worker];
    workspace->center_batch.count = vidx_min(TILE_ROWS, segment->tile_count - block * TILE_ROWS);
    for (size_t lane = 0; lane < workspace->center_batch.count; lane++)
        encode_tile(self, workspace, block * TILE_ROWS + lane);
    encode_level(self, &workspace->center_batch, 0, 0, &segment->centers, block);
    for (size_t lane = 0; lane < workspace->center_batch.count; lane++) {
        const vidx_quantised *quantized = &workspace->center_batch.quantized[lane][0];
        double residual_norm = workspace->center_residual_norms[lane];
        write_row_bounds(self, &segment->centers, block, lane, residual_norm,
                         square(quantized->step) * quantized->squares + square(residual_norm),
                         workspace->center_error_bounds[lane] + quantized->error);
    }
    return VIDX_OK;
}

static vidx_status allocate_workspace(const vidx_context *context, const hn2_transform *transform,
                                      build_workspace *workspace) {
    size_t value_count = (size_t)TILE_ROWS * transform->projection_stride;
    VIDX_ALLOCATE(context, workspace->transformed_rows, (size_t)TILE_ROWS * transform->dimension);
    VIDX_ALLOCATE(context, workspace->decoded, value_count);
    VIDX_ALLOCATE(context, workspace->row_batch.projections, value_count);
    VIDX_ALLOCATE(context, workspace->row_batch.codes, value_count);
    VIDX_ALLOCATE(context, workspace->center_batch.projections, value_count);
    VIDX_ALLOCATE(context, workspace->center_batch.codes, value_count);
    return VIDX_OK;
}

vidx_status hn2_build(const vidx_context *context, const vidx_items *items, void **built) {
    hn2_transform transform;
    hn2_segment *segment;
    VIDX_TRY(hn2_fit_transform(context, items, &transform));
    VIDX_TRY(hn2_allocate_segment(context, &transform, items->count, &segment));
    uint32_t *row_of_slot = (uint32_t *)segment->row_of_slot;
    if (!transform.is_full_dimension)
        VIDX_ALLOCATE(context, row_of_slot, items->count);
    VIDX_TRY(hn2_cluster_rows(context, &transform, items, row_of_slot));
    build_context self = {context, vidx_kernels_at(context->simd), items, segment, row_of_slot,
                          nullptr};
    size_t worker_count = vidx_min(context->threads, segment->block_count);
    VIDX_ALLOCATE(context, self.workspaces, worker_count);
    for (size_t worker = 0; worker < worker_count; worker++)
        VIDX_TRY(allocate_workspace(context, &transform, &self.workspaces[worker]));
    *built = segment;
    return vidx_parallel_for(context, segment->block_count, encode_block, &self);
}
