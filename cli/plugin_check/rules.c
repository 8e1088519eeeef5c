/* The conformance rules. Each tests one property, so that a fault fails few of them. */
#include "plugin_check/check.h"

#include <pthread.h>

constexpr int QUERY_COUNT = 40;
constexpr int K = 10;
static const vidx_search_options TOP_K = {.k = K};

#define fail_rule(...) fail(VIDX_BAD_PLUGIN, __VA_ARGS__)

/* Declares the default fixture, and the results of querying with its first items. */
#define SET_UP_FIXTURE(data, actual)                                                               \
    fixture data;                                                                                  \
    result_list actual;                                                                            \
    TRY(create_fixture(backend, get_default_spec(backend, metric), &(data)));                      \
    TRY(run_default_queries((data).index, &(data), &(actual)))

static vidx_status run_default_queries(vidx_index *index, const fixture *data,
                                       result_list *actual) {
    return query_items(index, data->ids, vidx_min(QUERY_COUNT, data->spec.item_count), TOP_K,
                       actual);
}

static uint32_t get_row(int64_t id) {
    return (uint32_t)id;
}

static bool is_better(const char *metric, double a, double b) {
    return strcmp(metric, "l2") == 0 ? a < b : a > b;
}

/* A vector backend must return min(K, count of `allowed` items other than the query) hits. A null
 * `allowed` allows all. */
static vidx_status expect_allowed_hits(const tested_backend *backend, const fixture *data,
                                       const result_list *actual, const bool *allowed) {
    size_t allowed_count = 0, hit_count = 0;
    for (uint32_t row = 0; row < data->spec.item_count; row++)
        allowed_count += !allowed || allowed[row];
    FOR_EACH (result, actual->results, actual->count) {
        hit_count += result->count;
        FOR_EACH (hit, result->hits, result->count) {
            uint32_t row = get_row(hit->id);
            if (row >= data->spec.item_count || data->ids[row] != hit->id)
                return fail_rule("search returned id %" PRId64 ", which was never added", hit->id);
            if (allowed && !allowed[row])
                return fail_rule("search returned id %" PRId64 ", which the allow-bitmap excludes",
                                 hit->id);
        }
        size_t expected_count =
            vidx_min(K, allowed_count - (!allowed || allowed[get_row((int64_t)result->number)]));
        if (backend->item_type == VIDX_VECTORS && result->count != expected_count)
            return fail_rule("search returned %zu results for k = %d, with %zu items allowed",
                             result->count, K, allowed_count);
    }
    return hit_count || allowed_count < data->spec.item_count || allowed_count < QUERY_COUNT
               ? VIDX_OK
               : fail_rule("search found nothing, not even exact copies");
}

static vidx_status check_basics(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    TRY(expect_allowed_hits(backend, &data, &actual, nullptr));
    set_activity("verifying a valid index");
    return vidx_verify(data.index);
}

static vidx_status check_ordering(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    FOR_EACH (result, actual.results, actual.count) {
        FOR_EACH (hit, result->hits, result->count) {
            for (const vidx_hit *earlier = result->hits; earlier < hit; earlier++) {
                if (earlier->id == hit->id)
                    return fail_rule("search returned id %" PRId64 " twice", hit->id);
                if (earlier->score == hit->score && earlier->id > hit->id)
                    return fail_rule("ids %" PRId64 " and %" PRId64
                                     " tie, and the higher came first",
                                     earlier->id, hit->id);
                if (earlier->score != hit->score && !is_better(metric, earlier->score, hit->score))
                    return fail_rule("the score %g came before %g", earlier->score, hit->score);
            }
        }
    }
    return VIDX_OK;
}

static vidx_status check_radius(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    FOR_EACH (result, actual.results, actual.count) {
        if (!result->count)
            continue;
        result_list limited;
        double radius = result->hits[result->count / 2].score;
        TRY(query_items(data.index, &(int64_t){(int64_t)result->number}, 1,
                        (vidx_search_options){.k = K, .has_radius = true, .radius = radius},
                        &limited));
        FOR_EACH (hit, limited.results->hits, limited.results->count)
            if (is_better(metric, radius, hit->score))
                return fail_rule("search returned the score %g for the radius %g", hit->score,
                                 radius);
        if (limited.results->count <= result->count / 2)
            return fail_rule("with the radius %g, the backend lost results that are within it",
                             radius);
    }
    return VIDX_OK;
}

/* Selects about one row in `period`. Sets *ids to the ids of the selected rows, or else of the
 * others, and returns their count. */
