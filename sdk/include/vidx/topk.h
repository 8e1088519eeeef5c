/* Collects the best k hits of one query in the canonical order: by score, then by ascending id.
 * Also selects and sorts 64-bit keys.
 *
 * A collector is not thread-safe: use one for each thread, and merge them. Its arrays are in host
 * memory, so it needs no destructor and is valid until the callback returns. */
#ifndef VIDX_TOPK_H
#define VIDX_TOPK_H

#include <vidx/kernels.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vidx_topk {
    /* A hit's *cost* is sign * score, so lower is better. A hit whose cost is above `limit` cannot
     * be a result. */
    double limit;
    double sign; /* 1 under l2, otherwise -1 */
    const vidx_context *context;
    const vidx_query *query;
    vidx_hit *hits; /* fewer than 2k; unordered until vidx_topk_settle */
    size_t count;
    bool out_of_memory; /* a hit was dropped; vidx_topk_emit reports the error */

    /* The remaining fields are private. */
    vidx_hit *spare;
    uint64_t *keys;
    size_t capacity, sorted;
    int64_t last_id;
} vidx_topk;

/* Initializes *topk with the k and radius of `query`, which must outlive it, as must `context`.
 * Memory is allocated as hits are added. */
void vidx_topk_start(vidx_topk *topk, const vidx_context *context, const vidx_query *query);

/* Resets the collector for another query of the same batch, keeping its memory. */
void vidx_topk_clear(vidx_topk *topk);

/* Lowers the limit to the cost of `score`. The caller must know of k hits that score at least as
 * well. */
static inline void vidx_topk_cap(vidx_topk *topk, double score) {
    topk->limit = topk->sign * score < topk->limit ? topk->sign * score : topk->limit;
}

/* Adds `hit` if it can be among the best k. If an allocation fails, sets out_of_memory. */
void vidx_topk_push(vidx_topk *topk, vidx_hit hit);

/* As vidx_topk_push, for `row` of `segment`, whose index in the snapshot is segment_index. */
static inline void vidx_topk_offer(vidx_topk *topk, double score, const vidx_segment *segment,
                                   uint32_t segment_index, uint32_t row) {
    if (topk->sign * score <= topk->limit) {
        vidx_hit hit = {score, vidx_item_id(segment->items, row), segment_index, row, 0, 0};
        vidx_topk_push(topk, hit);
    }
}

/* Computes the reference scores of `count` rows of `segment`, with prefetching, and offers them.
 * The caller must have checked that the rows are allowed. */
void vidx_topk_score_rows(vidx_topk *topk, const vidx_scorer *scorer, const vidx_segment *segment,
                          uint32_t segment_index, const uint32_t *rows, size_t count);

/* Sorts the hits, truncates them to k, and lowers the limit to the k-th cost if there are k. */
void vidx_topk_settle(vidx_topk *topk);

/* Adds copies of the hits of `other`, a collector for the same query. */
void vidx_topk_merge(vidx_topk *topk, const vidx_topk *other);

/* Passes the best k hits to query->emit as the result of query `row`, and clears the collector.
 * Returns VIDX_NO_MEMORY if out_of_memory is set, and otherwise the status of `emit`. */
VIDX_NODISCARD vidx_status vidx_topk_emit(vidx_topk *topk, uint32_t row);

/* A comparator for qsort and bsearch, on int64_t ids or on structs that start with one. */
static inline int vidx_compare_ids(const void *a, const void *b) {
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

/* Moves the keys that are less than `pivot` to the front, and returns their count. */
size_t vidx_partition_keys(uint64_t *keys, size_t key_count, uint64_t pivot);

/* Moves the `count` smallest keys to the front, with the largest of those last. Does nothing if
 * `count` is 0 or more than key_count. */
void vidx_select_least(uint64_t *keys, size_t key_count, size_t count);

/* Sorts the keys in place, in ascending order. */
void vidx_sort_keys(uint64_t *keys, size_t key_count);

/* Returns a key that sorts by `value`, which must not be NaN, then by `tag`. The tag is its low 32
 * bits. */
static inline uint64_t vidx_float_key(float value, uint32_t tag) {
    uint32_t bits = vidx_get_u32((const uint8_t *)&value);
    return (uint64_t)(bits >> 31 ? ~bits : bits | UINT32_C(1) << 31) << 32 | tag;
}

/* Returns the value that vidx_float_key stored in `key`. */
static inline float vidx_key_value(uint64_t key) {
    uint32_t bits = (uint32_t)(key >> 32);
    bits = bits >> 31 ? bits << 1 >> 1 : ~bits;
    return vidx_get_f32((const uint8_t *)&bits);
}

#ifdef __cplusplus
}
#endif

#endif
