#include "search/search.h"

#include "catalog/labels.h"
#include "plugin/metrics.h"
#include "search/filter.h"
#include "search/hits.h"
#include "snapshot/refresh.h"
#include "snapshot/selection.h"

#include <math.h>
#include <vidx/topk.h>

constexpr uint32_t MAX_BATCH_QUERIES = 4096;
constexpr uint32_t MAX_BATCH_HITS = 1 << 22;
constexpr uint32_t RADIUS_BATCH_QUERIES = 256;

constexpr size_t MAX_STACK_HITS = 128;
[[maybe_unused]] static constexpr size_t QUERY_SCRATCH_BYTES = 24 << 10;

typedef struct query_result {
    id_list excluded;
    vidx_hit *hits;
    size_t count;
} query_result;

typedef struct hit_collector {
    const search_context *search;
    memory_arena *arena;
    query_result *results;
    vidx_hit *hit_buffer;               /* k hits for each query, unless that is too many */
    const vidx_snapshot *filtered_view; /* that the backend searches */
} hit_collector;

uint32_t get_search_batch_size(const search_context *self) {
    if (self->options.k == UINT64_MAX)
        return RADIUS_BATCH_QUERIES;
    uint64_t hits = vidx_max(1, vidx_min(self->options.k, self->snapshot->live_count));
    return (uint32_t)vidx_max(self->call->threads,
                              vidx_min(MAX_BATCH_QUERIES, MAX_BATCH_HITS / hits));
}

static vidx_status store_hits(const vidx_query *query, uint32_t row, const vidx_hit *hits,
                              size_t count) {
    const hit_collector *self = query->receiver;
    if (row >= query->items->count)
        return fail(VIDX_BAD_PLUGIN, "query row is %u, expected less than %u", row,
                    query->items->count);
    query_result *result = &self->results[row];
    const id_list *excluded = &result->excluded;
    if (self->hit_buffer)
        result->hits = self->hit_buffer + row * self->search->options.k;
    else
        result->hits = TRY_ALLOC(arena_copy(self->arena, hits, count * sizeof *hits));
    uint64_t k = self->search->options.k;
    result->count = excluded->count ? 0 : vidx_min(count, k);
    if (result->count)
        memcpy(result->hits, hits, result->count * sizeof *hits);
    for (size_t i = 0; excluded->count && i < count && result->count < k; i++)
        if (!bsearch(&hits[i].id, excluded->ids, excluded->count, sizeof(int64_t),
                     vidx_compare_ids))
            result->hits[result->count++] = hits[i];
    self->search->call->done++;
    return validate_hits(self->search->snapshot, self->filtered_view, result->hits, result->count);
}

/* A failure stops the call, even if the backend ignores the status. */
static vidx_status collect_hits(const vidx_query *query, uint32_t row, const vidx_hit *hits,
                                size_t count) {
    const search_context *search = ((const hit_collector *)query->receiver)->search;
    vidx_status status = store_hits(query, row, hits, count);
    if (status != VIDX_OK)
        call_stop(search->call,
                  add_error_context(status, "results of %s",
                                    search->instance.config.backend->plugin.manifest->name));
    return status;
}

/* A query's own item and its copies differ between the queries of a batch, so the bitmaps cannot
 * exclude them. The backend is asked for *max_count extra hits instead. */
static vidx_status list_exclusions(const hit_collector *self, const query_batch *batch,
                                   size_t *max_count) {
    const search_context *search = self->search;
    for (uint32_t i = 0; i < batch->items.count; i++) {
        const query_info *info = &batch->infos[i];
        id_list *list = &self->results[i].excluded;
        if (info->own_id != NO_ID)
            APPEND(self->arena, list->ids, list->count, info->own_id);
        if (search->options.exclude_same_source)
            TRY(append_ids_by_source(search->index->reader, self->arena, &info->source, list));
        sort_ids(*list);
        *max_count = vidx_max(*max_count, list->count);
    }
    return VIDX_OK;
}

typedef struct backend_query {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
} backend_query;

static vidx_status run_backend_query(void *argument, size_t, uint32_t) {
    const backend_query *self = argument;
    return self->context->backend->query(self->context, self->snapshot, self->query);
}

