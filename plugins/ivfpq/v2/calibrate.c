/* Calibration uses some of a segment's rows as queries. Each true neighbor requires one margin for
 * its list to be scanned and another for its code to be kept, and the calibration stores the
 * quantiles of those required margins. A query's bound only decreases during the scan, so measuring
 * against the final bound errs toward higher recall. */
#include "v2.h"

#include <stdatomic.h>
#include <vidx/workers.h>

constexpr int MAX_QUERIES = 512;
constexpr int ROWS_PER_QUERY = 4;
constexpr int MIN_PROBES = 8;

/* Far rows are those beyond the nearest quarter of a sample. About 1 in FAR_ROWS_PER_OUTLIER is
 * near enough to be a result. */
constexpr int FAR_SAMPLE_SIZE = 128;
constexpr int FAR_ROWS_PER_OUTLIER = 32;

/* Queries may or may not have near-duplicates in the index, so margins must cover both cases. */
enum { WITH_DUPLICATES, WITHOUT_DUPLICATES, CASE_COUNT };

static const size_t calibrated_ks[CALIBRATED_K_COUNT] = {1, 10, MAX_CALIBRATED_K};

/* Used if there are too few samples. A typical transformed vector's norm is at most 1. */
constexpr float FALLBACK_MARGIN = 2;

/* The largest squared distance of a near-duplicate, relative to mean_squared_residual. */
constexpr float DUPLICATE_DISTANCE = 0.05f;

/* The fraction of the queries whose bound exceeds max_calibrated_distance. */
constexpr double UNCALIBRATED_FRACTION = 0.05;

/* Results are the extreme outliers of far more rows than a sample has. This factor fits Gaussian
 * clusters. */
constexpr float OUTLIER_FACTOR = 1.5f;

typedef struct margin_samples {
    /* Sort keys: two for each true neighbor, and two for each query. */
    uint64_t *list_margins, *code_margins, *bounds, *centroid_gaps;
    atomic_size_t count, query_count, rows_before;
} margin_samples;

typedef struct calibrator {
    const vidx_context *context;
    vidx_snapshot snapshot;
    const vidx_segment *segment;
    const ivf_segment *index;
    const ivf2_calibration_set *calibration_set;
    uint32_t *slot_of_row;
    margin_samples samples[CASE_COUNT][CALIBRATED_K_COUNT];
    uint64_t *outlier_margins; /* sort keys, [query][far_row_count] */
    size_t far_sample_size, far_row_count;
} calibrator;

typedef struct workspace {
    ivf_block block;
    ivf2_query_state query_state;
    float *costs;
    uint32_t *rows_before;               /* for each list */
    uint64_t best[MAX_CALIBRATED_K + 1]; /* keys of the best estimates */
    size_t best_count;
} workspace;

/* Stratified sampling, which prefers a held-out row in each stratum. */
static vidx_status choose_queries(const vidx_context *context, const vidx_items *items,
                                  ivf2_calibration_set *calibration_set) {
    size_t query_count = vidx_min(MAX_QUERIES, items->count / ROWS_PER_QUERY),
           stratum_size = items->count / query_count;
    ivf_block block;
    VIDX_TRY(ivf_allocate_block(context, ivf_get_model(context), 1, &block));
    VIDX_ALLOCATE(context, calibration_set->rows, query_count);
    VIDX_ALLOCATE(context, calibration_set->neighbors, query_count);
    calibration_set->count = 0;
    for (size_t i = 0; i < query_count; i++) {
        uint32_t row = 0;
        for (size_t attempt = 0; attempt < stratum_size; attempt++) {
            row = (uint32_t)(i * items->count / query_count +
                             (vidx_scramble(i) % stratum_size + attempt) % stratum_size);
            if (ivf_is_held_out(context, vidx_vectors(context, items, row, 1)))
                break;
        }
        ivf_load_block(&block, items, nullptr, row, 1, true);
        calibration_set->rows[calibration_set->count] = row;
        calibration_set->count += !block.transformed->score_mapping.is_out_of_range;
    }
    return VIDX_OK;
}

