/* The items, queries and ground truth. The items are added once to a source index, from which every
 * variant is built. */
#include "compare/compare.h"

constexpr int MAX_HELD_OUT = 1000;

const char *get_source_path(const comparison *self, size_t number) {
    return format_string("%s/source-%zu", self->scratch_directory, number);
}

static vidx_status load_array(const char *path, const char *dataset, bool is_integer,
                              vidx_array *array) {
    TRY(vidx_load_array(path, dataset, is_integer, array));
    adopt_allocation(array->values);
    return VIDX_OK;
}

/* An ann-benchmarks file contains its metric, queries and ground truth. The arrays are selected by
 * name, since a file's only array would otherwise serve as all three. */
void detect_benchmark_file(comparison *self) {
    const char *path = self->data.strings[0];
    vidx_array array;
    if (self->data.count > 1 ||
        load_array(format_string("%s:test", path), nullptr, false, &array) != VIDX_OK)
        return;
    self->default_metric = *array.metric ? format_string("%s", array.metric) : nullptr;
    if (self->queries_path)
        return;
    self->queries_path = path;
    if (!self->truth_path &&
        load_array(format_string("%s:neighbors", path), nullptr, true, &array) == VIDX_OK &&
        array.columns >= self->k)
        self->truth_path = path;
}

hit_table allocate_hit_table(const comparison *self) {
    hit_table hits;
    ALLOCATE_SHARED(hits.counts, self->query_count);
    ALLOCATE_SHARED(hits.ids, self->query_count * self->k);
    ALLOCATE_SHARED(hits.scores, self->query_count * self->k);
    return hits;
}

typedef struct hit_collector {
    const hit_table *hits;
    size_t next_query, k;
} hit_collector;

static vidx_status collect_hits(void *user_data, const vidx_answer *result) {
    hit_collector *self = user_data;
    for (size_t i = 0; self->hits && i < result->count; i++) {
        self->hits->ids[self->next_query * self->k + i] = result->hits[i].id;
        self->hits->scores[self->next_query * self->k + i] = result->hits[i].score;
    }
    if (self->hits)
        self->hits->counts[self->next_query++] = (uint32_t)result->count;
    return VIDX_OK;
}

vidx_status run_queries(const comparison *self, vidx_index *index, size_t first, size_t count,
                        const hit_table *hits) {
    vidx_selection items = {.count = count};
    vidx_queries queries = {.size = sizeof queries, .dimension = self->dimension, .count = count};
    if (self->has_photos) {
        items.ids = self->query_ids + first;
        queries.items = &items;
    } else {
        queries.vectors = self->vectors + first * self->dimension;
    }
    vidx_search_options options = {.size = sizeof options, .k = self->k};
    return vidx_search(index, &queries, &options, collect_hits,
                       &(hit_collector){hits, first, self->k}, nullptr);
}

static vidx_status select_metric(comparison *self) {
    const variant_state *first = nullptr;
    FOR_EACH (variant, self->variants, self->variant_count) {
        const char *metric = get_property(&variant->properties, "metric");
        metric = metric ? metric : "l2";
        if (variant->failure)
            continue;
        if (first && strcasecmp(metric, self->metric) != 0)
            return fail(VIDX_BAD_CONFIG,
                        "the sides have different metrics: %s has %s, and %s has %s. "
                        "-s index.metric=... sets one for all",
                        first->label, self->metric, variant->label, metric);
        first = variant;
        self->metric = format_string("%s", metric);
    }
    if (self->default_metric && strcasecmp(self->default_metric, self->metric) != 0)
        return fail(VIDX_BAD_CONFIG, "the sides have the metric %s, and %s has %s", self->metric,
                    self->data.strings[0], self->default_metric);
    return VIDX_OK;
}

static vidx_status append_held_out_query(void *user_data, vidx_item_type, const void *values,
                                         size_t, uint32_t dimension) {
    comparison *self = user_data;
    if (!self->vectors)
        ALLOCATE(self->vectors, (size_t)MAX_HELD_OUT * dimension);
    self->dimension = dimension;
    memcpy(self->vectors + self->query_count++ * dimension, values, dimension * sizeof(float));
    return VIDX_OK;
}

