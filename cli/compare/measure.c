/* Builds and times the variants. Runs are interleaved, each in a new process, so that neither drift
 * in the machine's speed nor one process's memory layout appears as a difference. */
#include "base/clock.h"
#include "compare/compare.h"
#include "support/filesystem.h"

#include <math.h>

/* Build i starts only within this many seconds of the first. Two builds show whether a rerun is
 * identical, and more narrow the confidence interval. */
static const double build_deadlines[MAX_BUILDS] = {INFINITY, INFINITY, 120, 15, 15};
constexpr double MAX_BATCH_SECONDS = 0.5;
constexpr double MIN_RUN_SECONDS = 0.03;
constexpr int MIN_QUERIES = 20;
constexpr int MAX_SINGLE_QUERIES = 1000;

void run_variant_task(variant_task *task, vidx_status (*function)(void *), uint64_t *peak_bytes) {
    variant_state *variant = task->variant;
    vidx_status status = variant->failure ? VIDX_OK : run_isolated(function, task, 0, peak_bytes);
    if (status != VIDX_OK)
        variant->failure = format_string("%s", take_error_message(status));
}

/* Each variant keeps its two latest builds. */
static const char *get_index_path(const variant_task *task, const variant_state *builder) {
    return format_string("%s/%td-%u", task->comparison->scratch_directory,
                         builder - task->comparison->variants, task->round % 2);
}

static vidx_status find_reusable_build(void *argument) {
    const variant_task *task = argument;
    const comparison *self = task->comparison;
    variant_state *variant = task->variant;
    variant->builder = variant;
    for (const variant_state *other = self->variants; other < variant; other++) {
        vidx_index *index;
        if (other->side == variant->side && !other->failure && other->builder == other &&
            other->source_ordinal == variant->source_ordinal &&
            open_variant(self, variant, get_index_path(task, other), VIDX_READ, &index) == VIDX_OK)
            variant->builder = other;
    }
    return VIDX_OK;
}

static vidx_status build_variant(void *argument) {
    const variant_task *task = argument;
    const comparison *self = task->comparison;
    variant_state *variant = task->variant;
    vidx_index *source, *index;
    set_activity("building");
    remove_directory(get_index_path(task, variant));
    TRY(vidx_open(get_source_path(self, variant->source_ordinal), VIDX_READ, nullptr, &source));
    TRY(open_variant(self, variant, get_index_path(task, variant), VIDX_WRITE_OR_CREATE, &index));
    vidx_observe(index, &terminal_observer);
    double start = get_monotonic_seconds();
    TRY(vidx_copy_items(index, source));
    TRY(vidx_compact(index));
    variant->samples[BUILD_TIME][task->round] = get_monotonic_seconds() - start;
    TRY(describe_variant(variant, index));
    vidx_close(index);
    return VIDX_OK;
}

void build_variants(comparison *self) {
    double start = get_monotonic_seconds();
    for (; self->build_count < MAX_BUILDS &&
           get_monotonic_seconds() - start < build_deadlines[self->build_count];
         self->build_count++) {
        FOR_EACH (variant, self->variants, self->variant_count) {
            variant_task task = {self, variant, .round = self->build_count};
            if (!self->build_count)
                run_variant_task(&task, find_reusable_build, nullptr);
            if (variant->builder == variant)
                run_variant_task(&task, build_variant, &variant->build_memory);
        }
    }
    FOR_EACH (variant, self->variants, self->variant_count) {
        if (variant->failure || (variant->failure = variant->builder->failure))
            continue;
        const index_properties *properties = &variant->builder->properties;
        variant->disk_bytes = strtoull(get_property(properties, "feature_bytes"), nullptr, 10) +
                              strtoull(get_property(properties, "backend_bytes"), nullptr, 10);
        variant->build_memory = variant->builder->build_memory;
        memmove(variant->samples[BUILD_TIME], variant->builder->samples[BUILD_TIME],
                sizeof variant->samples[BUILD_TIME]);
    }
}

static vidx_status open_built_index(const variant_task *task, vidx_index **index) {
    set_activity("searching");
    return open_variant(task->comparison, task->variant,
                        get_index_path(task, task->variant->builder), VIDX_READ, index);
}