static vidx_status init_workspace(void *argument, void *worker_state) {
    const calibrator *self = argument;
    const ivf_model *model = ivf_get_model(self->context);
    workspace *state = worker_state;
    VIDX_ALLOCATE(self->context, state->costs, model->query_centroids.count);
    VIDX_ALLOCATE(self->context, state->rows_before, model->query_centroids.count);
    VIDX_TRY(ivf_allocate_block(self->context, model, 2, &state->block));
    return ivf2_init_query_state(self->context, &self->snapshot, &state->query_state);
}

/* Sets state->rows_before up to the last neighbor's list, and returns the probe count that reaches
 * that list. */
static uint64_t count_rows_before(const calibrator *self, workspace *state,
                                  const uint32_t *neighbors) {
    float max_list_cost = -INFINITY;
    for (size_t i = 0; i < MAX_CALIBRATED_K; i++)
        max_list_cost =
            fmaxf(max_list_cost, state->costs[self->calibration_set->list_of_row[neighbors[i]]]);
    const uint64_t *keys;
    ivf_reset_list_iterator(&state->query_state.list_iterator, state->costs, 0);
    size_t count = ivf_get_next_lists(&state->query_state.list_iterator, SIZE_MAX, max_list_cost,
                                      &keys),
           probe_count = 0;
    for (uint32_t i = 0, rows = 0; i < count; i++) {
        uint32_t size = ivf_count_allowed_rows(self->segment, (uint32_t)keys[i]);
        state->rows_before[(uint32_t)keys[i]] = rows;
        rows += size;
        probe_count += size != 0;
    }
    return vidx_max(probe_count, MIN_PROBES);
}

static float estimate_row_cost(const calibrator *self, const workspace *state, uint32_t row) {
    pq_scan scan = state->query_state.scan;
    uint32_t slot = self->slot_of_row[row], slots[1 + VIDX_SPARE_LANES];
    pq_slot_range slot_range = {slot, slot + 1,
                                state->costs[self->calibration_set->list_of_row[row]] +
                                    state->block.transformed->cost_offset};
    float costs[1 + VIDX_SPARE_LANES] = {};
    scan.tiles = self->index->tiles;
    scan.limit = INFINITY;
    state->query_state.plugin_kernels->scan_pq4(&scan, &slot_range, 1, costs, slots);
    return costs[0];
}

/* The number of nearest rows that are near-duplicates of the query. */
static size_t count_duplicates(const calibrator *self, workspace *state, size_t query) {
    const ivf_model *model = state->query_state.model;
    uint32_t pair[] = {self->calibration_set->rows[query], 0};
    for (size_t rank = 0; rank < MAX_CALIBRATED_K; rank++) {
        pair[1] = self->calibration_set->neighbors[query][rank];
        ivf_load_block(&state->block, self->segment->items, pair, 0, 2, false);
        const ivf_transformed_vector *transformed = state->block.transformed;
        if (state->query_state.kernels->squared_distance(transformed[0].values,
                                                         transformed[1].values, model->dimension) >
            DUPLICATE_DISTANCE * model->mean_squared_residual)
            return rank;
    }
    return MAX_CALIBRATED_K;
}

/* The best estimates are those below the query state's bound, and then ties with it. */
static void sort_best(workspace *state) {
    const ivf2_query_state *query_state = &state->query_state;
    size_t count = 0;
    for (size_t i = 0; i < query_state->best_count && count < MAX_CALIBRATED_K; i++) {
        state->best[count] = vidx_float_key(query_state->best[i], (uint32_t)count);
        count += query_state->best[i] < query_state->bound;
    }
    for (; count <= MAX_CALIBRATED_K; count++)
        state->best[count] = vidx_float_key(query_state->bound, (uint32_t)count);
    vidx_sort_keys(state->best, count);
    state->best_count = count;
}