static vidx_status query_backend(const search_context *self, const query_batch *batch,
                                 hit_collector *collector) {
    const vidx_search_options *options = &self->options;
    search_filter filters = {options->filter, options->group, options->scope, batch->group};
    if (!batch->is_indexed && options->scope != VIDX_ANY_GROUP) {
        if (!options->group)
            return fail(VIDX_BAD_CONFIG,
                        "a scope requires a group when the query is not an indexed item");
        filters = (search_filter){options->filter, nullptr, options->scope, options->group};
    }
    uint64_t item_count;
    TRY(apply_search_filter(self->snapshot, &filters, collector->arena, &collector->filtered_view,
                            &item_count));
    if (!item_count)
        return VIDX_OK;
    size_t extra_count = 0;
    if (batch->infos)
        TRY(READ_TRANSACTION(self->index->reader, list_exclusions(collector, batch, &extra_count)));
    double no_radius = -get_score_sign(self->instance.schema.metric) * INFINITY;
    vidx_query query = {sizeof query,
                        (uint32_t)vidx_max(options->min_evidence, 1),
                        &batch->items,
                        vidx_min(vidx_min(options->k, item_count) + extra_count, item_count),
                        options->has_radius ? options->radius : no_radius,
                        collect_hits,
                        collector};
    host_state host;
    vidx_context *context =
        make_backend_context(&host, self->call, collector->arena, &self->instance);
#ifndef __SANITIZE_ADDRESS__ /* which checks the bounds of separate allocations only */
    /* On a small index, the backend's malloc calls would take a tenth of the query time. */
    alignas(64) uint8_t scratch[QUERY_SCRATCH_BYTES];
    host.scratch = scratch;
    host.scratch_size = sizeof scratch;
#endif
    self->call->guards_tasks = true;
    vidx_status status = run_guarded(
        run_backend_query, &(backend_query){context, collector->filtered_view, &query}, 0, 0);
    self->call->guards_tasks = false;
    TRY(snapshot_check_mappings(self->snapshot));
    return call_get_outcome(self->call, status);
}

vidx_status search_batch(search_context *self, const query_batch *batch) {
    SCOPED_ARENA(scope);
    hit_collector collector = {.search = self, .arena = &scope};
    /* A single query usually needs no allocation here. */
    query_result single_result = {};
    vidx_hit stack_hits[MAX_STACK_HITS];
    collector.results = &single_result;
    if (batch->items.count > 1)
        NEW(&scope, collector.results, batch->items.count);
    if (batch->items.count == 1 && self->options.k <= MAX_STACK_HITS)
        collector.hit_buffer = stack_hits;
    else if (!self->options.has_radius &&
             self->options.k <= MAX_BATCH_HITS / vidx_max(1, batch->items.count))
        collector.hit_buffer = TRY_ALLOC(
            arena_allocate(&scope, self->options.k * batch->items.count, sizeof(vidx_hit)));
    if (batch->items.count)
        TRY(query_backend(self, batch, &collector));
    /* This precedes on_result, which may block for a long time, as on a full pipe. */
    for (uint32_t i = 0; self->index->source && i < batch->items.count; i++)
        catalog_add_pin_cost(self->index->reader, collector.results[i].count);
    for (uint32_t i = 0; i < batch->items.count; i++) {
        const query_info *info = batch->infos ? &batch->infos[i] : nullptr;
        vidx_answer result = {info ? info->number : batch->first_number + i,
                              info ? info->name : nullptr, collector.results[i].hits,
                              collector.results[i].count};
        TRY(self->on_result(self->user_data, &result));
    }
    return VIDX_OK;
}

static vidx_status apply_settings(search_context *self, memory_arena *arena) {
    const vidx_index *index = self->index;
    const settings *overrides = &self->options.settings->settings;
    /* The resolved settings include the handle's query-time settings. */
    settings persisted = self->instance.config.persisted;
    config_sources sources = {&index->plugins, &persisted, overrides, REQUIRE_EQUAL};
    FOR_EACH (entry, overrides->entries, overrides->count)
        if (is_in_section(entry, "extract"))
            return fail(VIDX_BAD_CONFIG, "%s is not a query-time setting", entry->key);
    TRY(call_apply_settings(self->call, overrides));
    return resolve_config(arena, &sources, nullptr, &self->instance.config);
}

static vidx_status check_options(search_context *self) {
    vidx_search_options *options = &self->options;
    const component *backend = self->instance.config.backend;
    if ((unsigned)options->scope > VIDX_OTHER_GROUPS)
        return fail(VIDX_BAD_CONFIG, "scope is %u, expected a vidx_scope",
                    (unsigned)options->scope);
    if (options->has_radius && isnan(options->radius))
        return fail(VIDX_BAD_CONFIG, "radius is NaN, expected a number");
    const plugin *limiter = self->instance.config.k_limiter;
    if (limiter && options->k > limiter->backend.max_k)
        return fail(VIDX_BAD_CONFIG, "k is %" PRIu64 ", expected 1 to %u for %s", options->k,
                    limiter->backend.max_k, limiter->manifest->name);
    if (backend && options->min_evidence && self->instance.schema.metric != VIDX_EVIDENCE)
        return fail(VIDX_BAD_CONFIG, "min_evidence requires the metric evidence, but %s uses %s",
                    backend->plugin.manifest->name, get_metric_name(self->instance.schema.metric));
    if (!options->k)
        options->k = options->has_radius ? UINT64_MAX : VIDX_DEFAULT_K;
    return resolve_group_name(self->snapshot, &options->group);
}

vidx_status begin_search(search_context *self, memory_arena *arena) {
    snapshot *current;
    TRY(acquire_snapshot(self->index, self->call, LOAD_SEGMENTS, arena, &current));
    self->snapshot = current;
    self->instance = current->shared->instance;
    if (self->options.settings && self->instance.config.backend)
        TRY(apply_settings(self, arena));
    return check_options(self);
}
