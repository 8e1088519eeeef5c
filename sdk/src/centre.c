#include <math.h>
#include <vidx/centre.h>
#include <vidx/topk.h>

constexpr int MEDIAN_ROWS = 63;
constexpr int MAX_SAMPLE_ROWS = 8192;
constexpr int MAX_SAMPLE_FLOATS = 1 << 24;

/* A row farther from the center than this multiple of the median distance is an outlier. Outliers
 * would distort the mean and the PCA directions. */
constexpr double OUTLIER_FACTOR = 16;

static double get_normalization_factor(const vidx_context *context, const float *vector) {
    if (context->schema->metric != VIDX_COSINE)
        return 1;
    return 1 /
           sqrt(vidx_kernels_at(context->simd)->dot(vector, vector, context->schema->dimension));
}

static float find_median(uint64_t *keys, size_t count) {
    vidx_select_least(keys, count, count / 2 + 1);
    return vidx_key_value(keys[count / 2]);
}

typedef struct vector_sample {
    float *rows; /* normalized under cosine */
    size_t count;
} vector_sample;

static vidx_status draw_sample(const vidx_context *context, const vidx_items *items,
                               vector_sample *sample) {
    size_t dimension = context->schema->dimension;
    sample->count =
        vidx_min(items->count, vidx_min(MAX_SAMPLE_ROWS, MAX_SAMPLE_FLOATS / dimension));
    VIDX_ALLOCATE(context, sample->rows, sample->count * dimension);
    for (size_t i = 0; i < sample->count; i++) {
        const float *vector = vidx_vectors(
            context, items, (uint32_t)vidx_sample_position(items->count, sample->count, i), 1);
        double factor = get_normalization_factor(context, vector);
        for (size_t j = 0; j < dimension; j++)
            sample->rows[i * dimension + j] = (float)(vector[j] * factor);
    }
    return VIDX_OK;
}

/* Removes the outliers from `sample`, and writes the mean of the other rows to `center`. Distances
 * are from the coordinate-wise median of up to MEDIAN_ROWS rows. */
static vidx_status estimate_center(const vidx_context *context, vector_sample *sample,
                                   float *center, double *median_distance) {
    const vidx_kernels *kernels = vidx_kernels_at(context->simd);
    size_t dimension = context->schema->dimension,
           median_rows = vidx_min(MEDIAN_ROWS, sample->count);
    uint64_t *keys;
    double *distances, *sums;
    VIDX_ALLOCATE(context, keys, sample->count);
    VIDX_ALLOCATE(context, distances, sample->count);
    VIDX_ALLOCATE(context, sums, dimension);
    for (size_t j = 0; j < dimension; j++) {
        for (size_t i = 0; i < median_rows; i++)
            keys[i] = vidx_float_key(sample->rows[i * sample->count / median_rows * dimension + j],
                                     (uint32_t)i);
        center[j] = find_median(keys, median_rows);
        sums[j] = 0;
    }
    /* Ignore zero distances, which would be the median if most rows are identical. */
    size_t nonzero_count = 0, inlier_count = 0;
    for (size_t i = 0; i < sample->count; i++) {
        distances[i] =
            sqrt(kernels->squared_distance(sample->rows + i * dimension, center, dimension));
        if (distances[i] > 0)
            keys[nonzero_count++] = vidx_float_key((float)fmin(distances[i], 0x1p127), (uint32_t)i);
    }
    *median_distance = nonzero_count ? fmax(find_median(keys, nonzero_count), 0x1p-149) : 1;
    for (size_t i = 0; i < sample->count; i++) {
        if (distances[i] > OUTLIER_FACTOR * *median_distance)
            continue;
        const float *row = memmove(sample->rows + inlier_count++ * dimension,
                                   sample->rows + i * dimension, dimension * sizeof *row);
        for (size_t j = 0; j < dimension; j++)
            sums[j] += row[j];
    }
    sample->count = inlier_count;
    for (size_t j = 0; inlier_count && j < dimension; j++)
        center[j] = (float)(sums[j] / (double)inlier_count);
    return VIDX_OK;
}

vidx_status vidx_find_centre(const vidx_context *context, const vidx_items *items,
                             double typical_norm, vidx_centred *result) {
    size_t dimension = context->schema->dimension;
    vector_sample sample;
    float *center, *row;
    double median_distance;
    int exponent;
    VIDX_ALLOCATE(context, center, dimension);
    VIDX_ALLOCATE(context, row, dimension);
    VIDX_TRY(draw_sample(context, items, &sample));
    VIDX_TRY(estimate_center(context, &sample, center, &median_distance));
    frexp(median_distance, &exponent);
    *result = (vidx_centred){center, ldexp(typical_norm, -exponent), sample.rows, sample.count};
    for (float *point = sample.rows; point < sample.rows + sample.count * dimension;
         point += dimension) {
        memcpy(row, point, dimension * sizeof *row);
        vidx_kernels_at(context->simd)->recentre(row, dimension, 1, center, result->scale, point);
    }
    return VIDX_OK;
}

double vidx_point_of(const vidx_context *context, const float *center, double scale,
                     const float *vector, float *point) {
    const vidx_kernels *kernels = vidx_kernels_at(context->simd);
    size_t dimension = context->schema->dimension;
    kernels->recentre(vector, dimension, get_normalization_factor(context, vector), center, scale,
                      point);
    return kernels->dot(point, point, dimension);
}
