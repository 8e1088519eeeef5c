/* The vector kernels. The build compiles this file once for each SIMD level. */
#include "kernels.h"

#include "simd/vector.h"

constexpr int SUM_VECTORS = PARTIAL_SUMS / LANES64;

/* Lanes from `available` on are zero. */
INLINE f32v load_floats(const float *values, size_t available) {
    return available >= LANES32 ? (f32v)load(values) : load_partial_f32(values, available);
}

typedef struct partial_sums {
    f64v sums[SUM_VECTORS], squares[SUM_VECTORS];
} partial_sums;

/* A product of two floats is exact in float64, so fusing it changes no bit. A difference is not. */
INLINE void add_terms(partial_sums *accumulators, const float *a, const float *b,
                      bool is_distance) {
    UNROLLED
    for (size_t v = 0; v < SUM_VECTORS; v++) {
        f64v x = load_as_f64(a + v * LANES64), y = load_as_f64(b + v * LANES64);
        accumulators->sums[v] = is_distance ? accumulators->sums[v] + (x - y) * (x - y)
                                            : multiply_add_f64(x, y, accumulators->sums[v]);
        accumulators->squares[v] = multiply_add_f64(y, y, accumulators->squares[v]);
    }
}

INLINE void pad_terms(const float *values, size_t count, float *padded) {
    UNROLLED
    for (size_t j = 0; j < PARTIAL_SUMS; j += LANES32)
        store(padded + j, (u8v)(j < count ? load_floats(values + j, count - j) : (f32v){}));
}

INLINE double reduce_sum_vectors(f64v *sums) {
    UNROLLED
    for (size_t half = SUM_VECTORS / 2; half; half /= 2) {
        UNROLLED
        for (size_t v = 0; v < half; v++)
            sums[v] += sums[v + half];
    }
    return reduce_add_f64(sums[0]);
}

/* Each sum is a dependency chain, so interleave several rows if there are enough registers. */
constexpr int BATCH_ROWS = VECTOR_BYTES == 64 ? 4 : 1;

/* prefetch_rows points into the same array as `rows`, so the analyzer infers from its null test
 * that `rows` can be null. */
// NOLINTBEGIN(clang-analyzer-core.NullDereference)

/* Prefetching one cache line of prefetch_rows in each step is twice as fast as a burst. */
INLINE void sum_rows(const float *a, const float *const *rows, size_t count, size_t dimension,
                     bool is_distance, double *sums, double *squared_norms,
                     const float *const *prefetch_rows) {
    partial_sums partials[BATCH_ROWS] = {};
    size_t i = 0;
    for (; i + PARTIAL_SUMS <= dimension; i += PARTIAL_SUMS) {
        UNROLLED
        for (size_t row = 0; row < count; row++) {
            if (prefetch_rows)
                __builtin_prefetch(prefetch_rows[row] + i);
            add_terms(&partials[row], a + i, rows[row] + i, is_distance);
        }
    }
    UNROLLED
    for (size_t row = 0; row < count; row++) {
        if (prefetch_rows)
            __builtin_prefetch(prefetch_rows[row] + dimension - 1);
        if (i < dimension) {
            float last_a[PARTIAL_SUMS], last_b[PARTIAL_SUMS];
            pad_terms(a + i, dimension - i, last_a);
            pad_terms(rows[row] + i, dimension - i, last_b);
            add_terms(&partials[row], last_a, last_b, is_distance);
        }
        if (squared_norms)
            squared_norms[row] = reduce_sum_vectors(partials[row].squares);
        sums[row] = reduce_sum_vectors(partials[row].sums);
    }
}

// NOLINTEND(clang-analyzer-core.NullDereference)

INLINE double sum_row(const float *a, const float *b, size_t dimension, bool is_distance,
                      double *squared_norm) {
    double sum;
    sum_rows(a, &b, 1, dimension, is_distance, &sum, squared_norm, nullptr);
    return sum;
}

static double compute_dot(const float *a, const float *b, size_t dimension) {
    return sum_row(a, b, dimension, false, nullptr);
}

static double compute_squared_distance(const float *a, const float *b, size_t dimension) {
    return sum_row(a, b, dimension, true, nullptr);
}

static double compute_dot_and_square(const float *a, const float *b, size_t dimension,
                                     double *squared_norm) {
    double local_square, sum = sum_row(a, b, dimension, false, &local_square);
    *squared_norm = local_square;
    return sum;
}

