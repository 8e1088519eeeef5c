/* Divides a batch among the threads: by groups of queries, or by partitions of each segment if
 * there are fewer queries than threads. */
#include "tile_scan.h"

/* Above this k, upper bounds cost more memory than their benefit justifies. */
constexpr int MAX_UPPER_BOUNDS = 1 << 18;

constexpr int MAX_GROUP_BYTES = 16 << 20;
constexpr int TRANSFORM_BATCH = 24;

/* Searching a smaller partition takes less time than dispatching it to a thread. */
constexpr int MIN_PARTITION_BYTES = 4 << 20;

typedef struct worker_state {
    tile_scan scan;
    float *transformed_rows, *projections;
} worker_state;

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    size_t required_bound_count, capacity;
    uint32_t query_shift, max_block_count, group_size, partition_count;
    worker_state **workers;
    _Atomic double *shared_bounds; /* [segment][query]; only with partitions */
    vidx_topk *partition_results;  /* [partition][query] */
} search_context;

static vidx_status allocate_worker(const search_context *self, worker_state **out_worker) {
    const vidx_context *context = self->context;
    size_t group_size = self->group_size,
           padded_dimension = vidx_round_up(context->schema->dimension, VIDX_CODE_ALIGNMENT);
    size_t batch_size = vidx_min(group_size, TRANSFORM_BATCH);
    worker_state *worker;
    int8_t *full_codes;
    float *costs;
    uint32_t *rows;
    size_t padded_capacity = self->capacity + PADDING;
    VIDX_ALLOCATE(context, worker, 1);
    tile_scan *scan = &worker->scan;
    VIDX_ALLOCATE(context, worker->transformed_rows, 2 * batch_size * padded_dimension);
    worker->projections = worker->transformed_rows + batch_size * padded_dimension;
    VIDX_ALLOCATE(context, scan->states, group_size);
    VIDX_ALLOCATE(context, scan->queries, group_size << self->query_shift);
    VIDX_ALLOCATE(context, scan->seeded_masks, group_size * self->max_block_count);
    VIDX_ALLOCATE(context, full_codes, group_size * padded_dimension);
    VIDX_ALLOCATE(context, costs, (2 * group_size + 1) * padded_capacity);
    VIDX_ALLOCATE(context, rows, (group_size + 1) * padded_capacity);
    scan->current_segment =
        (segment_context){context,
                          vidx_kernels_at(context->simd),
                          hn_get_kernels(context->simd),
                          .is_inner_product = context->schema->metric == VIDX_IP,
                          .required_bound_count = self->required_bound_count,
                          .capacity = self->capacity,
                          .scratch_costs = costs + 2 * group_size * padded_capacity,
                          .scratch_rows = rows + group_size * padded_capacity};
    scan->query_shift = self->query_shift;
    scan->partition_count = self->partition_count;
    scan->blocks.count = scan->tiles.count = 0;
    for (size_t i = 0; i < group_size; i++) {
        query_state *state = &scan->states[i];
        vidx_topk_start(&state->topk, context, self->query);
        state->threshold = (hn_threshold *)(scan->queries + (i << self->query_shift));
        state->full_codes = full_codes + i * padded_dimension;
        state->upper_bounds = costs + 2 * i * padded_capacity;
        state->lower_bounds = state->upper_bounds + padded_capacity;
        state->candidates = rows + i * padded_capacity;
    }
    *out_worker = worker;
    return VIDX_OK;
}

static void begin_queries(worker_state *worker) {
    const tile_scan *scan = &worker->scan;
    const hn2_transform *transform = &scan->current_segment.codes->transform;
    for (size_t first = 0; first < scan->query_count; first += TRANSFORM_BATCH) {
        size_t count = vidx_min(TRANSFORM_BATCH, scan->query_count - first);
        double squared_norms[TRANSFORM_BATCH];
        for (size_t i = 0; i < count; i++)
            squared_norms[i] = query_transform(&scan->states[first + i], &scan->current_segment,
                                               worker->transformed_rows + i * transform->dimension);
        hn2_project(scan->current_segment.kernels, transform, worker->transformed_rows, count,
                    transform->projection_dims, worker->projections);
        for (size_t i = 0; i < count; i++)
            query_begin_segment(&scan->states[first + i], &scan->current_segment,
                                worker->transformed_rows + i * transform->dimension,
                                worker->projections + i * transform->projection_stride,
                                squared_norms[i]);
    }
}

static vidx_status search_segment(const search_context *self, worker_state *worker,
                                  uint32_t segment_index) {
    tile_scan *scan = &worker->scan;
    segment_context *current_segment = &scan->current_segment;
    current_segment->segment_index = segment_index;
    current_segment->segment = self->snapshot->segments[segment_index];
    current_segment->codes = current_segment->segment->file->state;
    current_segment->evaluated_count = 0;
    if (!current_segment->segment->allowed ||
        scan->partition >= current_segment->codes->block_count)
        return VIDX_OK;
    for (size_t i = 0; i < scan->query_count; i++)
        scan->states[i].shared_bound =
            self->partition_count > 1 ? &self->shared_bounds[segment_index * scan->query_count + i]
                                      : nullptr;
    begin_queries(worker);
    VIDX_TRY(tile_scan_search(scan));
    for (size_t i = 0; i < scan->query_count; i++)
        query_finish_segment(&scan->states[i], current_segment);
    self->context->host->count(
        self->context, scan->partition ? 0 : current_segment->segment->allowed * scan->query_count,
        current_segment->evaluated_count);
    return VIDX_OK;
}

