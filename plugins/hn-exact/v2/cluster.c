/* Orders the rows by a balanced tree. Each node is split perpendicular to the line between its two
 * means (bisecting 2-means). */
#include "v2.h"

#include <vidx/topk.h>

constexpr int CODE_BYTES = VIDX_CODE_ALIGNMENT;
constexpr int ROWS_PER_TASK = 2048;
constexpr int BATCH_ROWS = 32;
constexpr int MIN_ROWS = 256;
constexpr int SAMPLE_ROWS = 96;
constexpr int ITERATIONS = 2;
constexpr int PARALLEL_DEPTH = 4;
constexpr int DIRECTION_CODE_LIMIT = 63;

typedef struct tree_node {
    uint32_t first, count;
} tree_node;

typedef struct tree_builder {
    const vidx_context *context;
    const vidx_kernels *kernels;
    const hn2_transform *transform;
    const vidx_items *items;
    uint8_t *codes; /* coarse 8-bit codes of each row's leading dimensions */
    float *scratch; /* for each worker */
    size_t scratch_floats;
    uint32_t *rows;
    int32_t *dots;
    uint64_t *keys;
    tree_node nodes[2 << PARALLEL_DEPTH]; /* the children of n are 2n and 2n + 1 */
    size_t depth;
} tree_builder;

static vidx_status quantize_rows(void *argument, size_t task, uint32_t worker) {
    const tree_builder *self = argument;
    const hn2_transform *transform = self->transform;
    float *transformed_rows = self->scratch + worker * self->scratch_floats,
          *projections = transformed_rows + BATCH_ROWS * transform->dimension;
    size_t end = vidx_min((task + 1) * ROWS_PER_TASK, self->items->count),
           width = vidx_min(transform->widths[0], CODE_BYTES - 1);
    /* All rows share one step, chosen so that the values of a typical vector seldom saturate. */
    float inverse_step =
        (float)(INT8_MAX / TYPICAL_NORM *
                (transform->panels ? 1 : clamp_min(1, sqrt(transform->projection_dims) / 4)));
    for (size_t first = task * ROWS_PER_TASK; first < end; first += BATCH_ROWS) {
        size_t count = vidx_min(BATCH_ROWS, end - first);
        const float *vectors =
            vidx_vectors(self->context, self->items, (uint32_t)first, (uint32_t)count);
        double squared_norms[BATCH_ROWS];
        for (size_t i = 0; i < count; i++)
            squared_norms[i] =
                hn2_transform_vector(self->context, transform, vectors + i * transform->dimension,
                                     transformed_rows + i * transform->dimension);
        hn2_project(self->kernels, transform, transformed_rows, count, width, projections);
        for (size_t i = 0; i < count; i++) {
            float values[CODE_BYTES] = {};
            memcpy(values, projections + i * transform->projection_stride, width * sizeof *values);
            if (transform->panels)
                values[width] = (float)sqrt(
                    clamp_min(squared_norms[i] - self->kernels->dot(values, values, width), 0));
            uint8_t *row_codes = self->codes + (first + i) * CODE_BYTES;
            for (size_t j = 0; j < CODE_BYTES; j++) {
                float code = values[j] * inverse_step + (VIDX_CODE_ZERO + 0.5f);
                code = code > 0 ? code : 0;
                row_codes[j] = (uint8_t)(code < UINT8_MAX ? code : UINT8_MAX);
            }
        }
    }
    return VIDX_OK;
}

static void quantize_direction(const int32_t *difference, int8_t *direction) {
    int32_t max_magnitude = 1;
    for (size_t j = 0; j < CODE_BYTES; j++) {
        int32_t magnitude = difference[j] < 0 ? -difference[j] : difference[j];
        max_magnitude = magnitude > max_magnitude ? magnitude : max_magnitude;
    }
    float factor = DIRECTION_CODE_LIMIT / (float)max_magnitude;
    for (size_t j = 0; j < CODE_BYTES; j++)
        direction[j] = (int8_t)((float)difference[j] * factor);
}

/* Runs ITERATIONS rounds of 2-means on a sample. Each round splits the sample at its mean along the
 * previous direction. */
