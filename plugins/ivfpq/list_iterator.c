/* Most queries need a few of thousands of lists, so the lists are sorted lazily. */
#include "ivf.h"

#include <float.h>

vidx_status ivf_init_list_iterator(const vidx_context *context, const vidx_snapshot *snapshot,
                                   ivf_list_iterator *list_iterator) {
    list_iterator->plugin_kernels = ivf_get_kernels(context->simd);
    list_iterator->kernels = vidx_kernels_at(context->simd);
    list_iterator->snapshot = snapshot;
    list_iterator->list_count = ivf_get_model(context)->query_centroids.count;
    VIDX_ALLOCATE(context, list_iterator->keys, list_iterator->list_count);
    VIDX_ALLOCATE(context, list_iterator->list_indices,
                  list_iterator->list_count + VIDX_SPARE_LANES);
    return VIDX_OK;
}

void ivf_reset_list_iterator(ivf_list_iterator *self, const float *costs, int64_t probe_count) {
    self->plugin_kernels->find_lane_minima(costs, self->list_count, self->minima);
    self->costs = costs;
    self->returned_count = self->pooled_count = self->refill_count = 0;
    self->pooled_cost = -INFINITY;
    self->remaining_probes = probe_count;
    self->row_deficit = 0;
}

/* Adds the next lists to the pool. At least n lists cost no more than the n-th smallest of the
 * per-lane minima, which gives a threshold without sorting. */
static void refill_pool(ivf_list_iterator *self, float max_cost) {
    static const size_t ranks[] = {16, 52};
    float threshold = max_cost;
    if (self->refill_count < sizeof ranks / sizeof *ranks)
        threshold = fminf(threshold, self->kernels->kth_least(self->minima, VIDX_BYTE_PANEL,
                                                              ranks[self->refill_count++]));
    size_t new_count = self->kernels->places_between(
        self->costs, self->list_count, self->pooled_cost, threshold, self->list_indices);
    for (size_t i = 0; i < new_count; i++)
        self->keys[self->pooled_count++] =
            vidx_float_key(self->costs[self->list_indices[i]], self->list_indices[i]);
    self->pooled_cost = fmaxf(self->pooled_cost, threshold);
}

size_t ivf_get_next_lists(ivf_list_iterator *self, size_t max_count, float max_cost,
                          const uint64_t **keys) {
    max_cost = fminf(max_cost, FLT_MAX);
    while (self->pooled_count - self->returned_count < max_count && self->pooled_cost < max_cost)
        refill_pool(self, max_cost);
    uint64_t *next = self->keys + self->returned_count;
    size_t eligible_count = vidx_partition_keys(next, self->pooled_count - self->returned_count,
                                                vidx_float_key(max_cost, UINT32_MAX));
    size_t count = vidx_min(max_count, eligible_count);
    if (count < eligible_count)
        vidx_select_least(next, eligible_count, count);
    vidx_sort_keys(next, count);
    self->returned_count += count;
    *keys = next;
    return count;
}

static void count_probe(ivf_list_iterator *self, uint32_t list) {
    int64_t rows = 0;
    for (uint32_t i = 0; i < self->snapshot->segment_count; i++) {
        const vidx_segment *segment = self->snapshot->segments[i];
        ivf_range slots = ((const ivf_segment *)segment->file->state)->lists[list];
        rows += slots.end - slots.first;
        self->row_deficit -= ivf_count_allowed_rows(segment, list);
    }
    if (rows && self->remaining_probes) {
        self->remaining_probes--;
        self->row_deficit += rows;
    }
}

size_t ivf_get_next_probes(ivf_list_iterator *self, size_t max_count, bool has_enough_results,
                           const uint64_t **keys) {
    if (has_enough_results && !self->remaining_probes && self->row_deficit <= 0)
        return 0;
    size_t count = ivf_get_next_lists(
               self,
               self->remaining_probes ? vidx_min(max_count, self->remaining_probes) : max_count,
               INFINITY, keys),
           used_count = 0;
    while (used_count < count && (!used_count || self->remaining_probes || self->row_deficit > 0))
        count_probe(self, (uint32_t)(*keys)[used_count++]);
    self->returned_count -= count - used_count;
    return used_count;
}
