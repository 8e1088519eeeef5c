#include "v2.h"

#include <vidx/workers.h>

/* With a larger k, a radius also bounds the scan. With a smaller one it only trims the results, so
 * that it cannot lose any that the same query finds without a radius. */
constexpr int MAX_K_WITHOUT_RADIUS_BOUND = 1024;

/* An outlier that needs more passes is searched exactly. */
constexpr int MAX_PASS_COUNT = 6;

/* If an outlier has too few candidates to measure its errors, the next pass takes a fixed count. */
constexpr int MIN_SAMPLE_COUNT = 5;
constexpr int FIXED_SAMPLE_COUNT = 24;

/* Predictions are high on average, so one may exceed the allowed misses by this factor. */
constexpr float PREDICTION_TOLERANCE = 1.5f;

/* Under the inner product, results below this cost may be items whose norm was clipped for
 * encoding, which their codes cannot rank. */
constexpr float MIN_UNCLIPPED_COST = -0x1p20f;

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    const ivf_model *model;
    size_t batch_size;
    uint64_t row_count, allowed_count;
} search_context;

typedef struct workspace {
    ivf_block block;
    float *costs;
    ivf2_query_state query_state;
    ivf2_reranker reranker;
    vidx_topk best;
} workspace;

static bool is_bounded_by_radius(const search_context *self) {
    return isfinite(self->query->radius) &&
           self->query->k > vidx_min(MAX_K_WITHOUT_RADIUS_BOUND, self->allowed_count / 2);
}

/* A segment usually holds a proportional fraction of the results, but may hold them all, so this
 * uses the wider margins of both cases. Results at a radius are like those at k = 1: they lie at
 * the bound. */
static ivf2_margins compute_margins(const search_context *self, const ivf_segment *index) {
    double recall = self->context->values[TARGET_RECALL].real;
    float k = (float)self->query->k, proportional_k = (is_bounded_by_radius(self) ? 1 : k) *
                                                      (float)index->count / (float)self->row_count;
    ivf2_margins full_k_margins = ivf2_interpolate_margins(index->calibration, k, recall);
    if (proportional_k == k)
        return full_k_margins;
    ivf2_margins wider = ivf2_widen_margins(
        full_k_margins, ivf2_interpolate_margins(index->calibration, proportional_k, recall));
    wider.max_calibrated_distance = full_k_margins.max_calibrated_distance;
    return wider;
}

static void assign_margins(const search_context *self, ivf2_segment_state *segment_states,
                           const ivf2_segment_state *end) {
    ivf2_segment_state *largest = nullptr;
    for (ivf2_segment_state *segment_state = segment_states; segment_state < end; segment_state++) {
        if (!segment_state->index->calibration)
            continue;
        segment_state->margins = compute_margins(self, segment_state->index);
        largest = largest && largest->index->count >= segment_state->index->count ? largest
                                                                                  : segment_state;
    }
    for (ivf2_segment_state *segment_state = segment_states; segment_state < end; segment_state++) {
        if (segment_state->index->calibration)
            continue;
        segment_state->calibration_source =
            segment_state->index->count >= MIN_CALIBRATED_ROWS ? largest : nullptr;
        if (largest)
            segment_state->margins = largest->margins;
    }
}

static vidx_status init_workspace(void *argument, void *worker_state) {
    const search_context *self = argument;
    const vidx_context *context = self->context;
    const vidx_value *values = context->values;
    workspace *state = worker_state;
    ivf2_query_state *query_state = &state->query_state;
    VIDX_TRY(ivf_allocate_block(context, self->model, self->batch_size, &state->block));
    VIDX_ALLOCATE(context, state->costs, self->batch_size * self->model->query_centroids.count);
    VIDX_TRY(ivf2_init_query_state(context, self->snapshot, query_state));
    query_state->probe_count = values[NPROBE].automatic ? 0 : values[NPROBE].integer;
    assign_margins(self, query_state->segment_states,
                   query_state->segment_states + query_state->segment_count);
    VIDX_TRY(ivf2_init_reranker(context, &state->reranker));
    vidx_topk_start(&state->best, context, self->query);
    return VIDX_OK;
}

