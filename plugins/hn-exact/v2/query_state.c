/* Derivation of the bounds. Let q and x be the exact projections (or transformed vectors) of a
 * query and a row, Q and X their decoded codes, and e and r their error bounds:
 * |q - Q| <= e and |x - X| <= r. After some levels, Cauchy-Schwarz on the remaining dimensions
 * gives Q.X <= P, where P is the inner product so far plus the product of the residual norms.
 *
 * For distances: |q - x| >= |Q - X| - e - r, so a row within the bound B has |Q - X| <= B + e + r.
 * Squaring, (|X|^2 - r^2) - 2P - 2(B + e) r <= (B + e)^2 - |Q|^2.
 *
 * For inner products: q.x <= Q.X + e |X| + (|Q| + e) r, so a row within the bound has
 * -e |X| - P - (|Q| + e) r <= B.
 *
 * Both have the form that prune_tiles tests. A tile's center is tested as a row whose error bound
 * covers every projection in the tile. Ties pass, since the lower id must win. */
#include "query_state.h"

#include <float.h>

/* Above any cost between in-range vectors, but finite in the float32 arithmetic of prune_tiles. */
constexpr double NO_DISTANCE_BOUND = 0x1p60;
constexpr double NO_PRODUCT_BOUND = 0x1p120;

constexpr int MAX_MINIMA = 1024;

static hn_threshold make_threshold(const quantized_query *quantized, double bound,
                                   bool is_inner_product) {
    if (is_inner_product)
        return (hn_threshold){
            (float)-(quantized->error + PRUNING_TOLERANCE * quantized->norm),
            (float)((quantized->norm + quantized->error) * (1 + PRUNING_TOLERANCE)),
            (float)(bound + fabs(bound) * PRUNING_TOLERANCE + 0x1p-80)};
    double radius = (bound + quantized->error) * (1 + PRUNING_TOLERANCE);
    return (hn_threshold){
        1, (float)(2 * radius),
        (float)(square(radius) - quantized->squared_norm * (1 - PRUNING_TOLERANCE))};
}

static void update_thresholds(query_state *self, const segment_context *current_segment) {
    *self->threshold =
        make_threshold(&self->projected_query, self->bound, current_segment->is_inner_product);
    if (!current_segment->codes->transform.is_full_dimension)
        self->full_threshold =
            make_threshold(&self->full_query, self->bound, current_segment->is_inner_product);
}

/* `cost` must be at least the exact cost of the k-th best row. The margin keeps rows with a
 * slightly higher cost, which rounding in the reference score could rank equally. */
static void tighten_bound(query_state *self, const segment_context *current_segment, double cost) {
    if (!(cost + self->margin < self->bound))
        return;
    self->bound = clamp_min(cost + self->margin, -NO_PRODUCT_BOUND);
    update_thresholds(self, current_segment);
}

/* Returns an upper bound on the exact transformed cost of a row whose reference score has `cost`.
 */
static double transform_cost(const query_state *self, const segment_context *current_segment,
                             double cost) {
    if (current_segment->is_inner_product)
        return (cost + self->cost_shift) * self->cost_scale + self->margin;
    return sqrt(clamp_min(cost + self->cost_shift, 0)) * self->cost_scale * (1 + 0x1p-30) +
           self->margin;
}

static float round_up_to_float(double value) {
    return (float)(value + fabs(value) * 0x1p-23 + 0x1p-149);
}

double query_transform(query_state *self, const segment_context *current_segment,
                       float *transformed) {
    const hn2_transform *transform = &current_segment->codes->transform;
    const vidx_kernels *kernels = current_segment->kernels;
    const float *query = self->scorer.query;
    size_t dimension = transform->dimension;
    /* The error of a reference sum is less than this fraction of the sum of its terms' magnitudes.
     */
    double rounding = (double)(dimension + 64) * 0x1p-52;
    if (!current_segment->is_inner_product) {
        /* Between unit vectors, the squared distance is 2 (1 - cosine). */
        bool is_cosine = self->scorer.metric == VIDX_COSINE;
        self->cost_shift = is_cosine;
        self->cost_scale = transform->scale * sqrt(1 + is_cosine);
        self->margin = is_cosine * transform->scale * sqrt(8 * rounding);
        return hn2_transform_vector(current_segment->context, transform, query, transformed);
    }
    /* q.x = q.center + q.(x - center), so the query is scaled but not centered. */
    double norm = sqrt(kernels->dot(query, query, dimension)),
           factor = norm > 0 ? TYPICAL_NORM / norm : 1;
    for (size_t i = 0; i < dimension; i++)
        transformed[i] = (float)(query[i] * factor);
    self->cost_shift = kernels->dot(query, transform->center, dimension);
    self->cost_scale = transform->scale * factor;
    self->margin = 4 * rounding * norm *
                   sqrt(kernels->dot(transform->center, transform->center, dimension)) *
                   self->cost_scale;
    return kernels->dot(transformed, transformed, dimension);
}

