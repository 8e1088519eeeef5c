#include "search/pairs.h"

#include "catalog/pairs.h"
#include "plugin/metrics.h"
#include "search/filter.h"
#include "search/queries.h"
#include "snapshot/missing.h"
#include "snapshot/refresh.h"
#include "snapshot/selection.h"

constexpr int64_t ITEMS_PER_COMMIT = 512;

typedef struct pairs_context {
    vidx_index *index;
    vidx_search_options options;
    int64_t run;
    digest request;
    int64_t total, cursor, committed; /* counts of query items: all, searched, and stored */
    double sign;                      /* see get_score_sign */
    memory_arena *arena;
    pairs_row *pairs;
    size_t pair_count;
} pairs_context;

static void hash_settings(hasher *state, const settings *list) {
    FOR_EACH (entry, list->entries, list->count) {
        hash_add_string(state, entry->key);
        hash_add_string(state, entry->value);
    }
}

/* Hashes everything that affects the results. A run resumes only if this hash is unchanged. */
static digest hash_request(const vidx_search_options *options, const snapshot *current,
                           id_list queries) {
    const double fields[] = {(double)current->state.sequence,
                             (double)options->k,
                             options->min_evidence,
                             options->scope,
                             options->has_radius,
                             options->radius,
                             options->exclude_same_source};
    hasher state = hash_start();
    hash_add(&state, fields, sizeof fields);
    hash_add(&state, queries.ids, queries.count * sizeof *queries.ids);
    hash_add_string(&state, options->group ? options->group : "");
    hash_settings(&state, &current->shared->instance.config.persisted);
    if (options->settings)
        hash_settings(&state, &options->settings->settings);
    return hash_finish(&state);
}

/* A finished run has no cursor. An unfinished run was never reported, so a different request reuses
 * its number. */
static vidx_status find_run(pairs_context *self) {
    catalog *writer = self->index->writer;
    catalog_begin(writer, false);
    runs_row latest = {.cursor = -1};
    catalog_fetch(select_latest_run(writer), &latest);
    self->run = latest.id + (latest.cursor < 0);
    if (latest.cursor >= 0 && digest_equal(&latest.request, &self->request))
        self->cursor = self->committed = latest.cursor;
    return catalog_end(writer, VIDX_OK);
}

static vidx_status commit_pairs(pairs_context *self) {
    catalog *writer = self->index->writer;
    catalog_begin(writer, true);
    if (!self->committed)
        reset_run(writer, self->run);
    FOR_EACH (pair, self->pairs, self->pair_count)
        upsert_pair(writer, pair, self->sign);
    catalog_insert(writer, &(runs_row){self->run, self->request,
                                       self->cursor == self->total ? -1 : self->cursor});
    self->committed = self->cursor;
    self->pairs = nullptr;
    self->pair_count = 0;
    arena_free(self->arena);
    return catalog_end(writer, VIDX_OK);
}

static vidx_status collect_pairs(void *user_data, const vidx_answer *result) {
    pairs_context *self = user_data;
    FOR_EACH (hit, result->hits, result->count) {
        pairs_row pair = {(int64_t)vidx_min(result->number, hit->id),
                          (int64_t)vidx_max(result->number, hit->id),
                          hit->score,
                          hit->evidence,
                          self->run,
                          self->run};
        APPEND(self->arena, self->pairs, self->pair_count, pair);
    }
    return ++self->cursor % ITEMS_PER_COMMIT == 0 ? commit_pairs(self) : VIDX_OK;
}

static void remove_missing(id_list *list, name_record_list missing) {
    size_t present_count = 0;
    for (size_t i = 0, j = 0; i < list->count; i++) {
        while (j < missing.count && missing.records[j].id < list->ids[i])
            j++;
        if (j == missing.count || missing.records[j].id != list->ids[i])
            list->ids[present_count++] = list->ids[i];
    }
    list->count = present_count;
}

/* Lists the query items, and excludes items with missing source files from queries and results.
 * With VIDX_OTHER_GROUPS, options.group restricts only the results. */
static vidx_status select_items(pairs_context *self, call_context *call, const snapshot *current,
                                memory_arena *arena, id_list *queries) {
    const vidx_selection *group = &(vidx_selection){.group = self->options.group};
    bool limits_queries = group->group && self->options.scope != VIDX_OTHER_GROUPS;
    name_record_list missing;
    id_list allowed;
    TRY(resolve_selection(self->index, current, limits_queries ? group : nullptr, arena, queries));
    TRY(list_missing_items(self->index, call, current, arena, &missing));
    if (!missing.count)
        return VIDX_OK;
    FOR_EACH (record, missing.records, missing.count)
        call_warn(call, "skipped %s: the file is missing", record->name);
    remove_missing(queries, missing);
    TRY(resolve_selection(self->index, current, nullptr, arena, &allowed));
    remove_missing(&allowed, missing);
    TRY(create_filter(allowed, &self->options.filter));
    return arena_defer(arena, release_reference, self->options.filter);
}

vidx_status find_pairs(vidx_index *index, call_context *call, const vidx_search_options *options,
                       uint64_t *run) {
    SCOPED_ARENA(scope);
    SCOPED_ARENA(uncommitted);
    snapshot *current;
    id_list items;
    pairs_context self = {index, *options, .arena = &uncommitted};
    TRY(index_lock(index, call, &scope));
    TRY(acquire_snapshot(index, call, LOAD_SEGMENTS, &scope, &current));
    TRY(select_items(&self, call, current, &scope, &items));
    self.request = hash_request(&self.options, current, items);
    self.total = (int64_t)items.count;
    TRY(find_run(&self));
    if (self.cursor < 0 || (uint64_t)self.cursor > items.count)
        return fail_corrupt_catalog("run %" PRId64 " has cursor %" PRId64 ", expected 0 to %zu",
                                    self.run, self.cursor, items.count);
    self.sign = get_score_sign(current->shared->instance.schema.metric);
    vidx_selection remaining = {.ids = items.ids + self.cursor, .count = items.count - self.cursor};
    search_context search = {index, call, .options = self.options, .on_result = collect_pairs,
                             .user_data = &self};
    TRY(run_queries(&search, &(vidx_queries){.items = &remaining}));
    TRY(commit_pairs(&self));
    *run = (uint64_t)self.run;
    return VIDX_OK;
}
