/* What each version provides to the shared code: its vtable and, for version 2, the additional
 * steps of training and building. v2/v2.h describes the method. */
#pragma once

#include "ivf.h"

#include <vidx/centre.h>

extern const vidx_backend ivf1_backend, ivf2_backend;

/* A smaller segment has too few rows to calibrate, and a query reads all its SQ8 codes. */
constexpr int MIN_CALIBRATED_ROWS = 256;

/* ---- v2/projection.c ---- */

uint64_t ivf2_choose_list_count(uint64_t rows, uint32_t dimension);
/* Sets model->projection, shape.projected_dimension and shape.centroid_dimension. */
vidx_status ivf2_train_projection(const vidx_context *context, const vidx_centred *sample,
                                  ivf_model *model);
/* Sets the subvectors, and reduces shape.projected_dimension to the dimensions in use. */
vidx_status ivf2_allocate_subvectors(const vidx_context *context, const float *residuals,
                                     size_t block_count, ivf_model *model);

/* ---- v2/calibrate.c ---- */

typedef struct ivf2_margins {
    float list_margin, code_margin;
    /* If the k-th distance exceeds max_calibrated_distance, the query is outside the calibrated
     * range, as when its results are in other clusters. The scan limit is then widened by
     * outlier_margin. */
    float max_calibrated_distance, outlier_margin;
    /* If the k-th distance is more than max_centroid_gap below the nearest centroid's, the results
     * are an unusually tight cluster. The margins are then added to that centroid's distance minus
     * max_centroid_gap instead. */
    float max_centroid_gap;
} ivf2_margins;

/* The margins for k = 1, 10 and 100, at each level. Those of a level together miss the fraction
 * 2^(-level / 2) of the true neighbors. */
constexpr int CALIBRATED_K_COUNT = 3;
constexpr int MAX_CALIBRATED_K = 100;
constexpr int MISS_LEVEL_COUNT = 32;

typedef struct ivf2_calibration {
    ivf2_margins margins[CALIBRATED_K_COUNT][MISS_LEVEL_COUNT];
} ivf2_calibration;

/* The build sets the first three arrays, which have an element for each row. ivf2_calibrate sets
 * the others: the `count` rows that serve as queries, and their true neighbors. */
typedef struct ivf2_calibration_set {
    uint32_t *list_of_row;
    vidx_byte_row *byte_rows;
    float *quantized_squared_norms;
    size_t count;
    uint32_t *rows;
    uint32_t (*neighbors)[MAX_CALIBRATED_K];
} ivf2_calibration_set;

vidx_status ivf2_calibrate(const vidx_context *context, const vidx_items *items,
                           ivf2_calibration_set *calibration_set, ivf_segment *index);

/* ---- v2/sq8.c ---- */

/* An SQ8 code is one byte per dimension, then a footer: the f32 step, and the f32 squared norm of
 * the quantized values minus that of their error. The step is negated if the code is lossless. */
constexpr int SQ8_FOOTER_BYTES = 8;

static inline size_t ivf2_get_sq8_stride(const ivf_model *model) {
    return SQ8_FOOTER_BYTES + model->projection.depth;
}

/* Includes padding, because kernels read past the last code. */
static inline size_t ivf2_get_sq8_section_bytes(const ivf_model *model, size_t count) {
    return count * ivf2_get_sq8_stride(model) + VIDX_CODE_ALIGNMENT;
}

int32_t ivf2_detect_byte_origin(const vidx_context *context, const vidx_items *sample);
void ivf2_encode_sq8(const ivf_block *block, size_t index, const float *vector, uint8_t *sq8_code);
