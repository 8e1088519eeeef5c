/* Scans the major parts of a segment, then evaluates its rows in order of increasing distance,
 * until no remaining bound is better than the k-th best score. */
#include "v1.h"

#include <math.h>
#include <vidx/topk.h>
#include <vidx/workers.h>

constexpr int TILES_PER_TASK = 2048;
constexpr int CANDIDATE_BATCH = 128;

/* Bounds all float64 rounding, here and in the reference score: at most 2^16 terms of magnitude up
 * to 1, each with an error of 2^-53. */
constexpr double TOLERANCE = 1e-9;

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    const vidx_kernels *kernels;
    hn1_layout layout;
    size_t max_tile_count;
    const hn_kernels *plugin_kernels;
} search_context;

/* The state of one query, which searches one segment at a time. */
typedef struct query_state {
    const search_context *search;
    vidx_topk topk;
    vidx_scorer scorer;
    float *query_buffer, *item_buffer;
    uint8_t *major_query;
    int8_t *minor_query;
    hn1_norms norms;
    vidx_quantised minor_quantization;

    uint32_t segment_index;
    const vidx_segment *segment;
    const hn1_segment *codes;
    uint16_t *distances, *tile_minima; /* for each row; for each tile */
    uint32_t candidates[CANDIDATE_BATCH + TILE_ROWS], candidate_count;
    uint64_t evaluated_count;
} query_state;

static size_t get_tile_count(const hn1_segment *codes) {
    return vidx_divide_up(codes->row_count, TILE_ROWS);
}

/* For the major parts q and x, q.x = (|q|^2 + |x|^2 - |q - x|^2) / 2. By the triangle inequality,
 * |q - x| is at least the distance between their codes minus both quantization errors. */
static double compute_major_bound(const query_state *self, uint16_t code_distance) {
    const hn1_norms *query = &self->norms, *items = &self->codes->norms;
    double distance = sqrt(code_distance) / MAJOR_SCALE - query->major_error - items->major_error;
    return (square(query->major_norm) + square(items->major_norm) -
            (distance > 0 ? distance * distance : 0)) /
           2;
}

/* Returns the maximum code distance of a result, or -1, by solving major bound + |q'| |x'| >= k-th
 * best score, where q' and x' are the minor parts. The product of their norms is the paper's alpha.
 * A bound that ties passes, since the lower id wins. */
static int32_t get_distance_limit(const query_state *self) {
    const hn1_norms *query = &self->norms, *items = &self->codes->norms;
    double squared_distance =
        square(query->major_norm) + square(items->major_norm) +
        2 * (query->minor_norm * items->minor_norm + TOLERANCE + self->topk.limit);
    if (squared_distance < 0)
        return -1;
    double distance = sqrt(squared_distance) + query->major_error + items->major_error;
    return (int32_t)fmin(square(distance * MAJOR_SCALE), UINT16_MAX);
}

/* With decoded minor parts Q and X, q.x = Q.X + Q.(x - X) + (q - Q).x, and Cauchy-Schwarz bounds
 * the last two terms. */
static double compute_minor_bound(const query_state *self, uint32_t row, int32_t code_dot) {
    const uint8_t *trailer = self->codes->minor_codes +
                             (row + 1) * self->search->layout.minor_stride - MINOR_TRAILER_BYTES;
    return (double)vidx_get_f32(trailer) * self->minor_quantization.step *
               (code_dot - VIDX_CODE_ZERO * self->minor_quantization.sum) +
           (self->norms.minor_norm + self->minor_quantization.error) *
               vidx_get_f32(trailer + sizeof(float)) +
           self->minor_quantization.error * self->codes->norms.minor_norm;
}

static void evaluate_candidates(query_state *self) {
    const search_context *search = self->search;
    int32_t dots[CANDIDATE_BATCH + TILE_ROWS];
    search->kernels->code_dots(self->codes->minor_codes, search->layout.minor_stride,
                               self->candidates, self->candidate_count, self->minor_query,
                               search->layout.minor_stride, false, dots);
    for (uint32_t i = 0; i < self->candidate_count; i++) {
        uint32_t row = self->candidates[i];
        double bound = compute_major_bound(self, self->distances[row]) +
                       compute_minor_bound(self, row, dots[i]) + TOLERANCE;
        if (-bound > self->topk.limit)
            continue;
        const float *item =
            vidx_scored_vector(search->context, self->segment->items, row, self->item_buffer);
        vidx_topk_offer(&self->topk, vidx_score(&self->scorer, item), self->segment,
                        self->segment_index, row);
    }
    vidx_topk_settle(&self->topk);
    self->evaluated_count += self->candidate_count;
    self->candidate_count = 0;
}

static uint32_t get_allowed_rows(const query_state *self, size_t tile) {
    return (uint32_t)(vidx_allowed_from(self->segment, (uint32_t)tile / 2 * 64) >>
                      tile % 2 * TILE_ROWS);
}