/* Removes `row` from the best estimates. */
static void remove_best_estimate(const calibrator *self, workspace *state, uint32_t row) {
    uint64_t *best = state->best;
    float estimate = estimate_row_cost(self, state, row);
    size_t index = 0, count = --state->best_count;
    while (index < count && vidx_key_value(best[index]) != estimate)
        index++;
    memmove(best + index, best + index + 1, (count - index) * sizeof *best);
}

static float get_list_distance(const calibrator *self, const workspace *state, uint32_t row) {
    return cost_to_distance(state->query_state.uses_inner_product,
                            state->costs[self->calibration_set->list_of_row[row]] +
                                state->query_state.transformed->cost_offset);
}

static void record_required_margins(const calibrator *self, const workspace *state,
                                    const uint32_t *neighbors, size_t count,
                                    margin_samples *samples_by_k) {
    const ivf2_query_state *query_state = &state->query_state;
    for (size_t i = 0; count && i < CALIBRATED_K_COUNT; i++) {
        margin_samples *samples = &samples_by_k[i];
        size_t k = vidx_min(calibrated_ks[i], count), index = atomic_fetch_add(&samples->count, k);
        float bound =
            cost_to_distance(query_state->uses_inner_product, vidx_key_value(state->best[k - 1]));
        size_t query = atomic_fetch_add(&samples->query_count, 1);
        samples->bounds[query] = vidx_float_key(bound, (uint32_t)query);
        samples->centroid_gaps[query] =
            vidx_float_key(query_state->first_list_distance - bound, (uint32_t)query);
        size_t rows_before = 0;
        for (const uint32_t *row = neighbors; row < neighbors + k; row++, index++) {
            uint32_t preceding_rows = state->rows_before[self->calibration_set->list_of_row[*row]];
            float list_margin = get_list_distance(self, state, *row) +
                                compute_scan_penalty(query_state->penalty_rate, preceding_rows) -
                                bound;
            rows_before += preceding_rows;
            /* A query always scans its first list. */
            samples->list_margins[index] =
                vidx_float_key(preceding_rows ? list_margin : -FALLBACK_MARGIN, (uint32_t)index);
            samples->code_margins[index] =
                vidx_float_key(cost_to_distance(query_state->uses_inner_product,
                                                estimate_row_cost(self, state, *row)) -
                                   bound,
                               (uint32_t)index);
        }
        samples->rows_before += rows_before;
    }
}

/* A far row's outlier margin is how much nearer it is than its list's distance predicts. */
static void record_outlier_margins(const calibrator *self, const workspace *state, size_t query) {
    const ivf2_query_state *query_state = &state->query_state;
    const ivf2_calibration_set *calibration_set = self->calibration_set;
    const vidx_items *items = self->segment->items;
    vidx_scorer scorer = vidx_scorer_for(
        self->context, vidx_vectors(self->context, items, calibration_set->rows[query], 1));
    uint64_t sample_costs[FAR_SAMPLE_SIZE];
    for (size_t i = 0; i < self->far_sample_size; i++) {
        uint32_t row =
            calibration_set->rows[(query + i * calibration_set->count / self->far_sample_size) %
                                  calibration_set->count];
        double score = vidx_score(&scorer, vidx_vectors(self->context, items, row, 1));
        sample_costs[i] =
            vidx_float_key(ivf_score_to_cost(&query_state->transformed->score_mapping, score), row);
    }
    vidx_select_least(sample_costs, self->far_sample_size,
                      self->far_sample_size - self->far_row_count);
    size_t index = query * self->far_row_count;
    for (size_t i = self->far_sample_size - self->far_row_count; i < self->far_sample_size;
         i++, index++) {
        float distance = get_list_distance(self, state, (uint32_t)sample_costs[i]);
        float expected = distance + get_far_row_excess(query_state->uses_inner_product,
                                                       query_state->model, distance);
        self->outlier_margins[index] =
            vidx_float_key(expected - cost_to_distance(query_state->uses_inner_product,
                                                       vidx_key_value(sample_costs[i])),
                           (uint32_t)index);
    }
}

