/* Re-ranks the candidates by their SQ8 codes, and then by their raw vectors. */
#include "v2.h"

constexpr int SQ8_BATCH_SIZE = 512;

/* A query as the sum of two int8 rows; the second quantizes the error of the first. */
typedef struct quantized_query {
    vidx_byte_row rows[2];
    float squared_norm, error_squared_norm; /* of the query, and of the second row */
} quantized_query;

vidx_status ivf2_init_reranker(const vidx_context *context, ivf2_reranker *self) {
    size_t dimension = context->schema->dimension,
           width = vidx_round_up(dimension, VIDX_CODE_ALIGNMENT);
    *self = (ivf2_reranker){.deviation_count = context->values[TARGET_RECALL].real > 0.99 ? 3 : 2,
                            .width = width};
    VIDX_ALLOCATE(context, self->values, width);
    VIDX_ALLOCATE(context, self->codes, 3 * width);
    self->bytes = (uint8_t *)self->codes + 2 * width;
    memset(self->codes, 0, 2 * width);
    return VIDX_OK;
}

static quantized_query quantize_query(const ivf2_reranker *self,
                                      const ivf2_query_state *query_state) {
    size_t dimension = query_state->model->dimension;
    const float *values =
        ivf2_get_sq8_input(query_state->model, query_state->transformed, self->values);
    quantized_query query = {.squared_norm =
                                 (float)query_state->kernels->dot(values, values, dimension)};
    ivf_quantize_row(query_state->kernels, values, dimension, self->codes, &query.rows[0]);
    query.error_squared_norm =
        ivf_quantize_row_error(query_state->kernels, values, dimension, &query.rows[0],
                               self->codes + self->width, &query.rows[1]);
    return query;
}

/* In a segment that was not scanned, every allowed row is a candidate. The query's first row alone
 * shows that most exceed `limit`: the second changes a cost by at most twice its norm times the
 * item's. */
static void prefilter_candidates(const ivf2_reranker *self, const ivf2_query_state *query_state,
                                 ivf2_segment_state *segment_state, const quantized_query *query,
                                 float limit) {
    const vidx_byte_row *first_row = query->rows;
    size_t stride = ivf2_get_sq8_stride(query_state->model), kept_count = 0;
    float weight = self->deviation_count * self->deviation_count / 3;
    for (size_t first = 0; first < segment_state->count; first += SQ8_BATCH_SIZE) {
        size_t count = vidx_min(SQ8_BATCH_SIZE, segment_state->count - first);
        int32_t sums[SQ8_BATCH_SIZE];
        query_state->kernels->code_dots(
            segment_state->index->sq8_codes, stride, segment_state->slots + first, count,
            first_row->codes, self->width, segment_state->index->count < MIN_CALIBRATED_ROWS, sums);
        for (size_t i = 0; i < count; i++) {
            uint32_t row = segment_state->slots[kept_count] = segment_state->slots[first + i];
            const uint8_t *footer =
                segment_state->index->sq8_codes + (row + 1) * stride - SQ8_FOOTER_BYTES;
            float step = vidx_get_f32(footer), squared_norm = vidx_get_f32(footer + 4),
                  norm_term =
                      query_state->uses_inner_product ? 0 : query->squared_norm + squared_norm;
            float cost = norm_term -
                         2 * fabsf(step) * first_row->step * (float)(sums[i] + first_row->offset);
            float excess = cost - limit - 0x1p-20f * norm_term, step_squared = step * step;
            float error_variance =
                weight * step_squared *
                (query_state->uses_inner_product ? 1 : fabsf(cost) + step_squared);
            /* The square of a sum is at most twice the sum of the squares. */
            kept_count +=
                !(excess * fabsf(excess) >
                  2 * (error_variance + 4 * query->error_squared_norm * fabsf(squared_norm)));
        }
    }
    segment_state->count = kept_count;
}