static size_t select_rows(const fixture *data, uint32_t period, bool lists_selected,
                          bool **is_selected, int64_t **ids) {
    size_t count = 0;
    ALLOCATE(*is_selected, data->spec.item_count);
    ALLOCATE(*ids, data->spec.item_count);
    for (uint32_t row = 0; row < data->spec.item_count; row++) {
        (*is_selected)[row] = row == 0 || vidx_scramble(row) % 1000 * period < 1000;
        if ((*is_selected)[row] == lists_selected)
            (*ids)[count++] = data->ids[row];
    }
    return count;
}

static vidx_status run_filtered_queries(const fixture *data, uint32_t period, bool **allowed,
                                        result_list *actual) {
    int64_t *ids;
    vidx_search_options options = {.k = K};
    size_t count = select_rows(data, period, true, allowed, &ids);
    TRY(vidx_filter_new(ids, count, &options.filter));
    return query_items(data->index, data->ids, QUERY_COUNT, options, actual);
}

static vidx_status check_filters(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    static const uint32_t periods[] = {2, 100, 1000};
    FOR_EACH (period, periods, COUNT_OF(periods)) {
        bool *allowed;
        TRY(run_filtered_queries(&data, *period, &allowed, &actual));
        TRY(expect_allowed_hits(backend, &data, &actual, allowed));
    }
    return VIDX_OK;
}

static vidx_status check_deletions(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    /* Removes 20%, which stay in the segments as tombstones; then 99%; then compacts. */
    for (int stage = 0; stage < 3; stage++) {
        bool *is_live;
        int64_t *ids;
        uint64_t removed_count;
        size_t count = 0;
        select_rows(&data, stage ? 100 : 1, true, &is_live, &ids);
        for (uint32_t row = 0; row < data.spec.item_count; row++)
            if (!(is_live[row] &= row % 5 != 2))
                ids[count++] = data.ids[row];
        TRY(stage < 2 ? vidx_remove(data.index, &(vidx_selection){.ids = ids, .count = count},
                                    &removed_count)
                      : vidx_compact(data.index));
        count = 0;
        for (uint32_t row = 0; row < data.spec.item_count && count < QUERY_COUNT; row++)
            if (is_live[row])
                ids[count++] = data.ids[row];
        TRY(query_items(data.index, ids, count, TOP_K, &actual));
        TRY(expect_allowed_hits(backend, &data, &actual, is_live));
    }
    return vidx_verify(data.index);
}

static vidx_status check_tiny_input(const tested_backend *backend, const char *metric) {
    static const uint32_t sizes[] = {0, 1, 2, 5, 100}, dimensions[] = {1, 3, 100, 785};
    size_t case_count =
        COUNT_OF(sizes) + (backend->item_type == VIDX_VECTORS ? COUNT_OF(dimensions) : 0);
    for (size_t i = 0; i < case_count; i++) {
        fixture_spec spec = get_default_spec(backend, metric);
        bool has_odd_dimension = i >= COUNT_OF(sizes);
        spec.item_count = has_odd_dimension ? 300 : sizes[i];
        spec.dimension = has_odd_dimension ? dimensions[i - COUNT_OF(sizes)] : spec.dimension;
        spec.add_count = 1;
        set_activity("given %u items of dimension %u", spec.item_count, spec.dimension);
        fixture data;
        result_list actual;
        uint64_t removed_count;
        vidx_status status = create_fixture(backend, spec, &data);
        if (has_odd_dimension && (status == VIDX_BAD_INPUT || status == VIDX_BAD_CONFIG))
            continue; /* the backend may reject the dimension */
        TRY(status);
        TRY(run_default_queries(data.index, &data, &actual));
        TRY(expect_allowed_hits(backend, &data, &actual, nullptr));
        TRY(vidx_verify(data.index));
        TRY(vidx_remove(data.index, &(vidx_selection){.ids = data.ids, .count = spec.item_count},
                        &removed_count));
        TRY(vidx_compact(data.index));
    }
    return VIDX_OK;
}

/* Builds the index again, and compares its files and results. */
static vidx_status expect_same_rebuild(const tested_backend *backend, const fixture *data,
                                       const result_list *actual, uint32_t thread_count,
                                       const char *condition) {
    fixture rebuilt;
    result_list repeated;
    index_properties *properties;
    fixture_spec spec = data->spec;
    spec.thread_count = thread_count;
    ALLOCATE(properties, 2);
    set_activity("running %s", condition);
    TRY(create_fixture(backend, spec, &rebuilt));
    TRY(read_properties(data->index, &properties[0]));
    TRY(read_properties(rebuilt.index, &properties[1]));
    if (strcmp(get_property(&properties[0], "files_hash"),
               get_property(&properties[1], "files_hash")) != 0)
        return fail_rule("the files differ %s", condition);
    TRY(run_default_queries(rebuilt.index, &rebuilt, &repeated));
    return expect_same_hits(actual, &repeated, format_string("the results differ %s", condition));
}

