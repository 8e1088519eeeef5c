/* Chooses the principal components to keep, and their bit allocation. These affect only speed,
 * since calibration compensates for the quantization error. */
#include "v2.h"

#include <vidx/pca.h>

constexpr int MAX_PROJECTED_DIMENSION = 512;
constexpr int MAX_CENTROID_DIMENSION = 256;
constexpr int SUBVECTOR_GROUP = 8;
constexpr int MAX_SUBVECTOR_WIDTH = 4;
constexpr int CENTROID_DIMENSION_STEP = 16;

/* The fraction of the variance that the centroid dimensions cover, and the fraction of the weighted
 * variance that PQ codes may lose. Speed changes little near these values. */
constexpr double CENTROID_VARIANCE_FRACTION = 0.93;
constexpr double MAX_RELATIVE_ERROR = 0.1;

/* The fraction of a dimension's variance that a 4-bit code loses, by subvector width. */
static const double distortion_by_width[MAX_SUBVECTOR_WIDTH + 1] = {1, 0.0095, 0.11, 0.23, 0.34};

/* Every query reads all the centroids, so there are fewer in high dimensions. */
uint64_t ivf2_choose_list_count(uint64_t rows, uint32_t dimension) {
    return (uint64_t)((dimension > 192 ? 2 : 3) * sqrt((double)rows));
}

vidx_status ivf2_train_projection(const vidx_context *context, const vidx_centred *sample,
                                  ivf_model *model) {
    size_t dimension = model->dimension, count = vidx_min(dimension, MAX_PROJECTED_DIMENSION);
    vidx_pca pca;
    float *direction;
    VIDX_TRY(vidx_find_pca(context, sample->points, sample->count, dimension, count, &pca));
    /* Centroids differ little in the weak components, and every query reads them all. */
    uint32_t centroid_dimension = 0;
    for (double variance_fraction = 0;
         centroid_dimension < count && (variance_fraction < CENTROID_VARIANCE_FRACTION ||
                                        centroid_dimension % CENTROID_DIMENSION_STEP ||
                                        centroid_dimension < 2 * CENTROID_DIMENSION_STEP);)
        variance_fraction += pca.shares[centroid_dimension++];
    model->shape.projected_dimension = (uint32_t)count;
    model->shape.centroid_dimension =
        (uint32_t)vidx_min(centroid_dimension, MAX_CENTROID_DIMENSION);
    ivf_derive_sizes(context, model);
    VIDX_TRY(ivf_allocate_columns(context, &model->projection, 0));
    VIDX_ALLOCATE(context, direction, dimension);
    for (size_t i = 0; i < count; i++) {
        const float *panel = pca.panels + i / VIDX_PANEL_COLUMNS * VIDX_PANEL_COLUMNS * dimension;
        for (size_t j = 0; j < dimension; j++)
            direction[j] = panel[j * VIDX_PANEL_COLUMNS + i % VIDX_PANEL_COLUMNS];
        ivf_set_column(vidx_kernels_at(context->simd), &model->projection, i, direction, dimension,
                       1);
    }
    return VIDX_OK;
}

/* Dynamic programming over subvector widths. A dimension's weight is its squared variance, because
 * its error scales with the variance of the item's residual and with that of the query's.
 * min_errors[n][j] is the minimum error of encoding the dimensions from j on in n subvectors. */
typedef struct bit_allocation {
    size_t projected_dimension;
    double weights[MAX_PROJECTED_DIMENSION + 1]; /* suffix sums */
    double (*min_errors)[MAX_PROJECTED_DIMENSION + 1];
} bit_allocation;

static double compute_error(const bit_allocation *self, size_t subvector_count, size_t start,
                            size_t width) {
    size_t end = vidx_min(start + width, self->projected_dimension);
    return (self->weights[start] - self->weights[end]) * distortion_by_width[end - start] +
           self->min_errors[subvector_count - 1][end];
}

static size_t find_best_width(const bit_allocation *self, size_t subvector_count, size_t start) {
    size_t best = 1;
    for (size_t width = 2; width <= MAX_SUBVECTOR_WIDTH; width++)
        best = compute_error(self, subvector_count, start, width) <
                       compute_error(self, subvector_count, start, best)
                   ? width
                   : best;
    return vidx_min(best, self->projected_dimension - start);
}

static void compute_weights(bit_allocation *self, const vidx_kernels *kernels,
                            const float *residuals, size_t block_count) {
    self->weights[self->projected_dimension] = 0;
    for (size_t j = self->projected_dimension; j--;) {
        double variance = 0;
        for (size_t block = 0; block < block_count; block++) {
            const float *values = residuals + (block * self->projected_dimension + j) * BLOCK_ROWS;
            variance += kernels->dot(values, values, BLOCK_ROWS);
        }
        self->weights[j] = self->weights[j + 1] + variance * variance;
    }
}

vidx_status ivf2_allocate_subvectors(const vidx_context *context, const float *residuals,
                                     size_t block_count, ivf_model *model) {
    const vidx_value *setting = &context->values[CODE_BYTES];
    bit_allocation self = {.projected_dimension = model->shape.projected_dimension};
    VIDX_ALLOCATE(context, self.min_errors, MAX_SUBVECTORS + 1);
    compute_weights(&self, vidx_kernels_at(context->simd), residuals, block_count);
    memcpy(self.min_errors[0], self.weights, sizeof self.weights);
    /* The automatic limit keeps the segment under half the size of the raw vectors. */
    size_t max_count =
        setting->automatic
            ? vidx_min(MAX_SUBVECTORS,
                       vidx_max(SUBVECTOR_GROUP,
                                model->dimension * 3 / 4 / SUBVECTOR_GROUP * SUBVECTOR_GROUP))
            : vidx_round_up(2 * setting->integer, SUBVECTOR_GROUP);
    size_t subvector_count = 0;
    do {
        subvector_count++;
        for (size_t j = 0; j <= self.projected_dimension; j++)
            self.min_errors[subvector_count][j] = compute_error(
                &self, subvector_count, j, find_best_width(&self, subvector_count, j));
    } while (subvector_count < max_count &&
             (subvector_count % SUBVECTOR_GROUP || !setting->automatic ||
              self.min_errors[subvector_count][0] > MAX_RELATIVE_ERROR * self.weights[0]));
    uint32_t *subvector_widths, total_width = 0;
    VIDX_ALLOCATE(context, subvector_widths, subvector_count);
    for (size_t subvector = 0; subvector < subvector_count;
         total_width += subvector_widths[subvector++])
        subvector_widths[subvector] =
            (uint32_t)find_best_width(&self, subvector_count - subvector, total_width);
    model->subvector_widths = subvector_widths;
    model->shape.subvector_count = (uint32_t)subvector_count;
    model->shape.projected_dimension =
        (uint32_t)vidx_max(total_width, model->shape.centroid_dimension);
    return VIDX_OK;
}
