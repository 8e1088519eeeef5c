/* Scans lists in batches of growing size, each with the bound from the earlier ones. */
#include "v2.h"

constexpr int MAX_LIST_BATCH = 256;
constexpr int LEADING_ENTRY_COUNT = 8 * 16;
constexpr int MAX_LEADING_WEIGHT = 16;
constexpr int TABLE_LIMIT = 63;
constexpr int TABLE_ZERO = 64;
constexpr int INITIAL_CAPACITY = 2048;

/* If at most one row in this many is allowed, reading their SQ8 codes is faster than scanning. */
constexpr int PQ_CODES_PER_SQ8_CODE = 32;

/* An outlier exceeds max_calibrated_distance by this fraction of the RMS residual, so that few
 * queries like the items pay for another pass. */
constexpr float OUTLIER_TOLERANCE = 0.06f;

/* The results of a very distant query are the most extreme rows of their lists. Its outlier margin
 * grows by this fraction of outlier_excess, up to a fraction of the calibrated margin. */
constexpr float OUTLIER_MARGIN_GROWTH = 0.5f;
constexpr float MAX_OUTLIER_MARGIN_INCREASE = 0.3f;

/* Fewer equal estimates have little effect on the bound. */
constexpr int MIN_COPY_COUNT = 3;

vidx_status ivf2_init_query_state(const vidx_context *context, const vidx_snapshot *snapshot,
                                  ivf2_query_state *self) {
    const ivf_model *model = ivf_get_model(context);
    *self = (ivf2_query_state){context,
                               vidx_kernels_at(context->simd),
                               model,
                               is_inner_product(context),
                               get_penalty_rate(model),
                               .segment_count = snapshot->segment_count,
                               .min_cost_limit = -INFINITY,
                               .plugin_kernels = ivf_get_kernels(context->simd)};
    VIDX_ALLOCATE(context, self->segment_states, self->segment_count);
    VIDX_ALLOCATE(context, self->tables,
                  (size_t)model->shape.subvector_count * model->codebook_size);
    VIDX_ALLOCATE(context, self->byte_tables,
                  (size_t)model->shape.subvector_count * model->codebook_size);
    VIDX_ALLOCATE(context, self->slot_ranges, MAX_LIST_BATCH);
    for (uint32_t i = 0; i < self->segment_count; i++)
        self->segment_states[i] = (ivf2_segment_state){
            snapshot->segments[i], snapshot->segments[i]->file->state,
            .calibration_source = &self->segment_states[i], .margins.max_centroid_gap = INFINITY};
    return ivf_init_list_iterator(context, snapshot, &self->list_iterator);
}

/* Builds the 8-bit lookup tables. With one step for all, the components of highest variance would
 * leave the others few levels, so the first 8 tables have `weight` times the step. */
static void build_lookup_tables(ivf2_query_state *self) {
    const ivf_model *model = self->model;
    const vidx_kernels *kernels = self->kernels;
    uint32_t subvector_count = model->shape.subvector_count;
    size_t other_count = (size_t)subvector_count * model->codebook_size - LEADING_ENTRY_COUNT;
    self->plugin_kernels->compute_lookup_tables(self->transformed->projected, model->codebooks,
                                                model->subvector_widths, subvector_count,
                                                model->codebook_size, self->tables);
    float max_leading = kernels->largest(self->tables, 1, LEADING_ENTRY_COUNT, 0);
    float max_other =
        fmaxf(fmaxf(kernels->largest(self->tables + LEADING_ENTRY_COUNT, 1, other_count, 0),
                    max_leading / (MAX_LEADING_WEIGHT - 1)),
              0x1p-60f);
    int weight = 1 + (int)fminf(max_leading / max_other, MAX_LEADING_WEIGHT - 1);
    kernels->quantise(self->tables, LEADING_ENTRY_COUNT, max_other * (float)weight, TABLE_LIMIT,
                      TABLE_ZERO, self->byte_tables);
    float step = kernels
                     ->quantise(self->tables + LEADING_ENTRY_COUNT, other_count, max_other,
                                TABLE_LIMIT, TABLE_ZERO, self->byte_tables + LEADING_ENTRY_COUNT)
                     .step;
    self->scan = (pq_scan){nullptr,
                           self->byte_tables,
                           subvector_count,
                           (uint16_t)weight,
                           TABLE_ZERO * ((int32_t)subvector_count + 8 * (weight - 1)),
                           -2 * step,
                           0};
}

