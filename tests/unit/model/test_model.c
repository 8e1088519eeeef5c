/* Random writes, compactions, rebuilds, reopenings and operator actions, checked against plain
 * arrays. */
#include "model.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

constexpr int DEFAULT_STEP_COUNT = 1000;
constexpr int NAME_BYTES = 16;

#define BUFFERED "index.backend=buffer-merge buffer-merge.merge_threshold="

/* With few lists, ivfpq trains from 256 items on. */
static const backend shipped_backends[] = {
    {"index.backend=flat", EXACT},
    {"index.backend=hn-exact", EXACT},
    {BUFFERED "40 buffer-merge.main=hn-exact", EXACT},
    {BUFFERED "5000 buffer-merge.main=flat", EXACT},
    {"index.backend=ivfpq/1 ivfpq.nlist=16 ivfpq.nprobe=1", ESTIMATES},
    {"index.backend=ivfpq/2 ivfpq.nlist=16 ivfpq.target_recall=0.5", EXACT_SCORES},
    {BUFFERED "20 buffer-merge.main=ivfpq/1 ivfpq.nlist=16 ivfpq.nprobe=1", EXACT_SCORES},
    {BUFFERED "100 buffer-merge.main=ivfpq/2 ivfpq.nlist=16", EXACT_SCORES},
};

/* The test backends' segments hold eight items, so that most writes span several. */
static const backend small_segment_backends[] = {
    {"index.backend=test-trained", EXACT},
    {BUFFERED "5 buffer-merge.main=test-trained", EXACT},
    {BUFFERED "5 buffer-merge.main=test-older", EXACT},
    {"index.backend=flat", EXACT},
};

const char *const groups[GROUP_COUNT] = {nullptr, "a", "b", "rare"};

/* Small integers make every distance exact, and many of them equal. */
static void generate_vector(model *self, float *vector) {
    for (int i = 0; i < DIMENSION; i++)
        vector[i] = (float)draw_below(self, 5);
}

typedef struct batch {
    size_t count, live_count;
    int64_t ids[MAX_IDS];
    char name_buffers[MAX_IDS][NAME_BYTES];
    const char *names[MAX_IDS];
} batch;

/* Selects up to 4 distinct ids, or up to half of all ids with probability 1/12. With
 * `requires_name`, selects only live items that have a name. */
static void select_ids(model *self, bool requires_name, batch *selected) {
    uint64_t max_count = draw_below(self, 12) ? 4 : self->id_count / 2,
             remaining_count = 1 + draw_below(self, max_count);
    int64_t id = (int64_t)draw_below(self, self->id_count), stride = draw_below(self, 2) ? 1 : 7;
    selected->count = selected->live_count = 0;
    for (; remaining_count--; id = (id + stride) % self->id_count) {
        if (requires_name && !(self->items[id].is_live && self->items[id].has_name))
            continue;
        selected->names[selected->count] = selected->name_buffers[selected->count];
        snprintf(selected->name_buffers[selected->count], NAME_BYTES, "%d", (int)id);
        selected->ids[selected->count++] = id;
        selected->live_count += self->items[id].is_live;
    }
}

static void add_or_replace(model *self) {
    static batch selected;
    static float vectors[MAX_IDS][DIMENSION];
    bool selects_by_name = draw_below(self, 5) == 0,
         has_names = selects_by_name || draw_below(self, 2);
    select_ids(self, selects_by_name, &selected);
    for (size_t i = 0; i < selected.count; i++)
        generate_vector(self, vectors[i]);
    vidx_add_report report;
    vidx_add_options options = {
        .size = sizeof options,
        .ids = selects_by_name ? nullptr : selected.ids,
        .id_count = selects_by_name ? 0 : selected.count,
        .names = has_names ? selected.names : nullptr,
        .name_count = has_names ? selected.count : 0,
        .group = groups[selected.count < 3 && draw_below(self, 4) == 0 ? 3 : draw_below(self, 3)],
        .replace = draw_below(self, 4)};
    bool is_rejected = selected.live_count && !options.replace;
    ASSERT_STATUS(
        is_rejected ? VIDX_EXISTS : VIDX_OK,
        vidx_add_vectors(self->index, vectors[0], selected.count, DIMENSION, &options, &report));
    CU_ASSERT_EQUAL(report.replaced, is_rejected ? 0 : selected.live_count);
    for (size_t i = 0; !is_rejected && i < selected.count; i++) {
        item *model_item = &self->items[selected.ids[i]];
        model_item->group =
            options.group || !model_item->is_live ? options.group : model_item->group;
        model_item->has_name = has_names || (model_item->is_live && model_item->has_name);
        model_item->is_live = true;
        memcpy(model_item->vector, vectors[i], sizeof vectors[i]);
    }
}