static vidx_status check_determinism(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    result_list repeated;
    TRY(run_default_queries(data.index, &data, &repeated));
    TRY(expect_same_hits(&actual, &repeated, "the results differ when the query is repeated"));
    return expect_same_rebuild(backend, &data, &actual, data.spec.thread_count, "in a second run");
}

static vidx_status check_threads(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    TRY(expect_same_rebuild(backend, &data, &actual, 1, "with 1 thread instead of 2"));
    return expect_same_rebuild(backend, &data, &actual, 7, "with 7 threads instead of 2");
}

static vidx_status check_simd(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    static const char *const levels[] = VIDX_SIMD_NAMES;
    FOR_EACH (level, levels, COUNT_OF(levels)) {
        vidx_index *supported;
        setenv("VIDX_SIMD", *level, 1);
        if (reopen_fixture(backend, &data, 1, &supported) == VIDX_OK)
            TRY(expect_same_rebuild(backend, &data, &actual, data.spec.thread_count,
                                    format_string("with VIDX_SIMD=%s", *level)));
    }
    return VIDX_OK;
}

static vidx_status check_batches(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    result_list batch, single;
    TRY(query_items(data.index, data.ids, vidx_min(1000, data.spec.item_count), TOP_K, &batch));
    TRY(expect_same_hits(&actual, &batch, "a query's results differ in a larger batch"));
    for (size_t i = 0; i < actual.count; i++) {
        TRY(query_items(data.index, &data.ids[i], 1, TOP_K, &single));
        TRY(expect_same_hits(&(result_list){1, &actual.results[i]}, &single,
                             "a query's results differ when it is alone"));
    }
    return VIDX_OK;
}

typedef struct query_thread {
    pthread_t thread;
    const fixture *data;
    const result_list *expected;
    const char *failure;
} query_thread;

static void *repeat_queries(void *argument) {
    query_thread *self = argument;
    for (int round = 0; round < 10 && !self->failure; round++) {
        result_list actual;
        vidx_status status = run_default_queries(self->data->index, self->data, &actual);
        if (status == VIDX_OK)
            status = expect_same_hits(self->expected, &actual,
                                      "the results differ while other threads query");
        if (status != VIDX_OK)
            self->failure = format_string("%s", take_error_message(status));
    }
    return nullptr;
}

static vidx_status check_concurrency(const tested_backend *backend, const char *metric) {
    SET_UP_FIXTURE(data, actual);
    query_thread threads[4];
    const char *failure = nullptr;
    size_t started_count = 0;
    set_activity("serving four threads concurrently");
    for (; started_count < COUNT_OF(threads) && !failure; started_count += !failure) {
        threads[started_count] = (query_thread){.data = &data, .expected = &actual};
        if (pthread_create(&threads[started_count].thread, nullptr, repeat_queries,
                           &threads[started_count]) != 0)
            failure = "the check could not start a thread";
    }
    FOR_EACH (thread, threads, started_count) {
        pthread_join(thread->thread, nullptr);
        failure = failure ? failure : thread->failure;
    }
    return failure ? fail_rule("%s", failure) : VIDX_OK;
}

typedef struct corruption {
    bool is_in_model, truncates;
    uint64_t trial;
    const char *description;
} corruption;

/* Half of the trials target the first 512 bytes, which hold the counts and offsets. */
static void corrupt_file(void *user_data, uint8_t *bytes, size_t *length) {
    corruption *self = user_data;
    uint64_t random = vidx_scramble(self->trial),
             span = self->trial % 2 ? *length : vidx_min(*length, 512);
    size_t offset = self->trial == 0 ? 0 : self->trial == 1 ? *length - 1 : random % span;
    const char *file = self->is_in_model ? "model" : "segment";
    if (self->truncates) {
        offset = self->trial % 4 < 2 ? offset : offset / 64 * 64;
        self->description = format_string("a %s cut from %zu to %zu bytes", file, *length, offset);
        *length = offset;
    } else {
        bytes[offset] ^= self->trial % 4 < 2 ? 1 << (random >> 61) : UINT8_MAX;
        self->description = format_string("a %s with byte %zu changed", file, offset);
    }
    set_activity("given %s", self->description);
}