static void find_direction(const tree_builder *self, tree_node parent, int8_t *direction) {
    uint32_t sample[SAMPLE_ROWS], count = (uint32_t)vidx_min(SAMPLE_ROWS, parent.count);
    int32_t difference[CODE_BYTES], dots[SAMPLE_ROWS];
    uint16_t sums[CODE_BYTES] = {};
    for (uint32_t i = 0; i < count; i++) {
        sample[i] = self->rows[parent.first + (uint64_t)i * parent.count / count];
        __builtin_prefetch(self->codes + (size_t)sample[i] * CODE_BYTES);
    }
    for (uint32_t i = 0; i < count; i++)
        for (size_t j = 0; j < CODE_BYTES; j++)
            sums[j] += self->codes[(size_t)sample[i] * CODE_BYTES + j];
    for (size_t j = 0; j < CODE_BYTES; j++)
        difference[j] = self->codes[(size_t)sample[0] * CODE_BYTES + j] -
                        self->codes[(size_t)sample[count / 2] * CODE_BYTES + j];
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        quantize_direction(difference, direction);
        self->kernels->code_dots(self->codes, CODE_BYTES, sample, count, direction, CODE_BYTES,
                                 true, dots);
        int32_t dot_sum = 0, upper_row_count = 0;
        uint32_t upper_rows[SAMPLE_ROWS];
        uint16_t upper_sums[CODE_BYTES] = {};
        for (uint32_t i = 0; i < count; i++)
            dot_sum += dots[i];
        for (uint32_t i = 0; i < count; i++) {
            upper_rows[upper_row_count] = sample[i];
            upper_row_count += dots[i] * (int32_t)count > dot_sum;
        }
        for (int32_t i = 0; i < upper_row_count; i++)
            for (size_t j = 0; j < CODE_BYTES; j++)
                upper_sums[j] += self->codes[(size_t)upper_rows[i] * CODE_BYTES + j];
        for (size_t j = 0; j < CODE_BYTES; j++)
            difference[j] = upper_sums[j] * (int32_t)count - sums[j] * upper_row_count;
    }
    quantize_direction(difference, direction);
}

/* Splits `parent` at a tile boundary. A node of one tile is left unchanged. */
static void bisect_node(const tree_builder *self, tree_node parent, tree_node children[2]) {
    uint32_t left_count = (uint32_t)vidx_divide_up(parent.count, TILE_ROWS) / 2 * TILE_ROWS;
    children[0] = (tree_node){parent.first, left_count};
    children[1] = (tree_node){parent.first + left_count, parent.count - left_count};
    if (!left_count)
        return;
    int8_t direction[CODE_BYTES];
    uint32_t *rows = self->rows + parent.first;
    int32_t *dots = self->dots + parent.first;
    uint64_t *keys = self->keys + parent.first;
    find_direction(self, parent, direction);
    self->kernels->code_dots(self->codes, CODE_BYTES, rows, parent.count, direction, CODE_BYTES,
                             parent.count < 2048, dots);
    for (uint32_t i = 0; i < parent.count; i++)
        keys[i] = (uint64_t)((int64_t)dots[i] - INT32_MIN) << 32 | rows[i];
    vidx_select_least(keys, parent.count, left_count);
    for (uint32_t i = 0; i < parent.count; i++)
        rows[i] = (uint32_t)keys[i];
}

static void bisect_recursively(const tree_builder *self, tree_node parent) {
    tree_node children[2];
    bisect_node(self, parent, children);
    for (int child = 0; child < 2; child++)
        if (children[child].count > TILE_ROWS)
            bisect_recursively(self, children[child]);
}

static vidx_status bisect_at_depth(void *argument, size_t task, uint32_t) {
    tree_builder *self = argument;
    size_t node_index = ((size_t)1 << self->depth) + task;
    if (self->depth == PARALLEL_DEPTH)
        bisect_recursively(self, self->nodes[node_index]);
    else
        bisect_node(self, self->nodes[node_index], &self->nodes[2 * node_index]);
    return VIDX_OK;
}

vidx_status hn2_cluster_rows(const vidx_context *context, const hn2_transform *transform,
                             const vidx_items *items, uint32_t *row_of_slot) {
    for (uint32_t row = 0; row < items->count; row++)
        row_of_slot[row] = row;
    if (items->count < MIN_ROWS)
        return VIDX_OK;
    tree_builder self = {context,
                         vidx_kernels_at(context->simd),
                         transform,
                         items,
                         .rows = row_of_slot,
                         .scratch_floats = (size_t)BATCH_ROWS *
                                           (transform->dimension + transform->projection_stride)};
    VIDX_ALLOCATE(context, self.codes, (size_t)items->count * CODE_BYTES);
    VIDX_ALLOCATE(context, self.scratch, context->threads * self.scratch_floats);
    VIDX_ALLOCATE(context, self.dots, items->count);
    VIDX_ALLOCATE(context, self.keys, items->count);
    VIDX_TRY(vidx_parallel_for(context, vidx_divide_up(items->count, ROWS_PER_TASK), quantize_rows,
                               &self));
    self.nodes[1] = (tree_node){0, items->count};
    for (; self.depth <= PARALLEL_DEPTH; self.depth++)
        VIDX_TRY(vidx_parallel_for(context, (size_t)1 << self.depth, bisect_at_depth, &self));
    return VIDX_OK;
}