INLINE void sum_rows_for_metric(vidx_metric metric, const float *a, const float *const *rows,
                                size_t count, size_t dimension, double *sums, double *squared_norms,
                                const float *const *prefetch_rows) {
    double local_squares[BATCH_ROWS]; /* known to be non-null, unlike squared_norms */
    if (metric == VIDX_L2) {
        sum_rows(a, rows, count, dimension, true, sums, nullptr, prefetch_rows);
    } else if (metric == VIDX_IP) {
        sum_rows(a, rows, count, dimension, false, sums, nullptr, prefetch_rows);
    } else {
        sum_rows(a, rows, count, dimension, false, sums, local_squares, prefetch_rows);
        memcpy(squared_norms, local_squares, count * sizeof *local_squares);
    }
}

constexpr int PREFETCH_LINES = 160;

static void compute_reference_sums(vidx_metric metric, const float *a, const float *const *vectors,
                                   size_t count, size_t dimension, double *sums,
                                   double *squared_norms) {
    size_t prefetch_distance = 1 + PREFETCH_LINES * CACHE_LINE_BYTES / sizeof(float) / dimension,
           i = 0;
    for (size_t offset = 0; offset < dimension; offset += CACHE_LINE_BYTES / sizeof(float))
        for (size_t row = 0; row < vidx_min(prefetch_distance, count); row++)
            __builtin_prefetch(vectors[row] + offset);
    for (; i + BATCH_ROWS <= count; i += BATCH_ROWS)
        sum_rows_for_metric(metric, a, vectors + i, BATCH_ROWS, dimension, sums + i,
                            squared_norms + i,
                            vectors + vidx_min(i + prefetch_distance, count - BATCH_ROWS));
    for (; i < count; i++)
        sum_rows_for_metric(metric, a, vectors + i, 1, dimension, sums + i, squared_norms + i,
                            nullptr);
}

static vidx_quantised quantize(const float *values, size_t count, float max_magnitude,
                               int code_limit, int zero_point, uint8_t *codes) {
    if (max_magnitude == 0) {
        f32v maxima = {};
        for (size_t i = 0; i < count; i += LANES32)
            maxima = max_f32(maxima, (f32v)((i32v)load_floats(values + i, count - i) & INT32_MAX));
        max_magnitude = reduce_max_f32(maxima);
    }
    float step = compute_step(max_magnitude, code_limit), inverse = 1 / step;
    /* Unsigned, since a malicious model can overflow them. */
    u32v sums = {}, squares = {}, squared_errors = {};
    for (size_t i = 0; i < count; i += LANES32) {
        f32v scaled = load_floats(values + i, count - i) * inverse;
        f32v rounded = scaled + ROUNDING_CONSTANT - ROUNDING_CONSTANT;
        f32v scaled_error = (f32v)((i32v)(scaled - rounded) & INT32_MAX) * (float)ERROR_UNITS;
        u32v code = (u32v) __builtin_convertvector(rounded, i32v),
             error = (u32v) __builtin_convertvector(scaled_error, i32v) + 1;
        uint8_t bytes[LANES32];
        store_low_bytes(bytes, (i32v)(code + (uint32_t)zero_point));
        if (count - i >= LANES32)
            memcpy(codes + i, bytes, LANES32);
        else
            memcpy(codes + i, bytes, count - i);
        sums += code;
        squares += code * code;
        squared_errors += error * error;
    }
    squared_errors[0] -= -count % LANES32; /* each padding lane added an error of 1 */
    return (vidx_quantised){step, compute_error_bound(step, reduce_add_i32((i32v)squared_errors)),
                            reduce_add_i32((i32v)sums), reduce_add_i32((i32v)squares)};
}

INLINE void compute_row_dots(const uint8_t *codes, size_t stride, const uint32_t *rows,
                             size_t batch_size, const int8_t *query, size_t width, int32_t *sums,
                             const uint32_t *prefetch_rows) {
    i32v totals[4] = {};
    for (size_t j = 0; j < width; j += VECTOR_BYTES) {
        UNROLLED
        for (size_t i = 0; i < batch_size; i++) {
            if (prefetch_rows && j % CACHE_LINE_BYTES == 0)
                __builtin_prefetch(codes + prefetch_rows[i] * stride + j);
            // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): as in sum_rows
            totals[i] = dot4(totals[i], load(codes + rows[i] * stride + j), load(query + j));
        }
    }
    for (size_t i = 0; prefetch_rows && i < batch_size; i++)
        __builtin_prefetch(codes + (prefetch_rows[i] + 1) * stride - 1);
    if (batch_size == 4)
        store_sums(sums, totals);
    else
        sums[0] = reduce_add_i32(totals[0]);
}