static void quantize_query(query_state *self, const segment_context *current_segment,
                           const float *transformed, const float *projection, double squared_norm) {
    const hn2_transform *transform = &current_segment->codes->transform;
    const vidx_kernels *kernels = current_segment->kernels;
    uint8_t *query = (uint8_t *)self->threshold;
    vidx_quantised levels[MAX_LEVELS];
    for (size_t level = 0, start = 0; level < transform->level_count;
         start += transform->widths[level++])
        levels[level] = kernels->quantise(
            projection + start, transform->widths[level], 0, kernels->query_code_limit, 0,
            query + current_segment->codes->levels[level].codes_offset);
    hn2_quantized_projection measurement =
        hn2_measure_projection(kernels, transform, projection, squared_norm, levels);
    self->projected_query = (quantized_query){measurement.squared_norm,
                                              sqrt(measurement.squared_norm), measurement.error};
    float multiplier = current_segment->is_inner_product ? 1 : 2;
    for (size_t level = 0; level < transform->level_count; level++)
        *(hn_coefficients *)(query + current_segment->codes->levels[level].coefficients_offset) =
            (hn_coefficients){multiplier * levels[level].step,
                              multiplier * (float)measurement.residual_norms[level],
                              vidx_code_offset(levels[level].sum)};
    if (transform->is_full_dimension)
        return;
    self->full_quantization =
        kernels->quantise(transformed, transform->dimension, 0, kernels->query_code_limit, 0,
                          (uint8_t *)self->full_codes);
    memset(self->full_codes + transform->dimension, 0, -transform->dimension % VIDX_CODE_ALIGNMENT);
    double decoded_squared_norm =
        square(self->full_quantization.step) * self->full_quantization.squares;
    self->full_query =
        (quantized_query){decoded_squared_norm, sqrt(decoded_squared_norm),
                          self->full_quantization.error + hn2_get_rounding_error(squared_norm)};
}

void query_begin_segment(query_state *self, const segment_context *current_segment,
                         const float *transformed, const float *projection, double squared_norm) {
    self->is_out_of_range = isinf(squared_norm);
    self->queued_count = 0;
    self->candidate_count = 0;
    quantize_query(self, current_segment, transformed, projection,
                   self->is_out_of_range ? 0 : squared_norm);
    self->bound = current_segment->is_inner_product ? NO_PRODUCT_BOUND : NO_DISTANCE_BOUND;
    update_thresholds(self, current_segment);
    vidx_topk_settle(&self->topk);
    tighten_bound(self, current_segment, transform_cost(self, current_segment, self->topk.limit));
    self->upper_bound_count = self->finalized_bound_count =
        current_segment->required_bound_count ? self->topk.count : 0;
    for (size_t i = 0; i < self->upper_bound_count; i++)
        self->upper_bounds[i] = round_up_to_float(
            transform_cost(self, current_segment, self->topk.sign * self->topk.hits[i].score));
}

static void prune_candidates(query_state *self, const segment_context *current_segment) {
    self->candidate_count = current_segment->kernels->keep_within(
        self->lower_bounds, self->candidates, self->candidate_count, round_up_to_float(self->bound),
        self->lower_bounds, self->candidates);
}

static void score_rows(query_state *self, segment_context *current_segment, const uint32_t *rows,
                       size_t count) {
    vidx_topk_score_rows(&self->topk, &self->scorer, current_segment->segment,
                         current_segment->segment_index, rows, count);
    current_segment->evaluated_count += count;
    tighten_bound(self, current_segment, transform_cost(self, current_segment, self->topk.limit));
}

/* Scores the k candidates with the smallest lower bounds, then keeps only the other candidates that
 * pass the tightened bound. */
static void score_top_candidates(query_state *self, segment_context *current_segment) {
    size_t count = self->candidate_count, remaining_count = 0;
    memcpy(current_segment->scratch_costs, self->lower_bounds, count * sizeof *self->lower_bounds);
    float kth_lower_bound = current_segment->kernels->kth_least(current_segment->scratch_costs,
                                                                count, self->topk.query->k);
    score_rows(self, current_segment, current_segment->scratch_rows,
               current_segment->kernels->keep_within(
                   self->lower_bounds, self->candidates, count, kth_lower_bound,
                   current_segment->scratch_costs, current_segment->scratch_rows));
    prune_candidates(self, current_segment);
    for (size_t i = 0; i < self->candidate_count; i++) {
        self->candidates[remaining_count] = self->candidates[i];
        remaining_count += self->lower_bounds[i] > kth_lower_bound;
    }
    self->candidate_count = remaining_count;
}

