/* A bucket is used only if it has at most max_bucket_postings in the entire snapshot, so a query
 * makes two passes: the first finds its buckets in every segment and totals their sizes, and the
 * second counts the evidence. */
#include "v1.h"

#include <vidx/topk.h>
#include <vidx/workers.h>

constexpr int MAX_PROBES = TABLE_COUNT * MAX_SAMPLED_FEATURES;

/* A bitmap of the allowed rows of one segment that are in a probe's bucket. */
typedef struct match {
    uint16_t probe;
    uint16_t rows;
} match;

/* One for each worker. Probe p is table p % TABLE_COUNT of feature p / TABLE_COUNT. */
typedef struct workspace {
    uint64_t filter_bits[MAX_PROBES];
    uint32_t buckets[MAX_PROBES], hashes[MAX_PROBES], bucket_sizes[MAX_PROBES];
    uint32_t candidates[MAX_PROBES + 1];
    match *matches;
    size_t *match_ends; /* for each segment */
    vidx_topk best;
} workspace;

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    uint32_t max_postings;
} search_context;

static vidx_status init_workspace(void *argument, void *worker_state) {
    const search_context *self = argument;
    const vidx_context *context = self->context;
    workspace *state = worker_state;
    /* A probe matches at most once in a segment, and never after its bucket has overflowed. */
    size_t matches_per_probe = vidx_min(self->snapshot->segment_count, self->max_postings + 1);
    VIDX_ALLOCATE(context, state->matches,
                  matches_per_probe * TABLE_COUNT * context->values[MAX_FEATURES_PER_SET].integer +
                      1);
    VIDX_ALLOCATE(context, state->match_ends, self->snapshot->segment_count);
    vidx_topk_start(&state->best, context, self->query);
    return VIDX_OK;
}

static void compute_probes(const search_context *self, uint32_t row, uint32_t feature_count,
                           workspace *state) {
    for (uint32_t table = 0; table < TABLE_COUNT; table++) {
        uint32_t keys[MAX_SAMPLED_FEATURES];
        lsh1_compute_keys(self->context, self->query->items, row, table, keys);
        for (uint32_t feature = 0; feature < feature_count; feature++) {
            uint32_t probe = feature * TABLE_COUNT + table,
                     bucket = table << KEY_BITS | keys[feature];
            state->buckets[probe] = bucket;
            state->hashes[probe] = hash_bucket(bucket);
            state->filter_bits[probe] = get_bucket_filter_bits(bucket);
            state->bucket_sizes[probe] = 0;
        }
    }
}

static uint32_t get_row_mask(const uint64_t *bitmap) {
    return bitmap ? (uint16_t)bitmap[0] : UINT16_MAX;
}

/* Three loops without unpredictable branches, so that the cache misses of each overlap. */
static size_t find_matches(const search_context *self, const vidx_segment *segment,
                           uint32_t probe_count, workspace *state, size_t match_count) {
    const lsh1_bucket_index bucket_index = *(const lsh1_bucket_index *)segment->file->state;
    uint32_t candidate_count = 0;
    for (uint32_t probe = 0; probe < probe_count; probe++) {
        state->candidates[candidate_count] = probe;
        candidate_count += !(state->filter_bits[probe] &
                             ~bucket_index.filter[state->hashes[probe] >> bucket_index.shift]);
    }
    for (uint32_t i = 0; i < candidate_count; i++) {
        const uint32_t *cell = bucket_index.cell_offsets +
                               (state->hashes[state->candidates[i]] >> bucket_index.shift) / 2;
        __builtin_prefetch(bucket_index.entries + cell[0]);
        __builtin_prefetch(bucket_index.entries + cell[1]);
    }
    uint32_t live = get_row_mask(segment->live), allow = get_row_mask(segment->allow);
    for (uint32_t i = 0; i < candidate_count; i++) {
        uint32_t probe = state->candidates[i], rows = 0, posting_count = 0;
        if (state->bucket_sizes[probe] > self->max_postings)
            continue;
        const uint32_t *cell =
            bucket_index.cell_offsets + (state->hashes[probe] >> bucket_index.shift) / 2;
        for (uint32_t offset = cell[0]; offset < cell[1]; offset++) {
            uint32_t entry = bucket_index.entries[offset];
            uint32_t row = (uint32_t)(entry >> 4 == state->buckets[probe]) << (entry & 15) & live;
            rows |= row;
            posting_count += row != 0;
        }
        state->bucket_sizes[probe] += posting_count;
        state->matches[match_count] = (match){(uint16_t)probe, (uint16_t)(rows & allow)};
        match_count += (rows & allow) != 0;
    }
    return match_count;
}

static void count_evidence(const search_context *self, uint32_t segment_index,
                           uint32_t feature_count, workspace *state) {
    uint32_t evidence[MAX_SEGMENT_SETS] = {}, feature = 0, counted_rows = 0;
    for (size_t i = segment_index ? state->match_ends[segment_index - 1] : 0;
         i < state->match_ends[segment_index]; i++) {
        match current = state->matches[i];
        if (state->bucket_sizes[current.probe] > self->max_postings)
            continue;
        /* A feature's probes are adjacent, and it counts once for a row however many collide. */
        counted_rows = current.probe / TABLE_COUNT == feature ? counted_rows : 0;
        feature = current.probe / TABLE_COUNT;
        for (uint32_t rows = current.rows & ~counted_rows; rows; rows &= rows - 1)
            evidence[__builtin_ctz(rows)]++;
        counted_rows |= current.rows;
    }
    const vidx_items *items = self->snapshot->segments[segment_index]->items;
    for (uint32_t row = 0; row < items->count; row++)
        if (evidence[row] >= self->query->min_evidence)
            vidx_topk_push(&state->best, (vidx_hit){(double)evidence[row] / feature_count,
                                                    vidx_item_id(items, row), segment_index, row,
                                                    evidence[row], 0});
}

static vidx_status search_one(void *argument, size_t index, void *worker_state) {
    const search_context *self = argument;
    workspace *state = worker_state;
    uint32_t row = (uint32_t)index,
             feature_count = lsh1_count_sampled_features(self->context, self->query->items, row);
    compute_probes(self, row, feature_count, state);
    size_t match_count = 0;
    for (uint32_t segment_index = 0; segment_index < self->snapshot->segment_count;
         segment_index++) {
        match_count = find_matches(self, self->snapshot->segments[segment_index],
                                   feature_count * TABLE_COUNT, state, match_count);
        state->match_ends[segment_index] = match_count;
    }
    for (uint32_t segment_index = 0; segment_index < self->snapshot->segment_count; segment_index++)
        count_evidence(self, segment_index, feature_count, state);
    return vidx_topk_emit(&state->best, row);
}

vidx_status lsh1_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query) {
    search_context self = {context, snapshot, query,
                           (uint32_t)context->values[MAX_BUCKET_POSTINGS].integer};
    vidx_workers workers = {context, sizeof(workspace), init_workspace, &self, nullptr};
    return vidx_workers_run(&workers, query->items->count, search_one);
}
