/* Transforms and projects vectors, both items and queries. */
#include "ivf.h"

#include <vidx/centre.h>

constexpr int HOLDOUT_PERIOD = 32;

/* Larger items are scaled down to MAX_ITEM_NORM, so that costs stay finite. Queries up to
 * MAX_QUERY_NORM still rank those items last, and larger queries are searched exactly. */
constexpr double MAX_ITEM_NORM = 0x1p30;
constexpr double MAX_QUERY_NORM = 0x1p10;

vidx_status ivf_allocate_block(const vidx_context *context, const ivf_model *model, size_t capacity,
                               ivf_block *block) {
    size_t stride = vidx_round_up(model->dimension, VIDX_CODE_ALIGNMENT),
           projected_stride = model->projection.count;
    float *floats;
    *block = (ivf_block){context, vidx_kernels_at(context->simd), model, .code_stride = stride};
    VIDX_ALLOCATE(context, block->transformed, capacity);
    VIDX_ALLOCATE(context, block->rows, 2 * capacity);
    VIDX_ALLOCATE(context, block->codes, 2 * capacity * stride);
    VIDX_ALLOCATE(context, floats, capacity * (stride + projected_stride));
    memset(block->codes, 0, 2 * capacity * stride);
    block->centroid_space_rows = projected_stride ? block->rows + capacity : block->rows;
    for (size_t i = 0; i < capacity; i++) {
        block->transformed[i].values = floats + i * stride;
        block->transformed[i].projected = projected_stride
                                              ? floats + capacity * stride + i * projected_stride
                                              : block->transformed[i].values;
    }
    return VIDX_OK;
}

/* Scales `vector` to `norm`, and returns its previous norm. */
static double scale_to_norm(const ivf_block *block, const float *vector, double norm,
                            float *values) {
    size_t dimension = block->model->dimension;
    double input_norm = sqrt(block->kernels->dot(vector, vector, dimension)),
           factor = norm / fmax(input_norm, 0x1p-500);
    for (size_t j = 0; j < dimension; j++)
        values[j] = (float)(vector[j] * factor);
    return input_norm;
}

static void transform_vector(const ivf_block *block, const float *vector,
                             ivf_transformed_vector *transformed) {
    const ivf_model *model = block->model;
    double squared_norm =
        vidx_point_of(block->context, model->center, model->scale, vector, transformed->values);
    double factor = 1 / (model->scale * model->scale);
    bool is_out_of_range = !(squared_norm <= MAX_QUERY_NORM * MAX_QUERY_NORM);
    transformed->score_mapping = block->context->schema->metric == VIDX_COSINE
                                     ? (ivf_score_mapping){1, -factor / 2, is_out_of_range}
                                     : (ivf_score_mapping){0, factor, is_out_of_range};
    if (!(squared_norm <= MAX_ITEM_NORM * MAX_ITEM_NORM)) {
        scale_to_norm(block, vector, MAX_ITEM_NORM, transformed->values);
        squared_norm = MAX_ITEM_NORM * MAX_ITEM_NORM;
    }
    transformed->squared_norm = (float)squared_norm;
}

static void transform_direction(const ivf_block *block, const float *query,
                                ivf_transformed_vector *transformed) {
    const ivf_model *model = block->model;
    double norm = scale_to_norm(block, query, 1, transformed->values);
    transformed->squared_norm = 1;
    transformed->score_mapping =
        (ivf_score_mapping){block->kernels->dot(query, model->center, model->dimension),
                            -norm / (2 * model->scale), norm == 0};
}

static void project_block(ivf_block *block) {
    const ivf_model *model = block->model;
    const ivf_shape *shape = &model->shape;
    const vidx_kernels *kernels = block->kernels;
    kernels->byte_products(&model->projection, block->rows, block->count,
                           block->transformed->projected);
    for (size_t i = 0; i < block->count; i++) {
        ivf_transformed_vector *transformed = &block->transformed[i];
        const float *remainder = transformed->projected + shape->centroid_dimension;
        float centroid_space_squared_norm = (float)kernels->dot(
            transformed->projected, transformed->projected, shape->centroid_dimension);
        float remainder_squared_norm = (float)kernels->dot(
            remainder, remainder, shape->projected_dimension - shape->centroid_dimension);
        transformed->projection_loss =
            shape->projected_dimension < model->dimension
                ? fmaxf(transformed->quantized_squared_norm - centroid_space_squared_norm -
                            remainder_squared_norm,
                        0)
                : 0;
        transformed->cost_offset =
            ivf_quantize_row(kernels, transformed->projected, shape->centroid_dimension,
                             block->codes + (2 * i + 1) * block->code_stride,
                             &block->centroid_space_rows[i]) +
            remainder_squared_norm + transformed->projection_loss;
    }
}

void ivf_load_block(ivf_block *block, const vidx_items *items, const uint32_t *rows, size_t first,
                    size_t count, bool as_queries) {
    const vidx_context *context = block->context;
    bool are_directions = as_queries && is_inner_product(context);
    block->count = count;
    for (size_t i = 0; i < count; i++) {
        ivf_transformed_vector *transformed = &block->transformed[i];
        const float *vector =
            vidx_vectors(context, items, rows ? rows[first + i] : (uint32_t)(first + i), 1);
        (are_directions ? transform_direction : transform_vector)(block, vector, transformed);
        transformed->quantized_squared_norm =
            ivf_quantize_row(block->kernels, transformed->values, block->model->dimension,
                             block->codes + 2 * i * block->code_stride, &block->rows[i]);
        transformed->projection_loss = 0;
        transformed->cost_offset = transformed->squared_norm;
    }
    if (block->model->projection.count)
        project_block(block);
    for (size_t i = 0; are_directions && i < count; i++)
        block->transformed[i].cost_offset = 0;
}

bool ivf_is_held_out(const vidx_context *context, const float *vector) {
    double squared_norm =
        vidx_kernels_at(context->simd)->dot(vector, vector, context->schema->dimension);
    uint64_t seed =
        vidx_get_u64((const uint8_t *)&squared_norm) ^ vidx_get_u32((const uint8_t *)vector);
    return vidx_scramble(seed) % HOLDOUT_PERIOD == 0;
}