static void remove_random_items(model *self) {
    static batch selected;
    uint64_t method = draw_below(self, 20), removed_count, expected_count = 0;
    select_ids(self, false, &selected);
    vidx_selection selection = {.count = selected.count};
    if (method == 0)
        selection.group = groups[1 + draw_below(self, 3)];
    else if (method < 6)
        selection.names = selected.names;
    else
        selection.ids = selected.ids;
    for (size_t i = 0; i < (selection.group ? (size_t)self->id_count : selected.count); i++) {
        item *model_item = &self->items[selection.group ? (int64_t)i : selected.ids[i]];
        bool is_selected = selection.group ? model_item->group == selection.group
                                           : selection.ids || model_item->has_name;
        expected_count += is_selected && model_item->is_live;
        model_item->is_live &= !is_selected;
    }
    ASSERT_OK(vidx_remove(self->index, &selection, &removed_count));
    CU_ASSERT_EQUAL(removed_count, expected_count);
}

static double compute_distance(const item *model_item, const float *query) {
    double sum = 0;
    for (int i = 0; i < DIMENSION; i++)
        sum += (query[i] - model_item->vector[i]) * (query[i] - model_item->vector[i]);
    return sum;
}

static int compare_hits(const void *left, const void *right) {
    const vidx_hit *a = left, *b = right;
    return a->score != b->score ? (a->score > b->score) - (a->score < b->score)
                                : (int)(a->id - b->id);
}

static bool are_results_valid(const model *self, search_results actual, bool *is_allowed,
                              const float *query) {
    for (const vidx_hit *hit = actual.hits; hit < actual.hits + actual.count; hit++) {
        if (hit->id >= self->id_count || !is_allowed[hit->id] ||
            (hit > actual.hits && compare_hits(hit - 1, hit) > 0) ||
            (self->current_backend->accuracy != ESTIMATES &&
             hit->score != compute_distance(&self->items[hit->id], query)))
            return false;
        is_allowed[hit->id] = false; /* rejects a duplicate */
    }
    return true;
}

static void check_search(model *self, vidx_index *index) {
    static vidx_hit hits[MAX_IDS];
    static uint64_t query_numbers[MAX_IDS];
    static batch filter;
    bool is_allowed[MAX_IDS], has_filter = draw_below(self, 4) == 0;
    float query[DIMENSION];
    vidx_search_options options = {
        .k = 1 + draw_below(self, draw_below(self, 4) ? 12 : 2 * self->id_count),
        .group = groups[draw_below(self, 2) * draw_below(self, 4)]};
    generate_vector(self, query);
    memset(is_allowed, !has_filter, sizeof is_allowed);
    if (has_filter) {
        select_ids(self, false, &filter);
        ASSERT_OK(vidx_filter_new(filter.ids, filter.count, &options.filter));
        for (size_t i = 0; i < filter.count; i++)
            is_allowed[filter.ids[i]] = true;
    }
    search_results expected = {hits, query_numbers, 0};
    for (int64_t id = 0; id < self->id_count; id++) {
        const item *model_item = &self->items[id];
        is_allowed[id] &=
            model_item->is_live && (!options.group || model_item->group == options.group);
        if (is_allowed[id])
            hits[expected.count++] =
                (vidx_hit){.score = compute_distance(model_item, query), .id = id};
    }
    qsort(hits, expected.count, sizeof *hits, compare_hits);
    expected.count = vidx_min(expected.count, options.k);
    search_results actual = run_search(
        index, (vidx_queries){.vectors = query, .count = 1, .dimension = DIMENSION}, options);
    CU_ASSERT(self->current_backend->accuracy == EXACT
                  ? are_results_equal(expected, actual)
                  : actual.count == expected.count &&
                        are_results_valid(self, actual, is_allowed, query));
    free_search_results(actual);
    vidx_filter_free(options.filter);
}

vidx_status copy_vector(void *copy, vidx_item_type, const void *values, size_t rows,
                        uint32_t dimension) {
    memcpy(copy, values, rows * dimension * sizeof(float));
    return VIDX_OK;
}

static void check_lookups(model *self, vidx_index *index) {
    int64_t id = (int64_t)draw_below(self, self->id_count);
    const item *model_item = &self->items[id];
    item stored = {};
    uint64_t count, live_count = 0;
    char **names;
    ASSERT_STATUS(model_item->is_live ? VIDX_OK : VIDX_NOT_FOUND,
                  vidx_get(index, &id, 1, copy_vector, stored.vector));
    CU_ASSERT(!model_item->is_live || compute_distance(model_item, stored.vector) == 0);
    ASSERT_OK(vidx_names(index, &id, 1, &names));
    CU_ASSERT(model_item->is_live && model_item->has_name
                  ? *names && strtoll(*names, nullptr, 10) == id
                  : !*names);
    free(names);
    for (int64_t i = 0; i < self->id_count; i++)
        live_count += self->items[i].is_live;
    ASSERT_OK(vidx_count(index, &count));
    CU_ASSERT_EQUAL(count, live_count);
}

