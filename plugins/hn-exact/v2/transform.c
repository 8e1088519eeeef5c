/* Fits a segment's center, scale and projection to a sample. They affect speed, never results. */
#include "v2.h"

#include <vidx/centre.h>
#include <vidx/pca.h>

constexpr int MIN_PROJECTION_DIMS = 32;
constexpr int MAX_FIRST_LEVEL_WIDTH = 64;
constexpr int MIN_PCA_ROWS = 4096;
constexpr int MAX_PCA_DIMENSION = 4096;
constexpr int MAX_FULL_ROTATION_DIMENSION = 96;

/* A projection grows until the residual has at most this fraction of the variance. */
constexpr double TARGET_RESIDUAL_VARIANCE = 0.08;

static const uint32_t level_ends[MAX_LEVELS] = {16, 32, 64, 128, 192, MAX_PROJECTION_DIMS};

void hn2_complete_transform(hn2_transform *transform) {
    uint32_t padded_dims = (uint32_t)vidx_round_up(transform->projection_dims, 4);
    transform->is_full_dimension = transform->projection_dims == transform->dimension;
    transform->projection_stride =
        (uint32_t)vidx_round_up(transform->projection_dims, VIDX_PANEL_COLUMNS);
    transform->code_stride =
        transform->is_full_dimension ? 0 : (uint32_t)vidx_round_up(transform->dimension, 16);
    transform->level_count = 0;
    for (uint32_t start = 0, level = 0; start < padded_dims; level++) {
        if (level_ends[level] < transform->first_level_width)
            continue;
        uint32_t end = transform->first_level_width
                           ? (uint32_t)vidx_min(level_ends[level], padded_dims)
                           : padded_dims;
        transform->widths[transform->level_count++] = end - start;
        start = end;
    }
}

/* Returns the largest projection that keeps the segment file below half the size of the stored
 * vectors. */
static uint32_t get_max_projection_dims(uint32_t dimension) {
    if (dimension <= MAX_FULL_ROTATION_DIMENSION)
        return dimension;
    uint32_t projection_dims = MIN_PROJECTION_DIMS;
    size_t fixed_bytes =
        vidx_round_up(dimension, 16) + sizeof(hn2_row_metadata) + 3 * sizeof(uint32_t);
    for (size_t level = 1; level < MAX_LEVELS; level++)
        if ((double)(fixed_bytes + level_ends[level] + (level + 1) * sizeof(uint32_t)) <=
            0.47 * dimension * sizeof(float))
            projection_dims = level_ends[level];
    return projection_dims;
}

static vidx_status fit_projection(const vidx_context *context, const vidx_centred *centering,
                                  hn2_transform *transform) {
    size_t dimension = transform->dimension;
    vidx_pca pca;
    uint32_t max_dims = get_max_projection_dims(transform->dimension), projection_dims = 0;
    VIDX_TRY(
        vidx_find_pca(context, centering->points, centering->count, dimension, max_dims, &pca));
    /* The first level prunes well only if it captures half the variance. */
    double residual_variance = 1;
    uint32_t first_level_width = 0;
    for (size_t level = 0; projection_dims < max_dims &&
                           (residual_variance > TARGET_RESIDUAL_VARIANCE || max_dims == dimension ||
                            projection_dims < MIN_PROJECTION_DIMS);
         level++) {
        if (residual_variance > 0.5 && level_ends[level] <= MAX_FIRST_LEVEL_WIDTH)
            first_level_width = level_ends[level];
        for (; projection_dims < vidx_min(level_ends[level], max_dims); projection_dims++)
            residual_variance -= pca.shares[projection_dims];
    }
    /* If the variance is uniform, a bound from a subset of the dimensions prunes nothing. */
    bool is_concentrated =
        max_dims == dimension ||
        residual_variance <= fmin(0.3, 0.5 * (1 - (double)projection_dims / (double)dimension));
    if (is_concentrated && pca.defect < 1e-4) {
        transform->projection_dims = projection_dims;
        transform->first_level_width = first_level_width;
        transform->panels = pca.panels;
        transform->orthogonality_error = pca.defect;
    }
    return VIDX_OK;
}

vidx_status hn2_fit_transform(const vidx_context *context, const vidx_items *items,
                              hn2_transform *transform) {
    uint32_t dimension = context->schema->dimension;
    vidx_centred centering;
    VIDX_TRY(vidx_find_centre(context, items, TYPICAL_NORM, &centering));
    *transform = (hn2_transform){.dimension = dimension,
                                 .projection_dims = dimension,
                                 .center = centering.centre,
                                 .scale = centering.scale};
    if (items->count >= MIN_PCA_ROWS && dimension > MIN_PROJECTION_DIMS &&
        dimension <= MAX_PCA_DIMENSION)
        VIDX_TRY(fit_projection(context, &centering, transform));
    hn2_complete_transform(transform);
    return VIDX_OK;
}