/* Writes a segment's candidates with probable lower and upper bounds of their costs. */
static void estimate_candidates(const ivf2_reranker *self, const ivf2_query_state *query_state,
                                uint32_t segment_index, const quantized_query *query,
                                ivf2_rerank_candidate *candidates, float *upper_bounds) {
    const ivf2_segment_state *segment_state = &query_state->segment_states[segment_index];
    const vidx_byte_row *rows = query->rows;
    size_t stride = ivf2_get_sq8_stride(query_state->model);
    for (size_t first = 0; first < segment_state->count; first += SQ8_BATCH_SIZE) {
        size_t count = vidx_min(SQ8_BATCH_SIZE, segment_state->count - first);
        int32_t sums[2][SQ8_BATCH_SIZE];
        for (size_t i = 0; i < 2; i++)
            query_state->kernels->code_dots(segment_state->index->sq8_codes, stride,
                                            segment_state->slots + first, count, rows[i].codes,
                                            self->width, i, sums[i]);
        for (size_t i = 0; i < count; i++) {
            uint32_t row = segment_state->slots[first + i];
            const uint8_t *footer =
                segment_state->index->sq8_codes + (row + 1) * stride - SQ8_FOOTER_BYTES;
            float step = vidx_get_f32(footer), squared_norm = vidx_get_f32(footer + 4),
                  norm_term =
                      query_state->uses_inner_product ? 0 : query->squared_norm + squared_norm;
            float product = rows[0].step * (float)(sums[0][i] + rows[0].offset) +
                            rows[1].step * (float)(sums[1][i] + rows[1].offset);
            float cost = norm_term - 2 * fabsf(step) * product;
            /* The query's quantization error scales with the item's entire norm. */
            float error_bound = self->deviation_count *
                                    (estimate_quantization_error(query_state->uses_inner_product,
                                                                 cost, 0, 0, step < 0 ? 0 : step) +
                                     rows[1].step * sqrtf(fabsf(squared_norm) / 3)) +
                                0x1p-20f * norm_term;
            *candidates++ =
                (ivf2_rerank_candidate){cost - error_bound, {segment_index, row}, step < 0};
            *upper_bounds++ = cost + error_bound;
        }
    }
}

/* Between byte vectors, the reference score is an integer in any order of summation. */
static void score_lossless_code(const ivf2_reranker *self, const ivf2_query_state *query_state,
                                const ivf_score_queue *score_queue, bool is_byte_query,
                                ivf_row_ref item) {
    const ivf2_segment_state *segment_state = &query_state->segment_states[item.segment_index];
    const uint8_t *sq8_code =
        segment_state->index->sq8_codes + item.row * ivf2_get_sq8_stride(query_state->model);
    size_t dimension = query_state->model->dimension;
    if (!is_byte_query)
        query_state->plugin_kernels->widen_bytes(
            sq8_code, dimension, query_state->model->byte_origin - VIDX_CODE_ZERO, self->values);
    double score =
        is_byte_query
            ? query_state->plugin_kernels->compute_byte_distance(self->bytes, sq8_code, dimension)
            : vidx_score(&score_queue->scorer, self->values);
    vidx_topk_offer(score_queue->best, score, segment_state->segment, item.segment_index, item.row);
}

/* Scores the candidates whose lower bound is within `limit`, and returns their count. */
static size_t score_candidates(const ivf2_reranker *self, const ivf2_query_state *query_state,
                               size_t candidate_count, float limit, ivf_score_queue *score_queue) {
    ivf2_rerank_candidate *candidates = self->candidates;
    bool is_byte_query =
        ivf2_encode_lossless(query_state->model, score_queue->scorer.query, self->bytes);
    size_t count = 0;
    for (size_t i = 0; i < candidate_count; i++) {
        candidates[count] = candidates[i];
        count += !(candidates[i].lower_bound > limit);
    }
    for (size_t i = 0; i < count; i++) {
        if (candidates[i].is_lossless)
            score_lossless_code(self, query_state, score_queue, is_byte_query,
                                candidates[i].row_ref);
        else
            ivf_enqueue_row(score_queue, candidates[i].row_ref);
    }
    ivf_flush_score_queue(score_queue);
    return count;
}

static size_t flush_to_costs(const ivf2_query_state *query_state, ivf_score_queue *score_queue,
                             float *costs) {
    size_t count = score_queue->pending_count;
    ivf_flush_score_queue(score_queue);
    for (size_t i = 0; i < count; i++)
        costs[i] =
            ivf_score_to_cost(&query_state->transformed->score_mapping, score_queue->scores[i]);
    return count;
}