/* Evaluates the rows with previous_limit < code distance <= limit. */
static void evaluate_shell(query_state *self, int32_t previous_limit, int32_t limit) {
    const hn_kernels *kernels = self->search->plugin_kernels;
    size_t tile_count = get_tile_count(self->codes);
    for (size_t group = 0; group < tile_count && limit > previous_limit; group += TILE_ROWS) {
        for (uint32_t tile_mask =
                 kernels->mask_distances(self->tile_minima + group, (uint16_t)limit);
             tile_mask; tile_mask &= tile_mask - 1) {
            size_t tile = group + __builtin_ctz(tile_mask);
            if (tile >= tile_count)
                break;
            const uint16_t *distances = self->distances + tile * TILE_ROWS;
            uint32_t row_mask =
                kernels->mask_distances(distances, (uint16_t)limit) & get_allowed_rows(self, tile);
            for (; row_mask; row_mask &= row_mask - 1) {
                self->candidates[self->candidate_count] =
                    (uint32_t)tile * TILE_ROWS + __builtin_ctz(row_mask);
                self->candidate_count += distances[__builtin_ctz(row_mask)] > previous_limit;
            }
            if (self->candidate_count >= CANDIDATE_BATCH)
                evaluate_candidates(self);
        }
    }
    evaluate_candidates(self);
}

static vidx_status scan_tiles(void *argument, size_t task, uint32_t) {
    const query_state *self = argument;
    size_t first = task * TILES_PER_TASK, pair_count = self->search->layout.pair_count;
    self->search->plugin_kernels->compute_tile_distances(
        self->codes->major_tiles + first * TILE_ROWS * 2 * pair_count,
        vidx_min(TILES_PER_TASK, get_tile_count(self->codes) - first), pair_count,
        self->major_query, self->distances + first * TILE_ROWS, self->tile_minima + first);
    return VIDX_OK;
}

static vidx_status search_segment(query_state *self) {
    size_t tile_count = get_tile_count(self->codes);
    VIDX_TRY(vidx_parallel_for(self->search->context, vidx_divide_up(tile_count, TILES_PER_TASK),
                               scan_tiles, self));
    memset(self->tile_minima + tile_count, 0xff, TILE_ROWS * sizeof *self->tile_minima);
    uint16_t min_distance = UINT16_MAX;
    for (size_t tile = 0; tile < tile_count; tile++)
        min_distance =
            self->tile_minima[tile] < min_distance ? self->tile_minima[tile] : min_distance;
    /* The first shell holds the nearest rows. Each later shell doubles the squared distance, up to
     * the current limit. */
    int32_t previous_limit = -1;
    for (int32_t shell_limit = min_distance; previous_limit < get_distance_limit(self);
         shell_limit = 2 * shell_limit + 64) {
        int32_t limit = get_distance_limit(self);
        shell_limit = shell_limit < limit ? shell_limit : limit;
        evaluate_shell(self, previous_limit, shell_limit);
        previous_limit = shell_limit;
    }
    return VIDX_OK;
}

static vidx_status init_query_state(void *argument, void *workspace) {
    const search_context *search = argument;
    const vidx_context *context = search->context;
    query_state *self = workspace;
    *self = (query_state){.search = search};
    VIDX_ALLOCATE(context, self->query_buffer, context->schema->dimension);
    VIDX_ALLOCATE(context, self->item_buffer, context->schema->dimension);
    VIDX_ALLOCATE(context, self->major_query, 2 * search->layout.pair_count);
    VIDX_ALLOCATE(context, self->minor_query, search->layout.minor_stride);
    VIDX_ALLOCATE(context, self->distances, search->max_tile_count * TILE_ROWS);
    VIDX_ALLOCATE(context, self->tile_minima, search->max_tile_count + TILE_ROWS);
    memset(self->minor_query, 0, search->layout.minor_stride);
    vidx_topk_start(&self->topk, context, search->query);
    return VIDX_OK;
}

static vidx_status search_one_query(void *argument, size_t row, void *workspace) {
    const search_context *search = argument;
    const vidx_context *context = search->context;
    query_state *self = workspace;
    const float *query =
        vidx_scored_vector(context, search->query->items, (uint32_t)row, self->query_buffer);
    self->scorer = vidx_scorer_for(context, query);
    self->norms = hn1_encode_major(search->kernels, &search->layout, query, self->major_query);
    self->minor_quantization = search->kernels->quantise(
        query + search->layout.major_dims, search->layout.minor_dims, 0,
        search->kernels->query_code_limit, 0, (uint8_t *)self->minor_query);
    for (self->segment_index = 0; self->segment_index < search->snapshot->segment_count;
         self->segment_index++) {
        self->segment = search->snapshot->segments[self->segment_index];
        self->codes = self->segment->file->state;
        self->evaluated_count = 0;
        if (self->segment->allowed)
            VIDX_TRY(search_segment(self));
        context->host->count(context, self->segment->allowed, self->evaluated_count);
    }
    return vidx_topk_emit(&self->topk, (uint32_t)row);
}

vidx_status hn1_query(const vidx_context *context, const vidx_snapshot *snapshot,
                      const vidx_query *query) {
    search_context self = {context,
                           snapshot,
                           query,
                           vidx_kernels_at(context->simd),
                           hn1_get_layout(context),
                           .plugin_kernels = hn_get_kernels(context->simd)};
    for (uint32_t i = 0; i < snapshot->segment_count; i++)
        self.max_tile_count =
            vidx_max(self.max_tile_count, get_tile_count(snapshot->segments[i]->file->state));
    vidx_workers workers = {context, sizeof(query_state), init_query_state, &self, nullptr};
    return vidx_workers_run(&workers, query->items->count, search_one_query);
}
