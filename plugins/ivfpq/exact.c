/* Exact search of the raw vectors, for when there is no model or the lists would be slower. */
#include "ivf.h"

#include <vidx/workers.h>

/* Scoring a raw vector costs about as much as scanning this many PQ codes. */
constexpr int CODES_PER_RAW_VECTOR = 256;

uint64_t ivf_count_rows(const vidx_snapshot *snapshot) {
    uint64_t rows = 0;
    for (uint32_t i = 0; i < snapshot->segment_count; i++)
        rows += snapshot->segments[i]->items->count;
    return rows;
}

bool ivf_prefers_exact_search(const vidx_context *context, const vidx_snapshot *snapshot,
                              const vidx_query *query) {
    uint64_t rows = ivf_count_rows(snapshot), allowed = vidx_allowed_items(snapshot);
    return !context->model || allowed <= rows / CODES_PER_RAW_VECTOR ||
           (isinf(query->radius) && allowed <= 2 * query->k);
}

void ivf_flush_score_queue(ivf_score_queue *self) {
    const float *raw_vectors[VIDX_SCORES_AT_ONCE];
    size_t count = self->pending_count, i = 0;
    if (!count)
        return;
    do
        raw_vectors[i] = vidx_vectors(
            self->context, self->snapshot->segments[self->pending_rows[i].segment_index]->items,
            self->pending_rows[i].row, 1);
    while (++i < count);
    vidx_scorer scorer = self->scorer;
    vidx_score_many(&scorer, raw_vectors, count, self->scores);
    for (i = 0; i < count; i++)
        vidx_topk_offer(self->best, self->scores[i],
                        self->snapshot->segments[self->pending_rows[i].segment_index],
                        self->pending_rows[i].segment_index, self->pending_rows[i].row);
    self->pending_count = 0;
}

void ivf_init_score_queue(ivf_score_queue *self, const vidx_context *context,
                          const vidx_snapshot *snapshot, const float *query, vidx_topk *best) {
    self->context = context;
    self->snapshot = snapshot;
    self->scorer = vidx_scorer_for(context, query);
    self->best = best;
    self->pending_count = 0;
}

void ivf_search_exact(const vidx_context *context, const vidx_snapshot *snapshot,
                      const float *query, vidx_topk *best) {
    ivf_score_queue score_queue;
    ivf_init_score_queue(&score_queue, context, snapshot, query, best);
    for (uint32_t segment_index = 0; segment_index < snapshot->segment_count; segment_index++) {
        const vidx_segment *segment = snapshot->segments[segment_index];
        for (uint32_t first = 0; first < segment->items->count; first += 64)
            for (uint64_t rows = vidx_allowed_from(segment, first); rows; rows &= rows - 1)
                ivf_enqueue_row(
                    &score_queue,
                    (ivf_row_ref){segment_index, first + (uint32_t)__builtin_ctzll(rows)});
        context->host->count(context, segment->allowed, segment->allowed);
    }
    ivf_flush_score_queue(&score_queue);
}

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
} search_context;

static vidx_status init_topk(void *argument, void *best) {
    const search_context *self = argument;
    vidx_topk_start(best, self->context, self->query);
    return VIDX_OK;
}

static vidx_status search_one(void *argument, size_t row, void *best) {
    const search_context *self = argument;
    ivf_search_exact(self->context, self->snapshot,
                     vidx_vectors(self->context, self->query->items, (uint32_t)row, 1), best);
    return vidx_topk_emit(best, (uint32_t)row);
}

static vidx_status init_scanner(void *argument, void *scanner) {
    const search_context *self = argument;
    return vidx_scanner_make(self->context, self->query, scanner);
}

static vidx_status scan_batch(void *argument, size_t batch_index, void *workspace) {
    const vidx_snapshot *snapshot = ((const search_context *)argument)->snapshot;
    vidx_scanner *scanner = workspace;
    vidx_scanner_load(scanner, batch_index);
    for (uint32_t segment_index = 0; segment_index < snapshot->segment_count; segment_index++) {
        const vidx_segment *segment = snapshot->segments[segment_index];
        vidx_scan(scanner, segment, segment_index,
                  ((const ivf_segment *)segment->file->state)->scan_codes);
    }
    for (uint32_t i = 0; i < scanner->count; i++)
        VIDX_TRY(vidx_topk_emit(&scanner->probes[i].best, scanner->first + i));
    return VIDX_OK;
}

/* vidx_scan scores every row that enters the running top k, which for a large k is most rows. */
static bool should_scan_codes(const vidx_snapshot *snapshot, const vidx_query *query) {
    for (uint32_t i = 0; i < snapshot->segment_count; i++)
        if (!((const ivf_segment *)snapshot->segments[i]->file->state)->scan_codes)
            return false;
    return isfinite(query->radius) || vidx_allowed_items(snapshot) > 4 * query->k;
}

vidx_status ivf_query_exact(const vidx_context *context, const vidx_snapshot *snapshot,
                            const vidx_query *query) {
    search_context self = {context, snapshot, query};
    uint32_t count = query->items->count;
    if (!should_scan_codes(snapshot, query))
        return vidx_workers_run(
            &(vidx_workers){context, sizeof(vidx_topk), init_topk, &self, nullptr}, count,
            search_one);
    return vidx_workers_run(
        &(vidx_workers){context, sizeof(vidx_scanner), init_scanner, &self, nullptr},
        vidx_divide_up(count, VIDX_SCAN_QUERIES), scan_batch);
}