/* Candidates far inside the bound would nearly all pass the SQ8 stage, so they skip it. This
 * removes them from the segment states, scores them, writes their costs, and returns their
 * count. */
static size_t score_top_candidates(const ivf2_query_state *query_state,
                                   ivf_score_queue *score_queue, float *costs) {
    size_t count = 0;
    for (uint32_t segment_index = 0; segment_index < query_state->segment_count; segment_index++) {
        ivf2_segment_state *segment_state = &query_state->segment_states[segment_index];
        if (!segment_state->scanned_rows)
            continue;
        float threshold =
            fminf(query_state->bound,
                  distance_to_cost(query_state->uses_inner_product,
                                   query_state->distance - segment_state->margins.code_margin / 2));
        size_t kept_count = 0;
        for (size_t i = 0; i < segment_state->count; i++) {
            bool is_top_candidate = segment_state->costs[i] < threshold;
            score_queue->pending_rows[score_queue->pending_count] =
                (ivf_row_ref){segment_index, segment_state->slots[i]};
            score_queue->pending_count += is_top_candidate;
            segment_state->slots[kept_count] = segment_state->slots[i];
            kept_count += !is_top_candidate;
            if (score_queue->pending_count == VIDX_SCORES_AT_ONCE)
                count += flush_to_costs(query_state, score_queue, costs + count);
        }
        segment_state->count = kept_count;
    }
    return count + flush_to_costs(query_state, score_queue, costs + count);
}

vidx_status ivf2_rerank(ivf2_reranker *self, const ivf2_query_state *query_state, float radius,
                        const float *query, vidx_topk *best) {
    const vidx_context *context = query_state->context;
    size_t candidate_count = 0, estimated_count = 0;
    for (const ivf2_segment_state *segment_state = query_state->segment_states;
         segment_state < query_state->segment_states + query_state->segment_count; segment_state++)
        candidate_count += segment_state->count;
    if (candidate_count >= self->capacity) {
        self->capacity = 2 * candidate_count + 1;
        VIDX_ALLOCATE(context, self->candidates, self->capacity);
        VIDX_ALLOCATE(context, self->upper_bounds, self->capacity + VIDX_SPARE_LANES);
    }
    ivf_score_queue score_queue;
    ivf_init_score_queue(&score_queue, context, query_state->list_iterator.snapshot, query, best);
    quantized_query quantized = quantize_query(self, query_state);
    /* An outlier needs the SQ8 cost of every candidate, in order, to measure its errors. */
    size_t top_count = query_state->model->byte_origin == NOT_BYTES && !query_state->is_outlier
                           ? score_top_candidates(query_state, &score_queue, self->upper_bounds)
                           : 0;
    float limit = radius;
    self->error_samples = (ivf2_error_samples){};
    for (int was_scanned = 1; was_scanned >= 0; was_scanned--) {
        size_t previous_count = estimated_count;
        for (uint32_t segment_index = 0; segment_index < query_state->segment_count;
             segment_index++) {
            ivf2_segment_state *segment_state = &query_state->segment_states[segment_index];
            if (!segment_state->count || (segment_state->scanned_rows != 0) != was_scanned)
                continue;
            if (!was_scanned && isfinite(limit))
                prefilter_candidates(self, query_state, segment_state, &quantized, limit);
            estimate_candidates(self, query_state, segment_index, &quantized,
                                self->candidates + estimated_count,
                                self->upper_bounds + top_count + estimated_count);
            if (was_scanned && query_state->is_outlier)
                ivf2_add_error_samples(&self->error_samples, segment_state->costs,
                                       self->upper_bounds + estimated_count, segment_state->count,
                                       segment_state->cost_limit);
            estimated_count += segment_state->count;
        }
        if ((was_scanned || estimated_count > previous_count) &&
            top_count + estimated_count >= query_state->k)
            limit =
                fminf(limit, query_state->kernels->kth_least(
                                 self->upper_bounds, top_count + estimated_count, query_state->k));
    }
    self->kth_cost = limit;
    self->scored_count =
        top_count + score_candidates(self, query_state, estimated_count, limit, &score_queue);
    return VIDX_OK;
}
