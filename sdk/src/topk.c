/* Hits are appended until there are 2k, then sorted and truncated to k. That is several times
 * faster than a heap, in which every step is an unpredictable branch. */
#include <inttypes.h>
#include <stdlib.h>
#include <vidx/topk.h>

constexpr int INITIAL_CAPACITY = 256;
constexpr int MAX_RANK_SORT_KEYS = 256;

static int compare_hits(const void *left, const void *right, void *sign) {
    const vidx_hit *a = left, *b = right;
    double difference = *(double *)sign * (a->score - b->score);
    return a->score != b->score ? (difference > 0) - (difference < 0)
                                : (a->id > b->id) - (a->id < b->id);
}

static bool grow_buffers(vidx_topk *topk) {
    size_t capacity = vidx_min(2 * topk->query->k, vidx_max(INITIAL_CAPACITY, 4 * topk->capacity));
    vidx_hit *hits = capacity <= UINT32_MAX
                         ? topk->context->host->allocate(topk->context, capacity,
                                                         2 * sizeof *hits + sizeof(uint64_t))
                         : nullptr;
    if (!hits) {
        topk->out_of_memory = true;
        return false;
    }
    if (topk->count)
        memcpy(hits, topk->hits, topk->count * sizeof *hits);
    topk->hits = hits;
    topk->spare = hits + capacity;
    topk->keys = (uint64_t *)(hits + 2 * capacity);
    topk->capacity = capacity;
    return true;
}

void vidx_topk_clear(vidx_topk *topk) {
    topk->count = topk->sorted = 0;
    topk->limit = topk->sign * topk->query->radius;
    topk->last_id = INT64_MAX;
}

void vidx_topk_start(vidx_topk *topk, const vidx_context *context, const vidx_query *query) {
    *topk = (vidx_topk){
        .sign = context->schema->metric == VIDX_L2 ? 1 : -1, .context = context, .query = query};
    vidx_topk_clear(topk);
}

/* Sorts keys whose tags are their indices. For a small count, a SIMD comparison of all pairs is
 * faster than quicksort. */
static void sort_indexed_keys(const vidx_topk *topk, uint64_t *keys, size_t count) {
    if (count > MAX_RANK_SORT_KEYS) {
        vidx_sort_keys(keys, count);
        return;
    }
    int32_t values[MAX_RANK_SORT_KEYS];
    uint32_t ranks[MAX_RANK_SORT_KEYS];
    uint8_t tie_counts[MAX_RANK_SORT_KEYS] = {};
    for (size_t i = 0; i < count; i++)
        values[i] = (int32_t)(keys[i] >> 32) ^ INT32_MIN;
    vidx_kernels_at(topk->context->simd)->count_below(values, count, ranks);
    for (size_t i = 0; i < count; i++)
        keys[ranks[i] + tie_counts[ranks[i]]++] =
            (uint64_t)(uint32_t)(values[i] ^ INT32_MIN) << 32 | i;
}

/* Sorts by float32 cost, then sorts each run of equal float32 costs by score and id. */
void vidx_topk_settle(vidx_topk *topk) {
    size_t count = topk->count, k = topk->query->k;
    if (count == topk->sorted)
        return;
    for (size_t i = 0; i < count; i++)
        topk->keys[i] =
            vidx_float_key((float)(topk->sign * topk->hits[i].score) + 0.0f, (uint32_t)i);
    sort_indexed_keys(topk, topk->keys, count);
    vidx_hit *sorted = topk->spare;
    for (size_t first = 0, end = 0; first < vidx_min(count, k); first = end) {
        do
            sorted[end] = topk->hits[(uint32_t)topk->keys[end]];
        while (++end < count && topk->keys[end] >> 32 == topk->keys[first] >> 32);
        if (end - first > 1)
            qsort_r(sorted + first, end - first, sizeof *sorted, compare_hits, &topk->sign);
    }
    topk->spare = topk->hits;
    topk->hits = sorted;
    topk->count = topk->sorted = vidx_min(count, k);
    if (count >= k) {
        topk->limit = topk->sign * sorted[k - 1].score;
        topk->last_id = sorted[k - 1].id;
    }
}

void vidx_topk_push(vidx_topk *topk, vidx_hit hit) {
    double cost = topk->sign * hit.score;
    if (!(cost < topk->limit || (cost == topk->limit && hit.id <= topk->last_id)))
        return;
    if (topk->count == topk->capacity && !grow_buffers(topk))
        return;
    topk->hits[topk->count++] = hit;
    if (topk->count == 2 * topk->query->k) {
        vidx_topk_settle(topk);
    } else if (topk->count == topk->query->k) {
        double max_cost = cost;
        for (size_t i = 0; i < topk->count; i++)
            max_cost = topk->sign * topk->hits[i].score > max_cost
                           ? topk->sign * topk->hits[i].score
                           : max_cost;
        topk->limit = max_cost;
    }
}

void vidx_topk_score_rows(vidx_topk *topk, const vidx_scorer *scorer, const vidx_segment *segment,
                          uint32_t segment_index, const uint32_t *rows, size_t count) {
    const float *vectors[VIDX_SCORES_AT_ONCE];
    double scores[VIDX_SCORES_AT_ONCE];
    for (size_t batch_size; (batch_size = vidx_min(count, VIDX_SCORES_AT_ONCE));
         rows += batch_size, count -= batch_size) {
        for (size_t i = 0; i < batch_size; i++)
            vectors[i] = vidx_vectors(topk->context, segment->items, rows[i], 1);
        vidx_score_many(scorer, vectors, batch_size, scores);
        for (size_t i = 0; i < batch_size; i++)
            vidx_topk_offer(topk, scores[i], segment, segment_index, rows[i]);
    }
}

void vidx_topk_merge(vidx_topk *topk, const vidx_topk *other) {
    topk->out_of_memory |= other->out_of_memory;
    for (size_t i = 0; i < other->count; i++)
        vidx_topk_push(topk, other->hits[i]);
}

vidx_status vidx_topk_emit(vidx_topk *topk, uint32_t row) {
    if (topk->out_of_memory)
        return VIDX_FAIL(topk->context, VIDX_NO_MEMORY,
                         "out of memory while collecting k=%" PRIu64 " results", topk->query->k);
    vidx_topk_settle(topk);
    size_t count = topk->count;
    vidx_topk_clear(topk);
    return topk->query->emit(topk->query, row, topk->hits, count);
}