static void score_candidates(query_state *self, segment_context *current_segment) {
    /* Up to this many candidates beyond k are cheaper to score than to exclude. */
    constexpr int MAX_EXTRA_CANDIDATES = 4;
    if (self->candidate_count > MAX_EXTRA_CANDIDATES &&
        self->candidate_count - MAX_EXTRA_CANDIDATES > self->topk.query->k)
        score_top_candidates(self, current_segment);
    score_rows(self, current_segment, self->candidates, self->candidate_count);
    self->candidate_count = 0;
}

/* Keeps the k smallest upper bounds, breaking ties arbitrarily, and tightens the bound to the k-th.
 */
static void finalize_upper_bounds(query_state *self, const segment_context *current_segment) {
    if (self->upper_bound_count < current_segment->required_bound_count ||
        self->upper_bound_count == self->finalized_bound_count)
        return;
    float kth_upper_bound = current_segment->kernels->kth_least(
        self->upper_bounds, self->upper_bound_count, current_segment->required_bound_count);
    current_segment->kernels->keep_within(self->upper_bounds, nullptr, self->upper_bound_count,
                                          kth_upper_bound, self->upper_bounds, nullptr);
    self->upper_bound_count = self->finalized_bound_count = current_segment->required_bound_count;
    tighten_bound(self, current_segment, kth_upper_bound);
}

/* Allowed rows that have passed the test on all dimensions. */
typedef struct row_batch {
    size_t count;
    float partials[QUEUE_CAPACITY], biases[QUEUE_CAPACITY], error_bounds[QUEUE_CAPACITY];
    uint32_t rows[PADDING];
} row_batch;

static inline void append_row(row_batch *batch, uint32_t row, float partial, float bias,
                              float error_bound, bool is_kept) {
    size_t index = batch->count;
    batch->partials[index] = partial;
    batch->biases[index] = bias;
    batch->error_bounds[index] = error_bound;
    batch->rows[index] = row;
    batch->count += is_kept;
}

/* Reversing the inequalities above, and removing the tolerance from the bias, gives a lower and an
 * upper bound on each row's cost. An out-of-range row gets NaN or an infinity, which every later
 * test treats as unknown. */
static void compute_cost_bounds(const row_batch *restrict batch, const quantized_query *quantized,
                                bool is_inner_product, float *restrict lower_bounds,
                                float *restrict upper_bounds) {
    float error = (float)quantized->error, squared_norm = (float)quantized->squared_norm;
    float error_weight = (float)((quantized->norm + quantized->error) * (1 + PRUNING_TOLERANCE));
    float bias_weight = (float)(2 * (quantized->error + 2 * PRUNING_TOLERANCE * quantized->norm));
    size_t count = batch->count;
    for (size_t i = 0; is_inner_product && i < count; i++) {
        float error_term = error_weight * batch->error_bounds[i];
        lower_bounds[i] = batch->partials[i] - error_term;
        upper_bounds[i] = batch->partials[i] + error_term + bias_weight * batch->biases[i];
    }
    for (size_t i = 0; !is_inner_product && i < count; i++) {
        float error_bound = batch->error_bounds[i],
              squared = batch->partials[i] + error_bound * error_bound + squared_norm;
        float rounding_error = (float)(4 * PRUNING_TOLERANCE) *
                               (batch->biases[i] + 2 * error_bound * error_bound + squared_norm);
        float min_squared = squared - rounding_error;
        /* The first term is sqrt(max(min_squared, 0)), rounded down. */
        lower_bounds[i] =
            sqrtf(min_squared + fabsf(min_squared)) * 0.7071067f - error_bound - error;
        upper_bounds[i] = sqrtf(squared + rounding_error) + error_bound + error;
    }
    for (size_t i = 0; i < count; i++)
        lower_bounds[i] = lower_bounds[i] > -FLT_MAX ? lower_bounds[i] : -FLT_MAX;
}