/* Prepares another pass for an outlier, and returns false if it needs none. */
static bool raise_cost_limit(const search_context *self, workspace *state) {
    ivf2_query_state *query_state = &state->query_state;
    const ivf2_reranker *reranker = &state->reranker;
    if (!query_state->is_outlier || isinf(query_state->max_cost_limit))
        return false;
    if (reranker->error_samples.count < MIN_SAMPLE_COUNT) {
        query_state->rerank_count = FIXED_SAMPLE_COUNT;
        return true;
    }
    query_state->rerank_count = 0;
    size_t result_count = is_bounded_by_radius(self) ? state->best.count : self->query->k;
    float allowed_misses = (float)(1 - self->context->values[TARGET_RECALL].real) *
                           (float)vidx_max(vidx_min(self->query->k, result_count), 1);
    ivf2_miss_prediction prediction = ivf2_predict_misses(
        &reranker->error_samples, reranker->kth_cost, self->allowed_count, allowed_misses);
    query_state->min_cost_limit = query_state->max_cost_limit + prediction.required_increase;
    return prediction.miss_count > PREDICTION_TOLERANCE * allowed_misses;
}

/* Searches for query `index` of the block. If it leaves *is_complete false, state->best is empty,
 * and the query needs an exact search. */
static vidx_status search_lists(const search_context *self, workspace *state, size_t index,
                                const float *query, bool *is_complete) {
    const ivf_transformed_vector *transformed = &state->block.transformed[index];
    ivf2_query_state *query_state = &state->query_state;
    float radius = is_bounded_by_radius(self)
                       ? ivf_score_to_cost(&transformed->score_mapping, self->query->radius)
                       : INFINITY;
    const vidx_value *rerank = &self->context->values[RERANK];
    query_state->k = self->query->k;
    query_state->rerank_count = rerank->automatic ? 0 : vidx_max(rerank->integer, query_state->k);
    query_state->min_cost_limit = -INFINITY;
    for (int pass = 0; pass < MAX_PASS_COUNT && !*is_complete; pass++) {
        query_state->bound = radius;
        VIDX_TRY(ivf2_scan_lists(query_state, transformed,
                                 state->costs + index * self->model->query_centroids.count));
        if (!pass && rerank->automatic && ivf2_extend_past_copies(query_state))
            continue;
        VIDX_TRY(ivf2_rerank(&state->reranker, query_state, radius, query, &state->best));
        bool is_clipped = state->reranker.kth_cost < MIN_UNCLIPPED_COST;
        *is_complete = !is_clipped && !(rerank->automatic && raise_cost_limit(self, state));
        self->context->host->count(self->context, *is_complete ? self->allowed_count : 0,
                                   state->reranker.scored_count);
        if (!*is_complete)
            vidx_topk_clear(&state->best);
        if (is_clipped)
            break;
    }
    return VIDX_OK;
}

static vidx_status search_batch(void *argument, size_t task, void *worker_state) {
    const search_context *self = argument;
    const vidx_items *queries = self->query->items;
    workspace *state = worker_state;
    ivf_block *block = &state->block;
    size_t first = task * self->batch_size;
    ivf_load_block(block, queries, nullptr, first,
                   vidx_min(self->batch_size, queries->count - first), true);
    block->kernels->byte_products(&self->model->query_centroids, block->centroid_space_rows,
                                  block->count, state->costs);
    for (size_t i = 0; i < block->count; i++) {
        const ivf_transformed_vector *transformed = &block->transformed[i];
        const float *query = vidx_vectors(self->context, queries, (uint32_t)(first + i), 1);
        bool is_complete = false;
        if (!transformed->score_mapping.is_out_of_range)
            VIDX_TRY(search_lists(self, state, i, query, &is_complete));
        if (!is_complete)
            ivf_search_exact(self->context, self->snapshot, query, &state->best);
        VIDX_TRY(vidx_topk_emit(&state->best, (uint32_t)(first + i)));
    }
    return VIDX_OK;
}

vidx_status ivf2_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query) {
    if (ivf_prefers_exact_search(context, snapshot, query) ||
        context->values[TARGET_RECALL].real == 1)
        return ivf_query_exact(context, snapshot, query);
    search_context self = {context,
                           snapshot,
                           query,
                           ivf_get_model(context),
                           ivf_get_query_batch_size(context, query),
                           ivf_count_rows(snapshot),
                           vidx_allowed_items(snapshot)};
    vidx_workers workers = {context, sizeof(workspace), init_workspace, &self, nullptr};
    return vidx_workers_run(&workers, vidx_divide_up(query->items->count, self.batch_size),
                            search_batch);
}
