/* 8-bit quantized rows and columns, the operands of the byte_products kernel. */
#include "ivf.h"

vidx_status ivf_allocate_columns(const vidx_context *context, vidx_byte_columns *columns,
                                 float bias) {
    uint8_t *codes;
    float *steps, *biases;
    VIDX_ALLOCATE(context, codes, (size_t)columns->count * columns->depth);
    VIDX_ALLOCATE(context, steps, columns->count);
    VIDX_ALLOCATE(context, biases, columns->count);
    memset(codes, VIDX_CODE_ZERO, (size_t)columns->count * columns->depth);
    for (size_t column = 0; column < columns->count; column++) {
        steps[column] = 0;
        biases[column] = bias;
    }
    *columns = (vidx_byte_columns){codes, steps, biases, columns->count, columns->depth};
    return VIDX_OK;
}

static float get_squared_norm(vidx_quantised quantized) {
    return quantized.step * quantized.step * (float)quantized.squares;
}

float ivf_set_column(const vidx_kernels *kernels, const vidx_byte_columns *columns, size_t column,
                     const float *values, size_t count, float weight) {
    uint8_t codes[MAX_DIMENSION];
    vidx_quantised quantized = kernels->quantise(values, count, 0, INT8_MAX, VIDX_CODE_ZERO, codes);
    vidx_put_byte_column((uint8_t *)columns->codes, columns->depth, column, codes, count);
    ((float *)columns->steps)[column] = weight * quantized.step;
    return get_squared_norm(quantized);
}

void ivf_get_column(const vidx_byte_columns *columns, size_t column, float weight, float *values) {
    const uint8_t *start = columns->codes + vidx_byte_column_at(columns->depth, column);
    float step = columns->steps[column] / weight;
    for (size_t i = 0; i < columns->depth; i++)
        values[i] = step * (float)(start[vidx_byte_depth_at(i)] - VIDX_CODE_ZERO);
}

float ivf_quantize_row(const vidx_kernels *kernels, const float *values, size_t count,
                       int8_t *codes, vidx_byte_row *row) {
    vidx_put_u32((uint8_t *)codes + (count - 1) / 4 * 4, 0);
    vidx_quantised quantized =
        kernels->quantise(values, count, 0, VIDX_ROW_CODE_LIMIT, 0, (uint8_t *)codes);
    *row = (vidx_byte_row){codes, quantized.step, vidx_code_offset(quantized.sum)};
    return get_squared_norm(quantized);
}

float ivf_quantize_row_error(const vidx_kernels *kernels, const float *values, size_t count,
                             const vidx_byte_row *first_row, int8_t *codes, vidx_byte_row *row) {
    float errors[MAX_DIMENSION];
    for (size_t j = 0; j < count; j++)
        errors[j] = values[j] - first_row->step * (float)first_row->codes[j];
    return ivf_quantize_row(kernels, errors, count, codes, row);
}

void ivf_copy_rows(const vidx_byte_row *source, size_t count, size_t depth, size_t first,
                   vidx_byte_row *rows, int8_t *codes) {
    for (size_t row = first; row < first + count; row++, source++)
        rows[row] = (vidx_byte_row){memcpy(codes + row * depth, source->codes, depth), source->step,
                                    source->offset};
}

static uint32_t find_min_index(const vidx_kernels *kernels, const ivf_kernels *plugin_kernels,
                               const float *costs, uint32_t count) {
    constexpr int FOLD_WIDTH = 8;
    float minima[VIDX_BYTE_PANEL];
    plugin_kernels->find_lane_minima(costs, count, minima);
    float folded_minima[FOLD_WIDTH];
    memcpy(folded_minima, minima, sizeof folded_minima);
    for (size_t first = FOLD_WIDTH; first < VIDX_BYTE_PANEL; first += FOLD_WIDTH)
        for (size_t i = 0; i < FOLD_WIDTH; i++)
            folded_minima[i] =
                minima[first + i] < folded_minima[i] ? minima[first + i] : folded_minima[i];
    for (size_t i = 1; i < FOLD_WIDTH; i++)
        folded_minima[0] =
            folded_minima[i] < folded_minima[0] ? folded_minima[i] : folded_minima[0];
    uint32_t min_lanes[VIDX_BYTE_PANEL + VIDX_SPARE_LANES];
    uint32_t min_lane =
        kernels->places_between(minima, VIDX_BYTE_PANEL, -INFINITY, folded_minima[0], min_lanes)
            ? min_lanes[0]
            : 0;
    /* Branching on each cost would mispredict once for each row. */
    uint32_t min_index = min_lane;
    for (uint32_t index = count - VIDX_BYTE_PANEL + min_lane; index < count;
         index -= VIDX_BYTE_PANEL)
        min_index -= (min_index - index) & -(uint32_t)(costs[index] <= folded_minima[0]);
    return min_index;
}

void ivf_find_nearest_columns(vidx_simd simd, const vidx_byte_columns *columns,
                              const vidx_byte_row *rows, size_t count, float *costs,
                              uint32_t *nearest) {
    const vidx_kernels *kernels = vidx_kernels_at(simd);
    const ivf_kernels *plugin_kernels = ivf_get_kernels(simd);
    for (size_t first = 0; first < count; first += CHUNK_ROWS) {
        size_t chunk_size = vidx_min(CHUNK_ROWS, count - first);
        kernels->byte_products(columns, rows + first, chunk_size, costs);
        for (size_t i = 0; i < chunk_size; i++)
            nearest[first + i] =
                find_min_index(kernels, plugin_kernels, costs + i * columns->count, columns->count);
    }
}