static bool uses_lists(const ivf2_segment_state *state) {
    return state->calibration_source &&
           state->segment->allowed > state->index->count / PQ_CODES_PER_SQ8_CODE;
}

static vidx_status reserve_candidates(ivf2_query_state *self, ivf2_segment_state *state,
                                      size_t extra_count) {
    const vidx_context *context = self->context;
    if (state->count + extra_count + VIDX_SPARE_LANES > state->capacity) {
        ivf2_segment_state previous = *state;
        state->capacity = 2 * (state->count + extra_count) + INITIAL_CAPACITY;
        VIDX_ALLOCATE(context, state->costs, state->capacity);
        VIDX_ALLOCATE(context, state->slots, state->capacity);
        if (previous.count) {
            memcpy(state->costs, previous.costs, previous.count * sizeof *previous.costs);
            memcpy(state->slots, previous.slots, previous.count * sizeof *previous.slots);
        }
    }
    return VIDX_OK;
}

static vidx_status reserve_best(ivf2_query_state *self, size_t extra_count) {
    if (self->best_count + extra_count + VIDX_SPARE_LANES > self->best_capacity) {
        const float *previous = self->best;
        self->best_capacity = 2 * (self->best_count + extra_count) + INITIAL_CAPACITY;
        VIDX_ALLOCATE(self->context, self->best, self->best_capacity);
        if (self->best_count)
            memcpy(self->best, previous, self->best_count * sizeof *previous);
    }
    return VIDX_OK;
}

static float get_base_distance(const ivf2_query_state *self, const ivf2_segment_state *state) {
    float min_distance = self->first_list_distance - state->margins.max_centroid_gap;
    return min_distance > self->distance ? min_distance : self->distance;
}

static float get_code_cost_limit(const ivf2_query_state *self, const ivf2_segment_state *state) {
    if (self->rerank_count || isinf(self->bound))
        return self->rerank_bound;
    return fmaxf(fmaxf(self->bound, self->min_cost_limit),
                 distance_to_cost(self->uses_inner_product,
                                  get_base_distance(self, state) + state->margins.code_margin));
}

/* Removes the candidates from `first` on that the filter excludes, preserving order. */
static void filter_candidates(ivf2_segment_state *state, size_t first) {
    size_t kept_count = first;
    for (size_t i = first; i < state->count; i++) {
        state->costs[kept_count] = state->costs[i];
        state->slots[kept_count] = state->slots[i];
        kept_count += vidx_has_row(state->segment->allow, state->index->rows[state->slots[i]]);
    }
    state->count = kept_count;
}

static vidx_status scan_slot_ranges(ivf2_query_state *self, ivf2_segment_state *state,
                                    size_t range_count, size_t slot_count) {
    VIDX_TRY(reserve_candidates(self, state, slot_count));
    size_t first = state->count;
    self->scan.tiles = state->index->tiles;
    self->scan.limit = get_code_cost_limit(self, state);
    state->count += self->plugin_kernels->scan_pq4(&self->scan, self->slot_ranges, range_count,
                                                   state->costs + first, state->slots + first);
    if (state->segment->allow)
        filter_candidates(state, first);
    VIDX_TRY(reserve_best(self, state->count - first));
    self->best_count +=
        self->kernels->keep_within(state->costs + first, nullptr, state->count - first,
                                   self->rerank_count ? self->rerank_bound : self->bound,
                                   self->best + self->best_count, nullptr);
    return VIDX_OK;
}

