/* Transforms and projects items and queries, with a bound on every error. */
#include "v2.h"

#include <vidx/centre.h>
#include <vidx/pca.h>

double hn2_transform_vector(const vidx_context *context, const hn2_transform *transform,
                            const float *vector, float *transformed) {
    double squared_norm =
        vidx_point_of(context, transform->center, transform->scale, vector, transformed);
    if (squared_norm <= square(MAX_NORM))
        return squared_norm;
    memset(transformed, 0, transform->dimension * sizeof *transformed);
    return INFINITY;
}

void hn2_project(const vidx_kernels *kernels, const hn2_transform *transform,
                 const float *transformed_rows, size_t count, size_t width, float *projections) {
    size_t dimension = transform->dimension;
    if (transform->panels) {
        vidx_project(kernels, transform->panels, dimension, width, transformed_rows, count,
                     projections, transform->projection_stride);
        return;
    }
    for (size_t i = 0; i < count; i++, projections += transform->projection_stride) {
        memcpy(projections, transformed_rows + i * dimension, dimension * sizeof *projections);
        memset(projections + dimension, 0,
               (transform->projection_stride - dimension) * sizeof *projections);
    }
}

/* Storing a transformed vector as float32 moves it by at most 2^-24 of its norm, or by underflow.
 * The rest of this margin covers float64 rounding, here and in the reference score, and bounds that
 * are stored as float32. */
double hn2_get_rounding_error(double squared_norm) {
    return 0x1p-20 * sqrt(squared_norm) + 0x1p-40;
}

hn2_quantized_projection hn2_measure_projection(const vidx_kernels *kernels,
                                                const hn2_transform *transform,
                                                const float *projection, double squared_norm,
                                                const vidx_quantised *levels) {
    /* The stored directions are within orthogonality_error of some orthonormal directions, which
     * define the exact projection. Each projected value is a chain of `dimension` roundings, so its
     * error is at most dimension * 2^-24 of the vector's norm. In total, the projection's error is
     * at most relative_error of that norm. */
    double relative_error =
        transform->panels
            ? 1.01 * (transform->orthogonality_error +
                      transform->dimension * 0x1p-24 * sqrt(transform->projection_dims))
            : 0;
    double residual_norm = 0, residual_error = 0;
    if (!transform->is_full_dimension) {
        /* The squared residual norm is a difference of squares, with an error of at most
         * squared_norm_error. For roots a and b, |a - b| = |a^2 - b^2| / (a + b), and also |a - b|
         * <= sqrt|a^2 - b^2|. */
        double squared_norm_error = relative_error * (2 + relative_error) * squared_norm;
        residual_norm = sqrt(clamp_min(
            squared_norm - kernels->dot(projection, projection, transform->projection_dims), 0));
        residual_error = square(residual_norm) > squared_norm_error
                             ? squared_norm_error / residual_norm
                             : sqrt(squared_norm_error);
    }
    hn2_quantized_projection result = {.squared_norm = square(residual_norm)};
    double squared_error = 0;
    for (uint32_t level = transform->level_count; level--;) {
        result.residual_norms[level] = sqrt(result.squared_norm);
        result.squared_norm += square(levels[level].step) * levels[level].squares;
        squared_error += square(levels[level].error);
    }
    result.error = sqrt(square(sqrt(squared_error) + relative_error * sqrt(squared_norm)) +
                        square(residual_error)) +
                   hn2_get_rounding_error(squared_norm);
    return result;
}

float hn2_compute_bias(vidx_metric metric, double decoded_squared_norm, float error) {
    if (isinf(error))
        return 0;
    if (metric == VIDX_IP)
        return (float)(sqrt(decoded_squared_norm) * (1 + PRUNING_TOLERANCE));
    return (float)(decoded_squared_norm * (1 - PRUNING_TOLERANCE) -
                   square(error) * (1 + PRUNING_TOLERANCE));
}