static void add_candidates(query_state *self, segment_context *current_segment,
                           const quantized_query *quantized, const row_batch *batch) {
    float lower_bounds[PADDING], upper_bounds[PADDING], bound = round_up_to_float(self->bound);
    compute_cost_bounds(batch, quantized, current_segment->is_inner_product, lower_bounds,
                        upper_bounds);
    self->candidate_count += current_segment->kernels->keep_within(
        lower_bounds, batch->rows, batch->count, bound, self->lower_bounds + self->candidate_count,
        self->candidates + self->candidate_count);
    if (current_segment->required_bound_count)
        self->upper_bound_count += current_segment->kernels->keep_within(
            upper_bounds, nullptr, batch->count, bound,
            self->upper_bounds + self->upper_bound_count, nullptr);
    if (self->upper_bound_count >
        self->finalized_bound_count + current_segment->required_bound_count / 2)
        finalize_upper_bounds(self, current_segment);
    if (self->candidate_count < current_segment->capacity)
        return;
    prune_candidates(self, current_segment);
    if (self->candidate_count > current_segment->capacity / 4 * 3)
        score_candidates(self, current_segment);
}

static uint32_t get_existing_rows(const hn2_segment *codes, uint32_t tile) {
    return UINT32_MAX >>
           (TILE_ROWS - vidx_min(TILE_ROWS, codes->row_count - (size_t)tile * TILE_ROWS));
}

static void add_queued_candidates(query_state *self, segment_context *current_segment) {
    const hn_level first = current_segment->codes->levels[0];
    row_batch batch;
    batch.count = 0;
    for (size_t i = 0; i < self->queued_count; i++) {
        size_t slot = self->queue[i];
        const uint8_t *header =
            hn_get_row_headers(&first, slot / TILE_ROWS) + 4 * (slot % TILE_ROWS);
        uint32_t row = current_segment->codes->row_of_slot[slot];
        append_row(&batch, row, self->queued_partials[i], vidx_get_f32(header + 4 * TILE_ROWS),
                   hn_get_error_bound(header), vidx_has_row(current_segment->segment->allow, row));
    }
    self->queued_count = 0;
    add_candidates(self, current_segment, &self->projected_query, &batch);
}

/* Queues the rows that pass `threshold`, which may tighten during the loop, and clears their bits.
 * Rows stay queued at the end if they are too few to move the bound. */
static void queue_passing_rows(query_state *self, segment_context *current_segment,
                               const hn_threshold *threshold, surviving_tile *tiles, size_t count) {
    size_t max_deferred_rows = current_segment->required_bound_count
                                   ? vidx_min(current_segment->required_bound_count / 3, TILE_ROWS)
                                   : TILE_ROWS;
    for (surviving_tile *survivor = tiles; survivor < tiles + count; survivor++) {
        survivor->row_mask &= get_existing_rows(current_segment->codes, survivor->tile);
        self->queued_count += (uint32_t)current_segment->plugin_kernels->select_rows(
            survivor->partials,
            hn_get_row_headers(&current_segment->codes->levels[0], survivor->tile), threshold,
            survivor->tile * TILE_ROWS, &survivor->row_mask,
            self->queued_partials + self->queued_count, self->queue + self->queued_count);
        if (self->queued_count > (survivor + 1 < tiles + count ? QUEUE_ROWS : max_deferred_rows))
            add_queued_candidates(self, current_segment);
    }
}

/* Returns a limit that slightly more than k partials are within: the k-th smallest of the minima of
 * at least 2k disjoint sets of rows. */
static float estimate_initial_limit(const segment_context *current_segment,
                                    const surviving_tile *tiles, size_t count, size_t k) {
    float minima[MAX_MINIMA + VIDX_SPARE_LANES];
    size_t set_count = vidx_max(TILE_ROWS, vidx_round_up(2 * k, TILE_ROWS));
    for (size_t i = 0; i < set_count; i++)
        minima[i] = INFINITY;
    for (size_t i = 0, offset = 0; i < count;
         i++, offset = offset + TILE_ROWS < set_count ? offset + TILE_ROWS : 0) {
        const float *restrict partials = tiles[i].partials;
        for (size_t lane = 0; lane < TILE_ROWS; lane++)
            minima[offset + lane] =
                partials[lane] < minima[offset + lane] ? partials[lane] : minima[offset + lane];
    }
    return current_segment->kernels->kth_least(minima, set_count, k);
}

void query_add_tiles(query_state *self, segment_context *current_segment, surviving_tile *tiles,
                     size_t count) {
    size_t k = current_segment->required_bound_count;
    /* Without a bound every row has passed, so process the most promising rows first to obtain one.
     */
    if (self->upper_bound_count < k && 2 * k <= vidx_min(MAX_MINIMA, count * TILE_ROWS)) {
        queue_passing_rows(
            self, current_segment,
            &(hn_threshold){.limit = estimate_initial_limit(current_segment, tiles, count, k)},
            tiles, count);
        query_flush(self, current_segment);
    }
    queue_passing_rows(self, current_segment, self->threshold, tiles, count);
}