static void compute_code_dots(const uint8_t *codes, size_t stride, const uint32_t *rows,
                              size_t count, const int8_t *query, size_t width, bool is_cached,
                              int32_t *sums) {
    size_t prefetch_distance =
               4 + (size_t)PREFETCH_LINES * CACHE_LINE_BYTES / (width + CACHE_LINE_BYTES),
           i = 0;
    for (size_t offset = 0; !is_cached && offset < stride + CACHE_LINE_BYTES - 1;
         offset += CACHE_LINE_BYTES)
        for (size_t row = 0; row < vidx_min(prefetch_distance, count); row++)
            __builtin_prefetch(codes + rows[row] * stride + vidx_min(offset, stride - 1));
    for (; !is_cached && i + 4 <= count && i + prefetch_distance < count; i += 4)
        compute_row_dots(codes, stride, rows + i, 4, query, width, sums + i,
                         rows + vidx_min(i + prefetch_distance, count - 4));
    for (; i + 4 <= count; i += 4)
        compute_row_dots(codes, stride, rows + i, 4, query, width, sums + i, nullptr);
    for (; i < count; i++)
        compute_row_dots(codes, stride, rows + i, 1, query, width, sums + i, nullptr);
}

INLINE void multiply_byte_block(const vidx_byte_columns *columns, size_t first, size_t vectors,
                                const vidx_byte_row *rows, size_t row_count, float *out) {
    const uint8_t *codes = columns->codes + vidx_byte_column_at(columns->depth, first);
    i32v sums[4][8];
    UNROLLED
    for (size_t i = 0; i < row_count * vectors; i++)
        sums[i / vectors][i % vectors] = rows[i / vectors].offset + (i32v){};
    for (size_t k = 0; k < columns->depth; k += 4, codes += 4 * VIDX_BYTE_PANEL) {
        UNROLLED
        for (size_t i = 0; i < row_count; i++) {
            u8v row_codes = (u8v)(vidx_get_u32((const uint8_t *)rows[i].codes + k) + (u32v){});
            UNROLLED
            for (size_t v = 0; v < vectors; v++)
                sums[i][v] = dot4(sums[i][v], load(codes + v * VECTOR_BYTES), row_codes);
        }
    }
    UNROLLED
    for (size_t i = 0; i < row_count * vectors; i++) {
        size_t row = i / vectors, offset = first + i % vectors * LANES32;
        f32v dots = __builtin_convertvector(sums[row][i % vectors], f32v);
        store(out + row * columns->count + offset,
              (u8v)multiply_add(rows[row].step * (f32v)load(columns->steps + offset), dots,
                                (f32v)load(columns->biases + offset)));
    }
}

INLINE void multiply_byte_panel(const vidx_byte_columns *columns, size_t first, size_t vectors,
                                const vidx_byte_row *rows, size_t row_count, float *out) {
    for (size_t j = first; j < first + VIDX_BYTE_PANEL; j += vectors * LANES32)
        multiply_byte_block(columns, j, vectors, rows, row_count, out);
}

static void compute_byte_products(const vidx_byte_columns *columns, const vidx_byte_row *rows,
                                  size_t row_count, float *out) {
    constexpr int FOUR_ROW_VECTORS = VECTOR_BYTES == 64 ? 4 : 2;
    constexpr int ONE_ROW_VECTORS = VECTOR_BYTES == 64 ? 4 : 8;
    for (size_t first = 0; first < columns->count; first += VIDX_BYTE_PANEL) {
        size_t i = 0;
        for (; i + 4 <= row_count; i += 4)
            multiply_byte_panel(columns, first, FOUR_ROW_VECTORS, rows + i, 4,
                                out + i * columns->count);
        for (; i + 2 <= row_count; i += 2)
            multiply_byte_panel(columns, first, 4, rows + i, 2, out + i * columns->count);
        if (i < row_count)
            multiply_byte_panel(columns, first, ONE_ROW_VECTORS, rows + i, 1,
                                out + i * columns->count);
    }
}

static size_t find_indices_in_range(const float *values, size_t count, float low, float high,
                                    uint32_t *indices) {
    size_t result_count = 0;
    for (uint32_t i = 0; i < count; i += LANES32) {
        f32v block = (f32v)load(values + i);
        uint32_t mask = mask_le_f32(block, broadcast(high)) & ~mask_le_f32(block, broadcast(low));
        compress_store(indices + result_count, (u8v)(get_lane_indices() + i), mask);
        result_count += (size_t)__builtin_popcount(mask);
    }
    return result_count;
}

