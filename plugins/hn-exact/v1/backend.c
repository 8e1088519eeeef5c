#include "v1.h"

#include <math.h>
#include <vidx/defaults.h>

/* The relative tolerance of each squared norm. It allows descriptors that were saved as float16. */
constexpr double NORM_TOLERANCE = 0x1p-9;

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [MAJOR_DIMS] = {"major_dims", VIDX_INTEGER, 0, "16", 1, 256, nullptr,
                    "K: how many leading values make up the major part"},
    [ALPHA] = {"alpha", VIDX_REAL, 0, "1/8", 1e-6, 0.999999, nullptr,
               "The squared norm of the minor part; the major part has 1 - alpha"},
    [NORMALIZE] =
        {"normalize", VIDX_BOOLEAN, 0, "false", 0, 0, nullptr,
         "Normalize items and queries, instead of rejecting those that are not normalized"},
};

hn1_layout hn1_get_layout(const vidx_context *context) {
    size_t major_dims = (size_t)context->values[MAJOR_DIMS].integer;
    size_t minor_dims = context->schema->dimension - major_dims;
    return (hn1_layout){major_dims, minor_dims, vidx_divide_up(major_dims, 2),
                        vidx_round_up(minor_dims + MINOR_TRAILER_BYTES, VIDX_CODE_ALIGNMENT)};
}

static double compute_squared_norm(const vidx_context *context, const float *values, size_t count) {
    return vidx_kernels_at(context->simd)->dot(values, values, count);
}

/* A part that is all zeros is left unchanged. */
static void scale_part(const vidx_context *context, const float *values, size_t count,
                       double target_squared_norm, float *scaled) {
    double actual_squared_norm = compute_squared_norm(context, values, count),
           factor = actual_squared_norm > 0 ? sqrt(target_squared_norm / actual_squared_norm) : 0;
    for (size_t i = 0; i < count; i++)
        scaled[i] = (float)(values[i] * factor);
}

static const float *transform_vector(const vidx_context *context, const float *vector,
                                     float *buffer) {
    if (!context->values[NORMALIZE].integer)
        return vector;
    hn1_layout layout = hn1_get_layout(context);
    double alpha = context->values[ALPHA].real;
    scale_part(context, vector, layout.major_dims, 1 - alpha, buffer);
    scale_part(context, vector + layout.major_dims, layout.minor_dims, alpha,
               buffer + layout.major_dims);
    return buffer;
}

static vidx_status validate_items(const vidx_context *context, const vidx_items *items,
                                  uint32_t *invalid_row) {
    hn1_layout layout = hn1_get_layout(context);
    if (layout.major_dims >= context->schema->dimension)
        return VIDX_FAIL(context, VIDX_BAD_CONFIG,
                         "hn-exact.major_dims is %zu, and must be less than "
                         "the dimension, %u",
                         layout.major_dims, context->schema->dimension);
    double alpha = context->values[ALPHA].real;
    for (*invalid_row = 0; *invalid_row < items->count && !context->values[NORMALIZE].integer;
         ++*invalid_row) {
        const float *vector = vidx_vectors(context, items, *invalid_row, 1);
        double major_squared_norm = compute_squared_norm(context, vector, layout.major_dims);
        double minor_squared_norm =
            compute_squared_norm(context, vector + layout.major_dims, layout.minor_dims);
        if (fabs(major_squared_norm / (1 - alpha) - 1) > NORM_TOLERANCE ||
            fabs(minor_squared_norm / alpha - 1) > NORM_TOLERANCE)
            return VIDX_FAIL(
                context, VIDX_BAD_INPUT,
                "vector is not HN-normalized: its first %zu values have squared norm %.6g and the "
                "rest %.6g, expected %.6g and %.6g. Check major_dims and alpha, or set "
                "hn-exact.normalize = true",
                layout.major_dims, major_squared_norm, minor_squared_norm, 1 - alpha, alpha);
    }
    return VIDX_OK;
}

const vidx_backend hn1_backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 1, "hn-exact", parameters,
               PARAMETER_COUNT},
    .item_type = VIDX_VECTORS,
    .metrics = {VIDX_IP},
    .segment_items = 1 << 19,
    .exact = true,
    .build = hn1_build,
    .serialize = hn1_serialize,
    .query = hn1_query,
    .verify = vidx_verify_by_rebuilding,
    .open = hn1_open,
    .admit = validate_items,
    .reference_scores = true,
    .scored_as = transform_vector,
};
