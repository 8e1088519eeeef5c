/* SIMD kernels, and the reference score. Every SIMD level gives the same bits as the scalar level.
 *
 * The functions keep no state, allocate nothing and cannot fail, so they are thread-safe. The
 * caller owns every array. Counts and strides are in elements. */
#ifndef VIDX_KERNELS_H
#define VIDX_KERNELS_H

#include <vidx/codes.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VIDX_CODE_ZERO 128     /* the zero point: a stored code is a signed value plus this */
#define VIDX_CODE_ALIGNMENT 64 /* the width of code_dots is a multiple of this */
#define VIDX_PANEL_COLUMNS 32  /* columns in a panel of multiply_panel */

/* The result of scalar quantization. A value decodes to step * code. */
typedef struct vidx_quantised {
    float step;
    float error; /* bounds the Euclidean distance between the values and their decoded form */
    int32_t sum, squares; /* of the signed codes, and of their squares */
} vidx_quantised;

/* Returns the term that removes VIDX_CODE_ZERO from an inner product of stored codes with signed
 * codes that add up to `sum`. */
static inline int32_t vidx_code_offset(int32_t sum) {
    /* Unsigned, since a malicious model can overflow it. */
    return (int32_t)(-(uint32_t)sum * VIDX_CODE_ZERO);
}

#define VIDX_RANKED_TOGETHER 32 /* the arrays of count_below are padded to a multiple of this */

/* The function table of one SIMD level. */
typedef struct vidx_kernels {
    /* The maximum magnitude of a query code in code_dots: 127, or 63 under AVX2, whose byte
     * products saturate above that. */
    int query_code_limit;

    /* The *reference sums*, in float64 and in a fixed order: term i is added to partial sum i % 16,
     * then the upper half of the partial sums is added to the lower half until one remains. */
    double (*dot)(const float *a, const float *b, size_t dimension);
    double (*squared_distance)(const float *a, const float *b, size_t dimension);
    /* Returns dot(a, b), and sets *squared_norm to dot(b, b). */
    double (*dot_and_square)(const float *a, const float *b, size_t dimension,
                             double *squared_norm);
    /* sums[i] = the squared distance (under VIDX_L2) or inner product of `a` and vectors[i], for i
     * < count. Under VIDX_COSINE, also squared_norms[i] = dot(vectors[i], vectors[i]). Prefetches
     * the vectors. */
    void (*reference_sums)(vidx_metric metric, const float *a, const float *const *vectors,
                           size_t count, size_t dimension, double *sums, double *squared_norms);

    /* Rounds `count` values, of magnitude below 2^60, to codes from -code_limit to code_limit, and
     * stores each code plus zero_point. The step is max_magnitude / code_limit, and at least
     * 2^-100. max_magnitude must be at least every magnitude, or 0 to compute it. */
    vidx_quantised (*quantise)(const float *values, size_t count, float max_magnitude,
                               int code_limit, int zero_point, uint8_t *codes);

    /* sums[i] = the sum over j < width of codes[rows[i] * stride + j] * query[j], for i < count.
     * `width` is a multiple of VIDX_CODE_ALIGNMENT, at most 65,536. Prefetches the rows unless
     * is_cached. */
    void (*code_dots)(const uint8_t *codes, size_t stride, const uint32_t *rows, size_t count,
                      const int8_t *query, size_t width, bool is_cached, int32_t *sums);

    /* out[i * out_stride + j] = the sum over k < depth of a[i * row_stride + k * column_stride] *
     * panel[k][j], for i < rows and j < VIDX_PANEL_COLUMNS. Each sum is one chain of fused
     * multiply-adds, in the order of k. */
    void (*multiply_panel)(const float *a, size_t rows, size_t row_stride, size_t column_stride,
                           size_t depth, const float *panel, float *out, size_t out_stride);

    /* out[i] = (values[i] * factor - origin[i]) * scale, computed in float64. `out` must not
     * overlap the inputs. */
    void (*recentre)(const float *values, size_t count, double factor, const float *origin,
                     double scale, float *out);
    /* Returns the maximum magnitude of values[i * stride + j], for i < rows and j < width, or a NaN
     * if there is one. */
    float (*largest)(const float *values, size_t rows, size_t width, size_t stride);
    /* sums[i] += weight * values[i]. The arrays must not overlap. */
    void (*add_scaled)(float *sums, const float *values, size_t count, float weight);

    /* out[i * columns->count + j] = columns->biases[j] + the inner product of decoded row i and
     * decoded column j. */
    void (*byte_products)(const vidx_byte_columns *columns, const vidx_byte_row *rows,
                          size_t row_count, float *out);
    /* Lists each index i with low < values[i] <= high, and returns their count. `count` is a
     * multiple of VIDX_BYTE_PANEL. `indices` needs VIDX_SPARE_LANES elements of padding. */
    size_t (*places_between)(const float *values, size_t count, float low, float high,
                             uint32_t *indices);

    /* Returns the k-th smallest value, for k from 1 to `count`. May reorder `values`, and overwrite
     * VIDX_SPARE_LANES elements after them. */
    float (*kth_least)(float *values, size_t count, size_t k);
    /* Copies the values that are at most `limit`, in order, with their tags unless `tags` is NULL.
     * Returns their count. Every array needs VIDX_SPARE_LANES elements of padding. An output may
     * overlap its input if it starts at or before it. */
    size_t (*keep_within)(const float *values, const uint32_t *tags, size_t count, float limit,
                          float *out_values, uint32_t *out_tags);
    /* ranks[i] = the number of values that are less than values[i]. Both arrays are padded to a
     * multiple of VIDX_RANKED_TOGETHER. Takes O(count^2) time. */
    void (*count_below)(const int32_t *values, size_t count, uint32_t *ranks);
} vidx_kernels;

/* Returns the static table of `level`, or the scalar table if this build lacks that level. The CPU
 * must support the level, so pass context->simd. */
const vidx_kernels *vidx_kernels_at(vidx_simd level);

/* Returns whether both this build and this CPU support `level`. */
bool vidx_simd_supported(vidx_simd level);

/* A query, prepared for the *reference score*: the float64 score, from the reference sums, that
 * defines exact search. */
typedef struct vidx_scorer {
    const vidx_kernels *kernels;
    const float *query;
    double squared_norm; /* of the query; under cosine only */
    uint32_t dimension;
    vidx_metric metric;
} vidx_scorer;

/* Returns a scorer for the context's metric. It refers to `query`, which has schema->dimension
 * values and must outlive it. */
vidx_scorer vidx_scorer_for(const vidx_context *context, const float *query);

/* Returns the reference score of `item`, which has scorer->dimension values. */
double vidx_score(const vidx_scorer *scorer, const float *item);

#define VIDX_SCORES_AT_ONCE 128

/* scores[i] = vidx_score(scorer, items[i]), for up to VIDX_SCORES_AT_ONCE items. Prefetching makes
 * it much faster for items that are not in the CPU cache. */
void vidx_score_many(const vidx_scorer *scorer, const float *const *items, size_t count,
                     double *scores);

#ifdef __cplusplus
}
#endif

#endif