/* Runs every query on one of the two builds. */
static vidx_status run_all_queries(void *argument) {
    const variant_task *task = argument;
    variant_state *variant = task->variant;
    vidx_index *index;
    index_properties *properties;
    TRY(open_built_index(task, &index));
    TRY(read_properties(index, ALLOCATE(properties, 1)));
    bool has_same_files = strcmp(get_property(properties, "files_hash"),
                                 get_property(&variant->builder->properties, "files_hash")) == 0;
    variant->is_identical = has_same_files && (task->round == 0 || variant->is_identical);
    TRY(run_queries(task->comparison, index, 0, 1, nullptr));
    double start = get_monotonic_seconds();
    TRY(run_queries(task->comparison, index, 0, task->comparison->query_count,
                    &variant->runs[task->round]));
    variant->batch_seconds = get_monotonic_seconds() - start;
    return VIDX_OK;
}

static int compare_times(const void *a, const void *b) {
    return COMPARE(*(const double *)a, *(const double *)b);
}

static vidx_status time_round(void *argument) {
    const variant_task *task = argument;
    const comparison *self = task->comparison;
    vidx_index *index;
    TRY(open_built_index(task, &index));
    /* This warm-up maps and verifies the files. */
    TRY(run_queries(self, index, task->first, task->count, nullptr));
    double start = get_monotonic_seconds(), latencies[MAX_SINGLE_QUERIES];
    size_t query_count = 0;
    for (; !query_count || get_monotonic_seconds() - start < MIN_RUN_SECONDS;
         query_count += task->count)
        TRY(run_queries(self, index, task->first, task->count, nullptr));
    task->variant->samples[SPEED][task->round] =
        (double)query_count / (get_monotonic_seconds() - start);
    size_t single_count = vidx_min(task->count, MAX_SINGLE_QUERIES);
    for (size_t i = 0; i < single_count; i++) {
        start = get_monotonic_seconds();
        TRY(run_queries(self, index, task->first + i, 1, nullptr));
        latencies[i] = get_monotonic_seconds() - start;
    }
    qsort(latencies, single_count, sizeof *latencies, compare_times);
    task->variant->samples[P50][task->round] = latencies[(single_count - 1) / 2];
    task->variant->samples[P99][task->round] =
        latencies[vidx_divide_up(single_count * 99, 100) - 1];
    return VIDX_OK;
}

static bool has_same_results(const comparison *self, const hit_table runs[2]) {
    size_t hit_count = self->query_count * self->k;
    return memcmp(runs[0].counts, runs[1].counts, self->query_count * sizeof(uint32_t)) == 0 &&
           memcmp(runs[0].ids, runs[1].ids, hit_count * sizeof(int64_t)) == 0 &&
           memcmp((const void *)runs[0].scores, (const void *)runs[1].scores,
                  hit_count * sizeof(double)) == 0;
}

void time_variants(comparison *self) {
    double max_batch_seconds = 0;
    FOR_EACH (variant, self->variants, self->variant_count) {
        for (uint32_t round = 0; round < 2; round++) {
            terminal_observer.progress(nullptr, "searching",
                                       (uint64_t)(variant - self->variants) * 2 + round,
                                       self->variant_count * 2);
            variant->runs[round] = allocate_hit_table(self);
            run_variant_task(&(variant_task){self, variant, .round = round}, run_all_queries,
                             nullptr);
        }
        variant->is_identical &= has_same_results(self, variant->runs);
        max_batch_seconds = fmax(max_batch_seconds, variant->batch_seconds);
    }
    /* If a variant is slow, each round uses a different slice of the queries, the same for all
     * variants. */
    double fraction = fmin(1, MAX_BATCH_SECONDS / max_batch_seconds);
    size_t count = vidx_min(self->query_count,
                            vidx_max(MIN_QUERIES, (size_t)(fraction * (double)self->query_count)));
    for (uint32_t round = 0; round < self->round_count; round++) {
        for (size_t variant_offset = 0; variant_offset < self->variant_count; variant_offset++) {
            terminal_observer.progress(nullptr, "timing",
                                       round * self->variant_count + variant_offset,
                                       self->round_count * self->variant_count);
            variant_state *variant =
                &self->variants[(variant_offset + round) % self->variant_count];
            variant_task task = {self, variant, round, round % (self->query_count / count) * count,
                                 count};
            run_variant_task(&task, time_round, &variant->query_memory);
        }
    }
}
