/* Interpolates a calibration at any k and recall. */
#include "v2.h"

static ivf2_margins interpolate_linearly(ivf2_margins a, ivf2_margins b, float fraction) {
    return (ivf2_margins){a.list_margin + (b.list_margin - a.list_margin) * fraction,
                          a.code_margin + (b.code_margin - a.code_margin) * fraction,
                          a.max_calibrated_distance +
                              (b.max_calibrated_distance - a.max_calibrated_distance) * fraction,
                          a.outlier_margin + (b.outlier_margin - a.outlier_margin) * fraction,
                          a.max_centroid_gap +
                              (b.max_centroid_gap - a.max_centroid_gap) * fraction};
}

/* Interpolates linearly between levels, and extrapolates past the last one. */
static ivf2_margins interpolate_levels(const ivf2_margins *levels, double miss_rate) {
    float level = fmaxf(-2 * approximate_log2((float)miss_rate), 0);
    size_t lower_index = vidx_min((size_t)level, MISS_LEVEL_COUNT - 2);
    return interpolate_linearly(levels[lower_index], levels[lower_index + 1],
                                level - (float)lower_index);
}

ivf2_margins ivf2_interpolate_margins(const ivf2_calibration *calibration, float k, double recall) {
    float log10_k = fminf(approximate_log2(k) / approximate_log2(10), CALIBRATED_K_COUNT - 1);
    size_t lower_index = log10_k > 1;
    ivf2_margins lower_margins = interpolate_levels(calibration->margins[lower_index], 1 - recall);
    ivf2_margins margins = interpolate_linearly(
        lower_margins, interpolate_levels(calibration->margins[lower_index + 1], 1 - recall),
        log10_k - (float)lower_index);
    /* Below k = 1, the extrapolation is used only where it widens the margins. */
    return log10_k >= 0 ? margins : ivf2_widen_margins(margins, lower_margins);
}

float ivf2_extrapolate_max_distance(const ivf2_calibration *calibration, float k) {
    float log10_k = approximate_log2(k) / approximate_log2(10);
    size_t lower_index = log10_k > 1;
    return interpolate_linearly(*calibration->margins[lower_index],
                                *calibration->margins[lower_index + 1],
                                log10_k - (float)lower_index)
        .max_calibrated_distance;
}