static vidx_status measure_query(void *argument, size_t query, void *worker_state) {
    calibrator *self = argument;
    workspace *state = worker_state;
    ivf2_query_state *query_state = &state->query_state;
    size_t duplicate_count = count_duplicates(self, state, query);
    const uint32_t *neighbors = self->calibration_set->neighbors[query];
    ivf_load_block(&state->block, self->segment->items, self->calibration_set->rows, query, 1,
                   true);
    query_state->kernels->byte_products(&query_state->model->query_centroids,
                                        state->block.centroid_space_rows, 1, state->costs);
    query_state->probe_count = count_rows_before(self, state, neighbors);
    query_state->k = MAX_CALIBRATED_K + 1;
    query_state->bound = INFINITY;
    VIDX_TRY(ivf2_scan_lists(query_state, state->block.transformed, state->costs));
    sort_best(state);
    remove_best_estimate(self, state, self->calibration_set->rows[query]);
    record_required_margins(self, state, neighbors, MAX_CALIBRATED_K,
                            self->samples[WITH_DUPLICATES]);
    for (size_t i = 0; i < duplicate_count; i++)
        remove_best_estimate(self, state, neighbors[i]);
    record_required_margins(self, state, neighbors + duplicate_count,
                            MAX_CALIBRATED_K - duplicate_count, self->samples[WITHOUT_DUPLICATES]);
    record_outlier_margins(self, state, query);
    return VIDX_OK;
}

/* Returns the value that the fraction `tail_fraction` of `sorted` exceeds. Beyond the last few
 * samples, it extrapolates an exponential tail. */
static float get_upper_quantile(const uint64_t *sorted, size_t count, double tail_fraction) {
    constexpr int LAST_RANK = 2;
    constexpr int FIT_RANK = 16;
    double tail_count = tail_fraction * (double)count;
    if (count < FIT_RANK)
        return FALLBACK_MARGIN;
    if (tail_count >= LAST_RANK)
        return vidx_key_value(sorted[count - (size_t)tail_count]);
    float last = vidx_key_value(sorted[count - LAST_RANK]),
          increase_per_halving =
              (last - fmaxf(vidx_key_value(sorted[count - FIT_RANK]), last - FALLBACK_MARGIN / 4)) /
              3;
    return last + increase_per_halving * approximate_log2((float)(LAST_RANK / tail_count));
}

/* Tukey's upper fence, which holds while up to a quarter of the rows are in tight clusters. */
static float compute_max_centroid_gap(const margin_samples *samples) {
    float upper_quartile = get_upper_quantile(samples->centroid_gaps, samples->query_count, 0.25);
    return upper_quartile +
           1.5f * (upper_quartile -
                   get_upper_quantile(samples->centroid_gaps, samples->query_count, 0.75));
}

/* The fraction of the allowed misses that goes to the list margin. The stage that reads more bytes
 * costs more to widen, so it may miss more. A scan goes about three times as far as the mean
 * neighbor. */
static double compute_list_miss_fraction(const ivf_model *model, const margin_samples *samples,
                                         size_t k) {
    double scanned_bytes = 3.0 * model->code_bytes * (double)samples->rows_before /
                           (double)vidx_max(samples->count, 1);
    double reranked_bytes = 3.0 * model->dimension * (double)k;
    return fmin(fmax(scanned_bytes / (scanned_bytes + reranked_bytes), 0.3), 0.9);
}