static vidx_status run_corruption_trials(const tested_backend *backend, const char *metric,
                                         bool truncates) {
    constexpr int TRIAL_COUNT = 48;
    constexpr int SMALL_ITEM_COUNT = 600;
    size_t applied_count = 0;
    /* Many trials on a small index, then a few on the default one, whose layout may differ. */
    for (int is_small = 1; is_small >= 0; is_small--) {
        fixture_spec spec = get_default_spec(backend, metric);
        spec.item_count =
            is_small ? (uint32_t)vidx_min(SMALL_ITEM_COUNT, spec.item_count) : spec.item_count;
        fixture data;
        TRY(create_fixture(backend, spec, &data));
        TRY(vidx_compact(data.index));
        for (uint64_t trial = 0; trial < (is_small ? 2 * TRIAL_COUNT : TRIAL_COUNT / 4); trial++) {
            corruption change = {trial % 2, truncates, trial / 2 + (is_small ? 0 : TRIAL_COUNT),
                                 nullptr};
            vidx_damage_outcome outcome;
            TRY(vidx_try_damage(data.index, change.is_in_model, corrupt_file, &change, &outcome));
            applied_count += outcome != VIDX_NOTHING_TO_DAMAGE;
            /* Only the file hash can verify a model's values, since the training sample is not
             * stored. */
            if (outcome == VIDX_ACCEPTED_WRONGLY && !change.is_in_model)
                return fail_rule("open and verify accepted %s, and the results changed",
                                 change.description);
            if (outcome != VIDX_REFUSED_BY_OPEN && outcome != VIDX_REFUSED_BY_VERIFY &&
                outcome != VIDX_NOTHING_TO_DAMAGE && truncates)
                return fail_rule("open and verify accepted %s", change.description);
        }
    }
    return applied_count ? VIDX_OK : fail(NOT_APPLICABLE, "the backend's files are empty");
}

static vidx_status check_truncation(const tested_backend *backend, const char *metric) {
    return run_corruption_trials(backend, metric, true);
}

static vidx_status check_corruption(const tested_backend *backend, const char *metric) {
    return run_corruption_trials(backend, metric, false);
}

static vidx_status check_exactness(const tested_backend *backend, const char *metric) {
    if (!backend->is_exact || backend->item_type != VIDX_VECTORS)
        return fail(NOT_APPLICABLE, "the backend does not claim to be exact");
    for (int is_shifted = 0; is_shifted < 2; is_shifted++) {
        fixture data, reference;
        result_list actual, expected;
        fixture_spec spec = get_default_spec(backend, metric);
        spec.offset = is_shifted ? 10000 : 0;
        spec.add_count = 3;
        TRY(create_fixture(backend, spec, &data));
        spec = data.spec;
        spec.backend = "flat/1";
        TRY(create_fixture(backend, spec, &reference));
        for (uint64_t k = 1; k <= (backend->max_k ? backend->max_k : 1000) && k <= 1000; k *= 10) {
            TRY(query_items(data.index, data.ids, QUERY_COUNT, (vidx_search_options){.k = k},
                            &actual));
            TRY(query_items(reference.index, data.ids, QUERY_COUNT, (vidx_search_options){.k = k},
                            &expected));
            TRY(expect_same_hits(&expected, &actual,
                                 format_string("the backend differs from flat at k = %" PRIu64 "%s",
                                               k, is_shifted ? ", on values near 10,000" : "")));
        }
    }
    return VIDX_OK;
}

const rule rules[] = {
    {"basics", "builds, returns full lists of ids that were added, and verifies", check_basics},
    {"ordering", "is best first, with ties by ascending id and no repeats", check_ordering},
    {"radius", "returns what is within the radius, and nothing else", check_radius},
    {"filters", "returns only allowed items, and enough of them", check_filters},
    {"deletions", "never returns a removed item, before or after compacting", check_deletions},
    {"tiny-input", "accepts 0, 1, 2, 5 and 100 items, and odd dimensions", check_tiny_input},
    {"determinism", "gives the same bytes and results in a second run", check_determinism},
    {"thread-count", "gives the same bytes and results with 1, 2 and 7 threads", check_threads},
    {"simd-level", "gives the same bytes and results at each SIMD level", check_simd},
    {"batches", "gives the same results for a query alone and in a batch", check_batches},
    {"concurrency", "serves concurrent queries from several threads", check_concurrency},
    {"truncated-segment", "rejects a truncated file without reading past it", check_truncation},
    {"damaged-segment", "survives changed bytes, and verify finds those that matter",
     check_corruption},
    {"exactness", "gives the ids and score bits of flat", check_exactness},
};

const size_t rule_count = COUNT_OF(rules);
