/* Decides when to retrain, and validates the dimension and the settings. */
#include "ivf.h"

#include <vidx/defaults.h>

static bool has_drifted(const vidx_context *context, const vidx_statistics *statistics) {
    double total_drift = 0;
    for (uint32_t i = 0; i < statistics->segment_count; i++)
        total_drift += statistics->live[i] * ivf_compute_drift(context, statistics->misfits[i]);
    return total_drift > (is_version_2(context) ? 0.05 : 0.02) * (double)statistics->live_items;
}

static bool has_only_small_segments(const ivf_model *model, const vidx_statistics *statistics) {
    uint32_t small_count = 0;
    for (uint32_t i = 0; model && i < statistics->segment_count; i++)
        small_count += statistics->rows[i] < model->small_segment_rows;
    return small_count > 1 && small_count == statistics->segment_count;
}

/* Each retraining follows a change to a fixed fraction of the items, which bounds its amortized
 * cost per item. */
vidx_action ivf_plan_maintenance(const vidx_context *context, const vidx_statistics *statistics,
                                 bool *selected_segments) {
    uint64_t live = statistics->live_items, trained = statistics->trained_items;
    uint64_t added = statistics->fresh_items, removed = vidx_max(trained + added, live) - live;
    bool needs_training =
        trained ? live > 3 * trained || live < trained / 4 ||
                      (added + removed >= live / 10 && has_drifted(context, statistics))
                : live >= ivf_get_min_training_rows(context);
    if (needs_training)
        return VIDX_RETRAIN;
    if (!has_only_small_segments(ivf_get_model(context), statistics))
        return vidx_plan_tiers(context, statistics, selected_segments);
    /* No segment has a calibration to share. */
    memset(selected_segments, true, statistics->segment_count);
    return VIDX_MERGE;
}

vidx_status ivf_validate_items(const vidx_context *context, const vidx_items *, uint32_t *row) {
    const vidx_value *code_bytes = &context->values[CODE_BYTES];
    uint32_t dimension = context->schema->dimension;
    *row = 0;
    if (dimension > MAX_DIMENSION)
        return VIDX_FAIL(context, VIDX_LIMIT,
                         "vector dimension is %u, but ivfpq supports up to %d dimensions",
                         dimension, MAX_DIMENSION);
    if (!code_bytes->automatic && code_bytes->integer > dimension)
        return VIDX_FAIL(context, VIDX_BAD_CONFIG,
                         "ivfpq.m is %u, which is more than the %u dimensions of a vector",
                         (uint32_t)code_bytes->integer, dimension);
    return VIDX_OK;
}
