/* Exhaustive search for the calibration queries. An 8-bit matrix product discards the rows that are
 * over five standard deviations of its error from being neighbors, and the other rows are scored
 * from their raw vectors. */
#include "v2.h"

#include <float.h>
#include <vidx/workers.h>

constexpr int PANEL_SIZE = VIDX_BYTE_PANEL;
constexpr int DEVIATION_COUNT = 5;

constexpr float NO_LIMIT = 0x1p100f;

typedef struct search_context {
    const vidx_context *context;
    const vidx_segment *segment;
    const ivf2_calibration_set *calibration_set;
} search_context;

/* A panel of queries, one per column. A column's bias is its query's squared norm minus its limit,
 * so that all columns share one threshold. */
typedef struct query_panel {
    const search_context *search;
    const uint32_t *rows;
    bool uses_inner_product;
    vidx_query query;
    ivf_block block;
    vidx_byte_columns columns;
    vidx_topk best[PANEL_SIZE];
    vidx_scorer scorers[PANEL_SIZE];
    float squared_norms[PANEL_SIZE], limits[PANEL_SIZE], steps[PANEL_SIZE];
} query_panel;

static vidx_status init_workspace(void *argument, void *workspace) {
    const search_context *search = argument;
    const vidx_context *context = search->context;
    query_panel *self = workspace;
    self->search = search;
    self->uses_inner_product = is_inner_product(context);
    self->query = (vidx_query){.k = MAX_CALIBRATED_K,
                               .radius = context->schema->metric == VIDX_L2 ? INFINITY : -INFINITY};
    self->columns =
        (vidx_byte_columns){.count = PANEL_SIZE, .depth = ivf_get_model(context)->projection.depth};
    return ivf_allocate_block(context, ivf_get_model(context), PANEL_SIZE, &self->block);
}

static void update_limit(query_panel *self, size_t query) {
    const vidx_topk *best = &self->best[query];
    self->limits[query] = fminf(
        ivf_score_to_cost(&self->block.transformed[query].score_mapping, best->sign * best->limit),
        NO_LIMIT);
    ((float *)self->columns.biases)[query] = self->squared_norms[query] - self->limits[query];
}

static float compute_threshold(const query_panel *self, float limit, float query_step,
                               const vidx_byte_row *row, float squared_norm) {
    /* Rounding adds a twelfth of the squared step to each squared difference. */
    float excess = (float)self->block.model->dimension / 12 *
                   (query_step * query_step + row->step * row->step);
    /* An infinite threshold would pass the unused columns. */
    return fminf(FLT_MAX, DEVIATION_COUNT * estimate_quantization_error(self->uses_inner_product,
                                                                        limit, squared_norm,
                                                                        query_step, row->step) +
                              (self->uses_inner_product ? 0 : excess - squared_norm));
}

static void search_chunk(query_panel *self, uint32_t first, size_t count) {
    const search_context *search = self->search;
    const vidx_kernels *kernels = self->block.kernels;
    const vidx_byte_row *rows = search->calibration_set->byte_rows + first;
    float costs[BLOCK_ROWS][PANEL_SIZE];
    float max_limit = kernels->largest(self->limits, 1, self->block.count, 0),
          max_step = kernels->largest(self->steps, 1, self->block.count, 0);
    kernels->byte_products(&self->columns, rows, count, costs[0]);
    for (uint32_t i = 0, row = first; i < count; i++, row++) {
        uint32_t passing_queries[PANEL_SIZE + VIDX_SPARE_LANES];
        float squared_norm = search->calibration_set->quantized_squared_norms[row];
        size_t passing_count = kernels->places_between(
            costs[i], PANEL_SIZE, -INFINITY,
            compute_threshold(self, max_limit, max_step, &rows[i], squared_norm), passing_queries);
        for (const uint32_t *query = passing_queries; query < passing_queries + passing_count;
             query++) {
            if (self->rows[*query] == row ||
                costs[i][*query] > compute_threshold(self, self->limits[*query],
                                                     self->steps[*query], &rows[i], squared_norm))
                continue;
            const float *raw_vector = vidx_vectors(search->context, search->segment->items, row, 1);
            vidx_topk_offer(&self->best[*query], vidx_score(&self->scorers[*query], raw_vector),
                            search->segment, 0, row);
            update_limit(self, *query);
        }
    }
}

/* A fallback: with a degenerate model, too few rows pass the threshold. */
static void search_all_rows(query_panel *self, size_t query) {
    const search_context *search = self->search;
    const vidx_items *items = search->segment->items;
    vidx_topk *best = &self->best[query];
    vidx_topk_clear(best);
    for (uint32_t row = 0; row < items->count; row++)
        if (row != self->rows[query])
            vidx_topk_offer(
                best,
                vidx_score(&self->scorers[query], vidx_vectors(search->context, items, row, 1)),
                search->segment, 0, row);
}

static vidx_status search_panel(void *argument, size_t task, void *workspace) {
    const search_context *search = argument;
    const vidx_context *context = search->context;
    const vidx_items *items = search->segment->items;
    query_panel *self = workspace;
    size_t count = vidx_min(PANEL_SIZE, search->calibration_set->count - task * PANEL_SIZE);
    self->rows = search->calibration_set->rows + task * PANEL_SIZE;
    ivf_load_block(&self->block, items, self->rows, 0, count, true);
    VIDX_TRY(ivf_allocate_columns(context, &self->columns, INFINITY));
    for (size_t i = 0; i < count; i++) {
        float squared_norm =
            ivf_set_column(self->block.kernels, &self->columns, i,
                           self->block.transformed[i].values, self->block.model->dimension, -2);
        self->squared_norms[i] = self->uses_inner_product ? 0 : squared_norm;
        self->steps[i] = self->columns.steps[i] / -2;
        self->scorers[i] = vidx_scorer_for(context, vidx_vectors(context, items, self->rows[i], 1));
        vidx_topk_start(&self->best[i], context, &self->query);
        update_limit(self, i);
    }
    /* A scattered order finds tight limits early, even if similar rows are adjacent. */
    size_t block_count = vidx_divide_up(items->count, BLOCK_ROWS);
    for (size_t i = 0; i < block_count; i++) {
        size_t first = i * UINT64_C(2654435761) % block_count * BLOCK_ROWS; /* a prime */
        search_chunk(self, (uint32_t)first, vidx_min(BLOCK_ROWS, items->count - first));
    }
    for (size_t i = 0; i < count; i++) {
        if (self->best[i].count < MAX_CALIBRATED_K)
            search_all_rows(self, i);
        vidx_topk_settle(&self->best[i]);
        if (self->best[i].out_of_memory)
            return VIDX_NO_MEMORY;
        for (size_t rank = 0; rank < MAX_CALIBRATED_K; rank++)
            search->calibration_set->neighbors[task * PANEL_SIZE + i][rank] =
                self->best[i].hits[rank].row;
    }
    return VIDX_OK;
}

vidx_status ivf2_find_ground_truth(const vidx_context *context, const vidx_segment *segment,
                                   const ivf2_calibration_set *calibration_set) {
    vidx_workers workers = {context, sizeof(query_panel), init_workspace,
                            &(search_context){context, segment, calibration_set}, nullptr};
    return vidx_workers_run(&workers, vidx_divide_up(calibration_set->count, PANEL_SIZE),
                            search_panel);
}