static void tighten_bounds(ivf2_query_state *self) {
    if (self->rerank_count && self->best_count >= self->rerank_count)
        self->rerank_bound =
            self->kernels->kth_least(self->best, self->best_count, self->rerank_count);
    if (self->best_count >= self->k)
        self->bound =
            fminf(self->bound, self->kernels->kth_least(self->best, self->best_count, self->k));
}

/* A large k or a filter makes any query's k-th result more distant, so the threshold follows the
 * rank that the result would have without the filter. */
static float compute_outlier_excess(const ivf2_query_state *self, const ivf2_segment_state *state) {
    const ivf2_calibration *calibration = state->calibration_source->index->calibration;
    float distance = self->distance - OUTLIER_TOLERANCE * sqrtf(self->model->mean_squared_residual);
    if (!calibration || distance <= state->margins.max_calibrated_distance)
        return 0;
    float unfiltered_rank = (float)vidx_max(vidx_min(self->best_count, self->k), 1) *
                            (float)state->index->count / (float)state->segment->allowed;
    return fmaxf(distance - ivf2_extrapolate_max_distance(calibration, unfiltered_rank), 0);
}

/* Above MAX_CALIBRATED_K, the rows to scan grow in proportion to the results found. */
static void update_distance_and_penalty(ivf2_query_state *self) {
    uint64_t result_count = vidx_max(vidx_min(self->best_count, self->k), MAX_CALIBRATED_K);
    self->penalty_offset =
        self->penalty_rate * approximate_log2((float)result_count / MAX_CALIBRATED_K);
    self->distance = cost_to_distance(self->uses_inner_product, self->bound);
    for (ivf2_segment_state *state = self->segment_states;
         state < self->segment_states + self->segment_count; state++)
        state->outlier_excess =
            uses_lists(state) && isfinite(self->bound) ? compute_outlier_excess(self, state) : 0;
}

/* The maximum cost of a list to scan. */
static float get_list_cost_limit(const ivf2_query_state *self, const ivf2_segment_state *state) {
    if (self->probe_count || !self->list_iterator.returned_count || isinf(self->bound))
        return INFINITY;
    float margin =
        state->margins.list_margin + self->penalty_offset -
        compute_scan_penalty(self->penalty_rate, state->calibration_source->group_scanned_rows);
    float max_cost =
        distance_to_cost(self->uses_inner_product, get_base_distance(self, state) + margin);
    if (self->distance <= state->margins.max_calibrated_distance)
        return max_cost;
    float outlier_margin = state->margins.outlier_margin;
    outlier_margin += fminf(OUTLIER_MARGIN_GROWTH * state->outlier_excess,
                            MAX_OUTLIER_MARGIN_INCREASE * fabsf(outlier_margin));
    float outlier_cost =
        distance_to_cost(self->uses_inner_product,
                         self->distance + state->margins.code_margin + outlier_margin) -
        (self->uses_inner_product ? 0 : self->model->mean_squared_residual);
    return outlier_cost > max_cost ? outlier_cost : max_cost;
}

static vidx_status scan_list_batch(ivf2_query_state *self, ivf2_segment_state *state,
                                   const uint64_t *keys, size_t count) {
    size_t range_count = 0, slot_count = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t list = (uint32_t)keys[i];
        float cost = vidx_key_value(keys[i]) + self->transformed->cost_offset;
        if (state->calibration_source->group_scanned_rows &&
            cost > get_list_cost_limit(self, state))
            break;
        ivf_range range = state->index->lists[list];
        uint32_t allowed = ivf_count_allowed_rows(state->segment, list);
        self->slot_ranges[range_count] = (pq_slot_range){range.first, range.end, cost};
        range_count += allowed != 0;
        slot_count += allowed ? range.end - range.first : 0;
        state->scanned_rows += allowed;
        state->calibration_source->group_scanned_rows += allowed;
    }
    return range_count ? scan_slot_ranges(self, state, range_count, slot_count) : VIDX_OK;
}