static void compute_quantiles(calibrator *self, ivf2_calibration *calibration) {
    size_t far_count = self->calibration_set->count * self->far_row_count;
    vidx_sort_keys(self->outlier_margins, far_count);
    for (size_t i = 0; i < CALIBRATED_K_COUNT; i++) {
        for (size_t duplicate_case = 0; duplicate_case < CASE_COUNT; duplicate_case++) {
            const margin_samples *samples = &self->samples[duplicate_case][i];
            vidx_sort_keys(samples->list_margins, samples->count);
            vidx_sort_keys(samples->code_margins, samples->count);
            vidx_sort_keys(samples->bounds, samples->query_count);
            vidx_sort_keys(samples->centroid_gaps, samples->query_count);
            float max_calibrated_distance =
                get_upper_quantile(samples->bounds, samples->query_count, UNCALIBRATED_FRACTION);
            double miss_rate = 1, list_fraction = compute_list_miss_fraction(
                                      ivf_get_model(self->context), samples, calibrated_ks[i]);
            for (ivf2_margins *level = calibration->margins[i];
                 level < calibration->margins[i] + MISS_LEVEL_COUNT; level++) {
                ivf2_margins margins = {get_upper_quantile(samples->list_margins, samples->count,
                                                           miss_rate * list_fraction),
                                        get_upper_quantile(samples->code_margins, samples->count,
                                                           miss_rate * (1 - list_fraction)),
                                        max_calibrated_distance,
                                        OUTLIER_FACTOR *
                                            get_upper_quantile(self->outlier_margins, far_count,
                                                               miss_rate / FAR_ROWS_PER_OUTLIER),
                                        compute_max_centroid_gap(samples)};
                *level = duplicate_case ? ivf2_widen_margins(*level, margins) : margins;
                miss_rate *= M_SQRT1_2;
            }
        }
    }
}

vidx_status ivf2_calibrate(const vidx_context *context, const vidx_items *items,
                           ivf2_calibration_set *calibration_set, ivf_segment *index) {
    vidx_file file = {.size = sizeof file, .state = index};
    const vidx_segment *segment =
        &(vidx_segment){sizeof *segment, items, &file, .allowed = items->count};
    calibrator self = {context,
                       {sizeof self.snapshot, 1, &segment, nullptr},
                       segment,
                       index,
                       .calibration_set = calibration_set};
    VIDX_TRY(choose_queries(context, items, calibration_set));
    VIDX_TRY(ivf2_find_ground_truth(context, segment, calibration_set));
    VIDX_ALLOCATE(context, self.slot_of_row, items->count);
    for (size_t list = 0; list < ivf_get_model(context)->centroids.count; list++)
        for (uint32_t slot = index->lists[list].first; slot < index->lists[list].end; slot++)
            self.slot_of_row[index->rows[slot]] = slot;
    for (size_t duplicate_case = 0; duplicate_case < CASE_COUNT; duplicate_case++) {
        for (size_t i = 0; i < CALIBRATED_K_COUNT; i++) {
            VIDX_ALLOCATE(context, self.samples[duplicate_case][i].list_margins,
                          calibration_set->count * calibrated_ks[i]);
            VIDX_ALLOCATE(context, self.samples[duplicate_case][i].code_margins,
                          calibration_set->count * calibrated_ks[i]);
            VIDX_ALLOCATE(context, self.samples[duplicate_case][i].bounds, calibration_set->count);
            VIDX_ALLOCATE(context, self.samples[duplicate_case][i].centroid_gaps,
                          calibration_set->count);
        }
    }
    self.far_sample_size = vidx_min(FAR_SAMPLE_SIZE, calibration_set->count);
    self.far_row_count = self.far_sample_size * 3 / 4;
    VIDX_ALLOCATE(context, self.outlier_margins, calibration_set->count * self.far_row_count);
    vidx_workers workers = {context, sizeof(workspace), init_workspace, &self, nullptr};
    VIDX_TRY(vidx_workers_run(&workers, calibration_set->count, measure_query));
    ivf2_calibration *calibration;
    VIDX_ALLOCATE(context, calibration, 1);
    compute_quantiles(&self, calibration);
    index->calibration = calibration;
    return VIDX_OK;
}
