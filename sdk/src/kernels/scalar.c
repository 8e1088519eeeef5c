/* The scalar reference kernels, with which check-kernels compares each SIMD level. */
#include "kernels.h"

#include "simd/scalar.h"

#include <stdlib.h>

#define QUERY_CODE_LIMIT 127

static double reduce_partial_sums(double *sums) {
    for (size_t half = PARTIAL_SUMS / 2; half; half /= 2)
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return sums[0];
}

static double compute_dot(const float *a, const float *b, size_t dimension) {
    double sums[PARTIAL_SUMS] = {};
    for (size_t i = 0; i < dimension; i++)
        sums[i % PARTIAL_SUMS] += (double)a[i] * b[i];
    return reduce_partial_sums(sums);
}

static double compute_squared_distance(const float *a, const float *b, size_t dimension) {
    double sums[PARTIAL_SUMS] = {};
    for (size_t i = 0; i < dimension; i++) {
        double difference = (double)a[i] - b[i];
        sums[i % PARTIAL_SUMS] += difference * difference;
    }
    return reduce_partial_sums(sums);
}

static double compute_dot_and_square(const float *a, const float *b, size_t dimension,
                                     double *squared_norm) {
    *squared_norm = compute_dot(b, b, dimension);
    return compute_dot(a, b, dimension);
}

static void compute_reference_sums(vidx_metric metric, const float *a, const float *const *vectors,
                                   size_t count, size_t dimension, double *sums,
                                   double *squared_norms) {
    for (size_t i = 0; i < count; i++) {
        sums[i] =
            (metric == VIDX_L2 ? compute_squared_distance : compute_dot)(a, vectors[i], dimension);
        if (metric == VIDX_COSINE)
            squared_norms[i] = compute_dot(vectors[i], vectors[i], dimension);
    }
}

static vidx_quantised quantize(const float *values, size_t count, float max_magnitude,
                               int code_limit, int zero_point, uint8_t *codes) {
    if (max_magnitude == 0)
        for (size_t i = 0; i < count; i++)
            max_magnitude = fmaxf(max_magnitude, fabsf(values[i]));
    float step = compute_step(max_magnitude, code_limit), inverse = 1 / step;
    /* Unsigned, since a malicious model can overflow them. */
    uint32_t sum = 0, squares = 0, squared_errors = 0;
    for (size_t i = 0; i < count; i++) {
        float scaled = values[i] * inverse,
              rounded = scaled + ROUNDING_CONSTANT - ROUNDING_CONSTANT;
        uint32_t code = (uint32_t)(int32_t)rounded,
                 error = (uint32_t)(int32_t)(fabsf(scaled - rounded) * ERROR_UNITS) + 1;
        codes[i] = (uint8_t)(code + zero_point);
        sum += code;
        squares += code * code;
        squared_errors += error * error;
    }
    return (vidx_quantised){step, compute_error_bound(step, (int32_t)squared_errors), (int32_t)sum,
                            (int32_t)squares};
}

static void compute_code_dots(const uint8_t *codes, size_t stride, const uint32_t *rows,
                              size_t count, const int8_t *query, size_t width, bool,
                              int32_t *sums) {
    for (size_t i = 0; i < count; i++) {
        int32_t sum = 0;
        for (size_t j = 0; j < width; j++)
            sum += codes[rows[i] * stride + j] * query[j];
        sums[i] = sum;
    }
}

static void multiply_panel(const float *a, size_t rows, size_t row_stride, size_t column_stride,
                           size_t depth, const float *panel, float *out, size_t out_stride) {
    for (size_t i = 0; i < rows; i++) {
        float sums[VIDX_PANEL_COLUMNS] = {};
        for (size_t k = 0; k < depth; k++)
            for (size_t j = 0; j < VIDX_PANEL_COLUMNS; j++)
                sums[j] = fmaf(a[i * row_stride + k * column_stride],
                               panel[k * VIDX_PANEL_COLUMNS + j], sums[j]);
        memcpy(out + i * out_stride, sums, sizeof sums);
    }
}

static void compute_byte_products(const vidx_byte_columns *columns, const vidx_byte_row *rows,
                                  size_t row_count, float *out) {
    for (const vidx_byte_row *row = rows; row < rows + row_count; row++) {
        for (size_t j = 0; j < columns->count; j++) {
            const uint8_t *codes = columns->codes + vidx_byte_column_at(columns->depth, j);
            int32_t sum = row->offset;
            for (size_t k = 0; k < columns->depth; k++)
                sum += codes[vidx_byte_depth_at(k)] * row->codes[k];
            *out++ = fmaf(row->step * columns->steps[j], (float)sum, columns->biases[j]);
        }
    }
}

static size_t find_indices_in_range(const float *values, size_t count, float low, float high,
                                    uint32_t *indices) {
    size_t result_count = 0;
    for (uint32_t i = 0; i < count; i++)
        if (values[i] > low && values[i] <= high)
            indices[result_count++] = i;
    return result_count;
}

static int compare_floats(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static float find_kth_smallest(float *values, size_t count, size_t k) {
    qsort(values, count, sizeof *values, compare_floats);
    return values[k - 1] + 0.0f;
}

static size_t filter_values(const float *values, const uint32_t *tags, size_t count, float limit,
                            float *out_values, uint32_t *out_tags) {
    size_t result_count = 0;
    for (size_t i = 0; i < count; i++) {
        float value = out_values[result_count] = values[i];
        if (tags)
            out_tags[result_count] = tags[i];
        result_count += value <= limit;
    }
    return result_count;
}

static void count_below(const int32_t *values, size_t count, uint32_t *ranks) {
    for (size_t i = 0; i < count; i++) {
        uint32_t smaller_count = 0;
        for (size_t j = 0; j < count; j++)
            smaller_count += values[j] < values[i];
        ranks[i] = smaller_count;
    }
}

#include "table.h"

DEFINE_KERNEL_DISPATCH(vidx, vidx_kernels_at)