/* Files that no catalog refers to, which an operator's action may leave. */
static size_t count_unreferenced_files(vidx_index *index) {
    glob_t files = {};
    glob(MODEL_PATH "/*/*/*", 0, nullptr, &files);
    size_t count = files.gl_pathc, referenced_count = 2 * get_info_number(index, "segments") + 1;
    globfree(&files);
    return count - vidx_min(count, referenced_count);
}

void apply_random_write(model *self) {
    (draw_below(self, 3) ? add_or_replace : remove_random_items)(self);
}

static void apply_random_step(model *self) {
    uint64_t action = draw_below(self, 40);
    if (action == 0) {
        ASSERT_OK(vidx_compact(self->index));
        CU_ASSERT_EQUAL(
            get_info_number(self->index, "deleted") + get_info_number(self->index, "tail"), 0);
    } else if (action == 1) {
        self->current_backend = &self->backends[draw_below(self, self->backend_count)];
        vidx_config *config = create_config("%s", self->current_backend->settings);
        ASSERT_OK(vidx_rebuild(self->index, config));
        vidx_config_free(config);
    } else if (action == 2) {
        ASSERT_OK(vidx_verify(self->index));
        vidx_close(self->index);
        self->index = self->other_handle;
        self->other_handle = open_index(MODEL_PATH, nullptr);
    } else {
        apply_random_write(self);
    }
    if (action <= 2 && !self->has_operator)
        CU_ASSERT_EQUAL(count_unreferenced_files(self->index), 0);
}

typedef struct model_options {
    const backend *backends;
    size_t backend_count;
    int64_t id_count;
    int step_count;
    bool has_operator;
} model_options;

/* Returns the number of repairs. */
static uint64_t run_model(model_options options, uint64_t seed) {
    constexpr uint64_t STEPS_PER_OPERATOR_ACTION = 8;
    model *self =
        mmap(nullptr, sizeof *self, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CU_ASSERT_FATAL(self != MAP_FAILED);
    *self = (model){create_generator(seed),
                    options.backends,
                    &options.backends[seed % options.backend_count],
                    options.backend_count,
                    .id_count = options.id_count,
                    .has_operator = options.has_operator};
    self->index = create_index(MODEL_PATH, create_config("%s", self->current_backend->settings));
    self->other_handle = open_index(MODEL_PATH, nullptr);
    unsigned failure_count = CU_get_number_of_failures();
    for (int step = 0; step < options.step_count; step++) {
        apply_random_step(self);
        if (self->has_operator && draw_below(self, STEPS_PER_OPERATOR_ACTION) == 0)
            apply_operator_action(self);
        /* The other handle falls behind by a random number of steps. */
        vidx_index *reader = draw_below(self, 4) ? self->index : self->other_handle;
        check_search(self, reader);
        check_lookups(self, reader);
        if (CU_get_number_of_failures() != failure_count) {
            fprintf(stderr, "seed %d, step %d: %s\n", (int)seed, step,
                    self->current_backend->settings);
            break;
        }
    }
    vidx_close(self->index);
    vidx_close(self->other_handle);
    uint64_t repair_count = self->repair_count;
    munmap(self, sizeof *self);
    return repair_count;
}

static void test_shipped_backends_agree_with_the_oracle() {
    for (uint64_t seed = 0; seed < get_seed_count(3); seed++)
        run_model((model_options){shipped_backends, COUNT_OF(shipped_backends), MAX_IDS,
                                  DEFAULT_STEP_COUNT, false},
                  seed);
}

static void test_small_segments_agree_with_the_oracle() {
    for (uint64_t seed = 0; seed < get_seed_count(1); seed++)
        run_model((model_options){small_segment_backends, COUNT_OF(small_segment_backends), 60,
                                  DEFAULT_STEP_COUNT, false},
                  seed);
}

static void test_operator_actions_lose_nothing_silently() {
    constexpr int STEP_COUNT = 120;
    const model_options options[] = {
        {shipped_backends, COUNT_OF(shipped_backends), MAX_IDS, STEP_COUNT, true},
        {small_segment_backends, COUNT_OF(small_segment_backends), 60, STEP_COUNT, true}};
    uint64_t repair_count = 0;
    for (uint64_t seed = 0; seed < get_seed_count(16); seed++)
        repair_count += run_model(options[seed / COUNT_OF(shipped_backends) % 2], seed);
    printf("%d repairs, ", (int)repair_count);
    CU_ASSERT(repair_count > 0);
}

CU_TestInfo operator_tests[] = {
    {"operator actions lose nothing silently", test_operator_actions_lose_nothing_silently},
    CU_TEST_INFO_NULL,
};

CU_TestInfo model_tests[] = {
    {"the shipped backends agree with the oracle", test_shipped_backends_agree_with_the_oracle},
    {"small segments agree with the oracle", test_small_segments_agree_with_the_oracle},
    CU_TEST_INFO_NULL,
};