static size_t get_next_list_batch(ivf2_query_state *self, const uint64_t **keys) {
    size_t returned_count = self->list_iterator.returned_count,
           max_count = vidx_min(MAX_LIST_BATCH,
                                returned_count < 8 ? 1 + 2 * returned_count : returned_count);
    if (self->probe_count)
        return ivf_get_next_probes(&self->list_iterator, max_count, isfinite(self->bound), keys);
    float max_cost = -INFINITY;
    for (const ivf2_segment_state *state = self->segment_states;
         state < self->segment_states + self->segment_count; state++)
        if (uses_lists(state) && state->scanned_rows < state->segment->allowed)
            max_cost = fmaxf(max_cost, get_list_cost_limit(self, state));
    return ivf_get_next_lists(&self->list_iterator, max_count,
                              max_cost - self->transformed->cost_offset, keys);
}

static vidx_status add_all_allowed_rows(ivf2_query_state *self, ivf2_segment_state *state) {
    VIDX_TRY(reserve_candidates(self, state, state->segment->allowed));
    for (uint32_t first = 0; state->count < state->segment->allowed; first += 64)
        for (uint64_t rows = vidx_allowed_from(state->segment, first); rows; rows &= rows - 1)
            state->slots[state->count++] = first + (uint32_t)__builtin_ctzll(rows);
    return VIDX_OK;
}

vidx_status ivf2_scan_lists(ivf2_query_state *self, const ivf_transformed_vector *transformed,
                            const float *list_costs) {
    ivf2_segment_state *end = self->segment_states + self->segment_count;
    self->transformed = transformed;
    self->rerank_bound = INFINITY;
    self->best_count = 0;
    self->max_cost_limit = -INFINITY;
    self->is_outlier = false;
    for (ivf2_segment_state *state = self->segment_states; state < end; state++)
        state->scanned_rows = state->group_scanned_rows = state->count = 0;
    ivf_reset_list_iterator(&self->list_iterator, list_costs, (int64_t)self->probe_count);
    build_lookup_tables(self);
    update_distance_and_penalty(self);
    const uint64_t *keys;
    for (size_t count; (count = get_next_list_batch(self, &keys));) {
        size_t previous_count = self->best_count;
        self->first_list_distance =
            cost_to_distance(self->uses_inner_product, vidx_key_value(self->list_iterator.keys[0]) +
                                                           transformed->cost_offset);
        /* Calibrated segments go last, or their rows would raise the others' penalty early. */
        for (int is_source = 0; is_source < 2; is_source++)
            for (ivf2_segment_state *state = self->segment_states; state < end; state++)
                if (uses_lists(state) && (state->calibration_source == state) == is_source)
                    VIDX_TRY(scan_list_batch(self, state, keys, count));
        if (self->best_count > previous_count)
            tighten_bounds(self);
        update_distance_and_penalty(self);
    }
    for (ivf2_segment_state *state = self->segment_states; state < end; state++) {
        if (!uses_lists(state)) {
            VIDX_TRY(add_all_allowed_rows(self, state));
            continue;
        }
        state->cost_limit = get_code_cost_limit(self, state);
        self->max_cost_limit = fmaxf(self->max_cost_limit, state->cost_limit);
        self->is_outlier |= state->outlier_excess > 0;
        state->count = self->kernels->keep_within(state->costs, state->slots, state->count,
                                                  state->cost_limit, state->costs, state->slots);
        for (size_t i = 0; i < state->count; i++)
            state->slots[i] = state->index->rows[state->slots[i]];
    }
    return VIDX_OK;
}

bool ivf2_extend_past_copies(ivf2_query_state *self) {
    uint32_t better_count = 0, copy_count = 0;
    for (size_t i = 0; i < self->best_count; i++) {
        better_count += self->best[i] < self->bound;
        copy_count += self->best[i] == self->bound;
    }
    if (!better_count || copy_count < MIN_COPY_COUNT || self->best_count < self->k)
        return false;
    self->k = (uint64_t)better_count + copy_count + 1;
    return true;
}
