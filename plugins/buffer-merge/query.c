/* Searches the main backend first. Its hits get reference scores, which are comparable with those
 * of the write buffer and give its scan an initial threshold. */
#include "buffer.h"

#include <inttypes.h>
#include <math.h>
#include <vidx/workers.h>

typedef struct query_result {
    vidx_hit *hits;
    size_t count;
} query_result;

typedef struct search_context {
    const vidx_context *context, *main_context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    query_result *results; /* the main backend's, for each query */
    /* k hits for each query; null in a radius search, where k can be far too large. */
    vidx_hit *hit_buffer;
} search_context;

static bool is_valid_hit(const vidx_snapshot *snapshot, const vidx_hit *hit) {
    if (hit->segment >= snapshot->segment_count)
        return false;
    const vidx_items *items = snapshot->segments[hit->segment]->items;
    return hit->row < items->count && hit->id == vidx_item_id(items, hit->row);
}

static vidx_status store_main_result(const vidx_query *query, uint32_t row, const vidx_hit *hits,
                                     size_t count) {
    const search_context *self = query->receiver;
    const char *main_name = self->context->values[MAIN].text;
    if (row >= query->items->count)
        return VIDX_FAIL(self->context, VIDX_BAD_PLUGIN,
                         "%s emitted hits for query %u, but the batch has %u queries", main_name,
                         row, query->items->count);
    for (size_t i = 0; i < count; i++)
        if (!is_valid_hit(self->snapshot, &hits[i]))
            return VIDX_FAIL(self->context, VIDX_BAD_PLUGIN,
                             "%s emitted a hit whose id %" PRId64
                             " is not at its segment %u, row %u",
                             main_name, hits[i].id, hits[i].segment, hits[i].row);
    query_result *result = &self->results[row];
    count = vidx_min(count, self->query->k);
    if (self->hit_buffer)
        result->hits = self->hit_buffer + row * self->query->k;
    else
        VIDX_ALLOCATE(self->context, result->hits, count);
    for (result->count = 0; result->count < count; result->count++)
        result->hits[result->count] = hits[result->count];
    return VIDX_OK;
}

static vidx_status search_main(const search_context *self, vidx_query query) {
    uint32_t count = self->snapshot->segment_count;
    vidx_segment *segments;
    const vidx_segment **pointers;
    uint64_t allowed = vidx_allowed_items(self->snapshot);
    VIDX_ALLOCATE(self->context, segments, count);
    VIDX_ALLOCATE(self->context, pointers, count);
    for (uint32_t i = 0; i < count; i++) {
        segments[i] = unwrap_segment(self->snapshot->segments[i]);
        pointers[i] = &segments[i];
    }
    query.size = sizeof query;
    query.k = vidx_min(query.k, allowed);
    vidx_snapshot main_snapshot = {sizeof main_snapshot, count, pointers, nullptr};
    return allowed ? self->main_context->backend->query(self->main_context, &main_snapshot, &query)
                   : VIDX_OK;
}

static vidx_status init_scanner(void *argument, void *scanner) {
    const search_context *self = argument;
    return vidx_scanner_make(self->main_context, self->query, scanner);
}

static void rescore_hits(const search_context *self, const vidx_scorer *scorer,
                         const query_result *result, float *scratch) {
    const vidx_segment *const *segments = self->snapshot->segments;
    for (vidx_hit *hit = result->hits, *end = hit + result->count; hit < end; hit++) {
        if (hit + 1 < end)
            vidx_prefetch_vector(self->context, segments[hit[1].segment]->items, hit[1].row);
        hit->score =
            vidx_score(scorer, vidx_scored_vector(self->main_context, segments[hit->segment]->items,
                                                  hit->row, scratch));
    }
}

static void start_scan(const search_context *self, vidx_scan_probe *probe,
                       const query_result *result, float *scratch) {
    probe->waiting = result->hits;
    probe->waiting_count = result->count;
    if (result->count && !self->main_context->backend->reference_scores) {
        rescore_hits(self, &probe->scorer, result, scratch);
        vidx_scan_admit_waiting(probe);
    } else if (result->count == self->query->k) {
        vidx_topk_cap(&probe->best, result->hits[result->count - 1].score);
    }
}

static vidx_status emit_result(const search_context *self, vidx_scan_probe *probe, uint32_t row) {
    if (!probe->waiting_count)
        return vidx_topk_emit(&probe->best, row);
    vidx_topk_clear(&probe->best);
    return self->query->emit(self->query, row, probe->waiting, probe->waiting_count);
}

static vidx_status search_query_group(void *argument, size_t task, void *workspace) {
    const search_context *self = argument;
    const vidx_segment *write_buffer = self->snapshot->tail;
    vidx_scanner *scanner = workspace;
    vidx_scanner_load(scanner, task);
    for (uint32_t i = 0; i < scanner->count; i++)
        start_scan(self, &scanner->probes[i], &self->results[scanner->first + i], scanner->room);
    if (write_buffer)
        vidx_scan(scanner, write_buffer, self->snapshot->segment_count, write_buffer->file->bytes);
    for (uint32_t i = 0; i < scanner->count; i++)
        VIDX_TRY(emit_result(self, &scanner->probes[i], scanner->first + i));
    return VIDX_OK;
}

vidx_status buffer_search(const vidx_context *context, const vidx_snapshot *snapshot,
                          const vidx_query *query) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    search_context self = {context, main_context, snapshot, query, nullptr, nullptr};
    uint32_t buffered_count = snapshot->tail ? snapshot->tail->allowed : 0,
             count = query->items->count;
    if (!buffered_count && main_context->backend->reference_scores)
        return search_main(&self, *query);
    VIDX_ALLOCATE(context, self.results, count);
    memset(self.results, 0, count * sizeof *self.results);
    if (isinf(query->radius))
        VIDX_ALLOCATE(context, self.hit_buffer, count * query->k);
    vidx_query main_query = *query;
    main_query.emit = store_main_result;
    main_query.receiver = &self;
    VIDX_TRY(search_main(&self, main_query));
    vidx_workers workers = {context, sizeof(vidx_scanner), init_scanner, &self, nullptr};
    return vidx_workers_run(&workers, vidx_divide_up(count, VIDX_SCAN_QUERIES), search_query_group);
}