static vidx_status run_task(void *argument, size_t task, uint32_t worker_index) {
    const search_context *self = argument;
    const vidx_items *queries = self->query->items;
    if (!self->workers[worker_index])
        VIDX_TRY(allocate_worker(self, &self->workers[worker_index]));
    tile_scan *scan = &self->workers[worker_index]->scan;
    uint32_t first = (uint32_t)(task / self->partition_count) * self->group_size;
    scan->partition = (uint32_t)(task % self->partition_count);
    scan->query_count = vidx_min(self->group_size, queries->count - first);
    for (uint32_t i = 0; i < scan->query_count; i++)
        scan->states[i].scorer =
            vidx_scorer_for(self->context, vidx_vectors(self->context, queries, first + i, 1));
    for (uint32_t segment_index = 0; segment_index < self->snapshot->segment_count; segment_index++)
        VIDX_TRY(search_segment(self, self->workers[worker_index], segment_index));
    for (uint32_t i = 0; i < scan->query_count; i++) {
        vidx_topk *topk = &scan->states[i].topk;
        if (self->partition_count == 1) {
            VIDX_TRY(vidx_topk_emit(topk, first + i));
        } else {
            self->partition_results[task * queries->count + i] = *topk;
            vidx_topk_start(topk, self->context, self->query);
        }
    }
    return VIDX_OK;
}

static vidx_status search_partitions(search_context *self) {
    const vidx_context *context = self->context;
    size_t count = self->query->items->count, bound_count = count * self->snapshot->segment_count;
    VIDX_ALLOCATE(context, self->shared_bounds, bound_count);
    VIDX_ALLOCATE(context, self->partition_results, count * self->partition_count);
    for (size_t i = 0; i < bound_count; i++)
        atomic_init(&self->shared_bounds[i], INFINITY);
    VIDX_TRY(vidx_parallel_for(context, self->partition_count, run_task, self));
    for (uint32_t i = 0; i < count; i++) {
        for (size_t partition = 1; partition < self->partition_count; partition++)
            vidx_topk_merge(&self->partition_results[i],
                            &self->partition_results[partition * count + i]);
        VIDX_TRY(vidx_topk_emit(&self->partition_results[i], i));
    }
    return VIDX_OK;
}

vidx_status hn2_query(const vidx_context *context, const vidx_snapshot *snapshot,
                      const vidx_query *query) {
    search_context self = {context, snapshot, query, .query_shift = 6, .partition_count = 1};
    uint64_t allowed_count = vidx_allowed_items(snapshot), bytes = 0, max_tile_count = 1;
    for (uint32_t i = 0; i < snapshot->segment_count; i++) {
        const hn2_segment *codes = snapshot->segments[i]->file->state;
        const hn_level *last_level = &codes->levels[codes->transform.level_count - 1];
        while (last_level->codes_offset + last_level->width > UINT32_C(1) << self.query_shift)
            self.query_shift++;
        max_tile_count = vidx_max(max_tile_count, codes->tile_count);
        bytes += (uint64_t)snapshot->segments[i]->allowed * codes->transform.projection_dims;
    }
    self.max_block_count = (uint32_t)vidx_divide_up(max_tile_count, TILE_ROWS);
    self.required_bound_count =
        query->k <= MAX_UPPER_BOUNDS && query->k < allowed_count ? query->k : 0;
    self.capacity = 4 * self.required_bound_count + 128;
    size_t count = query->items->count, threads = vidx_max(1, context->threads);
    size_t state_bytes = 3 * self.capacity * sizeof(float) + (UINT32_C(2) << self.query_shift);
    size_t max_group_size = vidx_max(1, vidx_min(MAX_GROUP_QUERIES, MAX_GROUP_BYTES / state_bytes));
    /* A segment that fits in the CPU cache gains nothing from a large group; see tile_scan_search.
     */
    if (max_tile_count <= BATCH_PAIRS / 2)
        max_group_size = vidx_min(max_group_size, BATCH_PAIRS / max_tile_count / 2 * 2);
    if (count < threads && count <= max_group_size)
        self.partition_count =
            (uint32_t)vidx_max(1, vidx_min(threads, bytes / MIN_PARTITION_BYTES));
    size_t group_count = self.partition_count > 1
                             ? 1
                             : vidx_round_up(vidx_divide_up(count, max_group_size), threads);
    self.group_size = (uint32_t)vidx_max(1, vidx_divide_up(count, vidx_max(1, group_count)));
    VIDX_ALLOCATE(context, self.workers, threads);
    memset(self.workers, 0, threads * sizeof(worker_state *));
    if (self.partition_count > 1)
        return search_partitions(&self);
    return vidx_parallel_for(context, vidx_divide_up(count, self.group_size), run_task, &self);
}