static void test_full_codes(query_state *self, segment_context *current_segment,
                            const uint32_t *slots, size_t count, bool is_cached) {
    const hn2_segment *codes = current_segment->codes;
    int32_t dots[QUEUE_CAPACITY];
    current_segment->kernels->code_dots(
        codes->codes, codes->transform.code_stride, slots, count, self->full_codes,
        vidx_round_up(codes->transform.dimension, VIDX_CODE_ALIGNMENT), is_cached, dots);
    float weight = (current_segment->is_inner_product ? 1.0f : 2.0f) * self->full_quantization.step;
    int32_t offset = vidx_code_offset(self->full_quantization.sum);
    const hn_threshold threshold = self->full_threshold;
    row_batch batch;
    batch.count = 0;
    for (size_t i = 0; i < count; i++) {
        const hn2_row_metadata *row = &codes->row_metadata[slots[i]];
        float partial =
            threshold.bias_weight * row->bias - weight * row->step * (float)(dots[i] + offset);
        bool passes = partial - threshold.error_weight * row->error <= threshold.limit;
        append_row(&batch, row->row, partial, row->bias, row->error,
                   passes & vidx_has_row(current_segment->segment->allow, row->row));
    }
    if (batch.count)
        add_candidates(self, current_segment, &self->full_query, &batch);
}

static void test_queued_codes(query_state *self, segment_context *current_segment) {
    test_full_codes(self, current_segment, self->queue, self->queued_count, false);
    self->queued_count = 0;
}

static void enqueue_slot(query_state *self, const segment_context *current_segment, uint32_t slot) {
    __builtin_prefetch(&current_segment->codes->row_metadata[slot]);
    self->queue[self->queued_count++] = slot;
}

void query_queue_tile(query_state *self, segment_context *current_segment, uint32_t tile,
                      uint32_t row_mask, bool is_cached) {
    row_mask &= get_existing_rows(current_segment->codes, tile);
    if (is_cached) {
        uint32_t slots[TILE_ROWS], count = 0;
        for (; row_mask; row_mask &= row_mask - 1)
            slots[count++] = tile * TILE_ROWS + (uint32_t)__builtin_ctz(row_mask);
        test_full_codes(self, current_segment, slots, count, true);
        return;
    }
    for (; row_mask; row_mask &= row_mask - 1)
        enqueue_slot(self, current_segment, tile * TILE_ROWS + (uint32_t)__builtin_ctz(row_mask));
    if (self->queued_count >= QUEUE_ROWS / 2)
        test_queued_codes(self, current_segment);
}

void query_flush(query_state *self, segment_context *current_segment) {
    if (self->queued_count)
        (current_segment->codes->transform.is_full_dimension
             ? add_queued_candidates
             : test_queued_codes)(self, current_segment);
    if (current_segment->required_bound_count)
        finalize_upper_bounds(self, current_segment);
    if (!self->shared_bound)
        return;
    /* A lost update leaves a larger bound, which is still valid. */
    double other_bound = atomic_load_explicit(self->shared_bound, memory_order_relaxed);
    if (self->bound < other_bound)
        atomic_store_explicit(self->shared_bound, self->bound, memory_order_relaxed);
    else
        tighten_bound(self, current_segment, other_bound);
}

void query_scan_allowed(query_state *self, segment_context *current_segment) {
    const hn2_segment *codes = current_segment->codes;
    for (uint32_t first = 0; first < codes->row_count; first += 64) {
        for (uint64_t row_mask = vidx_allowed_from(current_segment->segment, first); row_mask;
             row_mask &= row_mask - 1) {
            uint32_t row = first + (uint32_t)__builtin_ctzll(row_mask);
            if (codes->transform.is_full_dimension || self->is_out_of_range) {
                self->lower_bounds[self->candidate_count] = -FLT_MAX;
                self->candidates[self->candidate_count++] = row;
                if (self->candidate_count == current_segment->capacity)
                    score_candidates(self, current_segment);
            } else {
                enqueue_slot(self, current_segment, codes->slot_of_row[row]);
                if (self->queued_count == QUEUE_ROWS)
                    test_queued_codes(self, current_segment);
            }
        }
    }
}

void query_finish_segment(query_state *self, segment_context *current_segment) {
    query_flush(self, current_segment);
    prune_candidates(self, current_segment);
    score_candidates(self, current_segment);
}