static vidx_status select_queries(comparison *self, vidx_index *index) {
    if (self->queries_path) {
        vidx_array array;
        TRY(load_array(self->queries_path, "test", false, &array));
        self->vectors = array.values;
        self->query_count = array.rows;
        self->dimension = (uint32_t)vidx_min(array.columns, UINT32_MAX);
        return array.rows ? VIDX_OK
                          : fail(VIDX_BAD_INPUT, "%s holds no queries", self->queries_path);
    }
    if (self->truth_path)
        return fail(VIDX_BAD_CONFIG, "--truth needs the --queries that it belongs to");
    if (self->item_count < 2)
        return fail(VIDX_BAD_INPUT,
                    "too few vectors to hold out queries: found %" PRIu64 ", expected at least 2",
                    self->item_count);
    uint64_t count = vidx_min(MAX_HELD_OUT, vidx_max(1, self->item_count / 10)), removed_count;
    ALLOCATE(self->query_ids, count);
    for (uint64_t i = 0; i < count; i++)
        self->query_ids[i] = (int64_t)vidx_sample_position(self->item_count, count, i);
    TRY(vidx_get(index, self->query_ids, count, append_held_out_query, self));
    self->item_count -= count;
    return vidx_remove(index, &(vidx_selection){.ids = self->query_ids, .count = count},
                       &removed_count);
}

static vidx_status find_vector_truth(comparison *self, vidx_index *index) {
    size_t depth = vidx_min(self->k, self->item_count);
    vidx_array neighbors = {self->query_count, self->k, nullptr, ""};
    if (self->truth_path) {
        TRY(load_array(self->truth_path, "neighbors", true, &neighbors));
        self->truth_origin = format_string("from %s", self->truth_path);
    } else {
        hit_table exact = allocate_hit_table(self);
        TRY(run_queries(self, index, 0, self->query_count, &exact));
        neighbors.values = exact.ids;
        self->truth_origin = "computed exactly";
    }
    if (neighbors.rows != self->query_count || neighbors.columns < depth)
        return fail(VIDX_BAD_INPUT,
                    "%s has %" PRIu64 " rows of %" PRIu64 " ids, for %zu queries and k = %u",
                    self->truth_path, neighbors.rows, neighbors.columns, self->query_count,
                    self->k);
    ALLOCATE(self->truth_offsets, self->query_count + 1);
    ALLOCATE(self->truth, self->query_count * depth);
    for (size_t query = 0; query < self->query_count; query++) {
        self->truth_offsets[query + 1] = (query + 1) * depth;
        for (size_t i = 0; i < depth; i++) {
            int64_t id = self->truth[query * depth + i] =
                ((const int64_t *)neighbors.values)[query * neighbors.columns + i];
            if (self->truth_path && (uint64_t)id >= self->item_count)
                return fail(VIDX_BAD_INPUT,
                            "%s: row %zu has the id %" PRId64 ", and the data has %" PRIu64 " rows",
                            self->truth_path, query, id, self->item_count);
        }
    }
    return VIDX_OK;
}

static vidx_status fill_source_index(comparison *self, vidx_index *index) {
    vidx_observe(index, &terminal_observer);
    TRY(vidx_add_files(index, self->data.strings, self->data.count, nullptr, nullptr));
    TRY(vidx_count(index, &self->item_count));
    TRY(select_queries(self, index));
    /* The group matches no item, so this only validates the queries. */
    vidx_queries queries = {sizeof queries, self->dimension, self->vectors,
                            .count = self->query_count};
    vidx_status status = vidx_search(
        index, &queries, &(vidx_search_options){sizeof(vidx_search_options), .group = "none"},
        collect_hits, &(hit_collector){}, nullptr);
    if (status != VIDX_OK)
        return fail(status, "%s: %s", self->queries_path ? self->queries_path : "the queries",
                    take_error_message(status));
    return find_vector_truth(self, index);
}

vidx_status prepare_vectors(comparison *self) {
    TRY(select_metric(self));
    SCOPED_CONFIG(config);
    SCOPED_INDEX(index);
    TRY(vidx_config_new(&config));
    TRY(vidx_config_set(config, "index.backend", "flat/1"));
    TRY(vidx_config_set(config, "index.metric", self->metric));
    TRY(vidx_open(get_source_path(self, self->source_count++), VIDX_CREATE, config, &index));
    return fill_source_index(self, index);
}