/* Returns the maximum of values[i] * sign that is at most `limit`. */
INLINE float find_max_up_to(const float *values, size_t count, float sign, float limit) {
    f32v maxima = broadcast(-INFINITY);
    for (size_t i = 0; i < count; i += LANES32) {
        f32v block = (f32v)load(values + i) * sign;
        i32v within_mask = block <= limit;
        maxima =
            max_f32(maxima, (f32v)((within_mask & (i32v)block) | (~within_mask & (i32v)maxima)));
    }
    return reduce_max_f32(maxima);
}

/* Binary search over the values' ordered bit patterns, with a vectorized count at each step. */
static float find_kth_smallest(float *values, size_t count, size_t k) {
    store(values + count, (u8v)broadcast(NAN));
    uint64_t low = vidx_float_key(-find_max_up_to(values, count, -1, INFINITY), 0) >> 32;
    if (k == 1)
        return vidx_key_value(low << 32) + 0.0f;
    uint64_t high = vidx_float_key(find_max_up_to(values, count, 1, INFINITY), 0) >> 32;
    for (size_t within_count = count; low < high && within_count != k;) {
        uint64_t middle = (low + high) / 2;
        f32v limit = broadcast(vidx_key_value(middle << 32));
        within_count = 0;
        for (size_t i = 0; i < count; i += LANES32)
            within_count += (size_t)__builtin_popcount(mask_le_f32((f32v)load(values + i), limit));
        uint64_t too_low_mask = -(uint64_t)(within_count < k);
        low += (middle + 1 - low) & too_low_mask;
        high -= (high - middle) & ~too_low_mask;
    }
    return find_max_up_to(values, count, 1, vidx_key_value(high << 32)) + 0.0f;
}

static size_t filter_values(const float *values, const uint32_t *tags, size_t count, float limit,
                            float *out_values, uint32_t *out_tags) {
    size_t result_count = 0;
    for (size_t i = 0; i < count; i += LANES32) {
        f32v block = (f32v)load(values + i);
        uint32_t mask =
            mask_le_f32(block, broadcast(limit)) & ~(UINT32_MAX << vidx_min(count - i, LANES32));
        compress_store(out_values + result_count, (u8v)block, mask);
        if (tags)
            compress_store(out_tags + result_count, load(tags + i), mask);
        result_count += (size_t)__builtin_popcount(mask);
    }
    return result_count;
}

static void count_below(const int32_t *values, size_t count, uint32_t *ranks) {
    constexpr int VECTORS = VIDX_RANKED_TOGETHER / LANES32;
    for (size_t first = 0; first < count; first += VIDX_RANKED_TOGETHER) {
        i32v smaller_counts[VECTORS] = {};
        for (size_t j = 0; j < count; j++) {
            UNROLLED
            for (size_t v = 0; v < VECTORS; v++)
                smaller_counts[v] -= values[j] < (i32v)load(values + first + v * LANES32);
        }
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++)
            store(ranks + first + v * LANES32, (u8v)smaller_counts[v]);
    }
}

INLINE void multiply_block(const float *a, size_t rows, size_t vectors, size_t row_stride,
                           size_t column_stride, size_t depth, const float *panel, float *out,
                           size_t out_stride) {
    f32v sums[PRODUCT_ROWS][VIDX_PANEL_COLUMNS / LANES32] = {};
    for (size_t k = 0; k < depth; k++, a += column_stride, panel += VIDX_PANEL_COLUMNS) {
        UNROLLED
        for (size_t i = 0; i < rows; i++) {
            UNROLLED
            for (size_t v = 0; v < vectors; v++)
                sums[i][v] = multiply_add(broadcast(a[i * row_stride]),
                                          (f32v)load(panel + v * LANES32), sums[i][v]);
        }
    }
    UNROLLED
    for (size_t i = 0; i < rows; i++) {
        UNROLLED
        for (size_t v = 0; v < vectors; v++)
            store(out + i * out_stride + v * LANES32, (u8v)sums[i][v]);
    }
}

static void multiply_panel(const float *a, size_t rows, size_t row_stride, size_t column_stride,
                           size_t depth, const float *panel, float *out, size_t out_stride) {
    size_t i = 0;
    for (; i + PRODUCT_ROWS <= rows; i += PRODUCT_ROWS)
        for (size_t j = 0; j < VIDX_PANEL_COLUMNS; j += 2 * LANES32)
            multiply_block(a + i * row_stride, PRODUCT_ROWS, 2, row_stride, column_stride, depth,
                           panel + j, out + i * out_stride + j, out_stride);
    for (; i < rows; i++)
        multiply_block(a + i * row_stride, 1, VIDX_PANEL_COLUMNS / LANES32, row_stride,
                       column_stride, depth, panel, out + i * out_stride, out_stride);
}

#include "table.h"
