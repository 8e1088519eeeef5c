#include "search/hits.h"

#include "base/ids.h"

/* The size of the one-hash Bloom filter that finds repeated ids. */
constexpr size_t FILTER_WORDS_PER_HIT = 2;
constexpr size_t MAX_STACK_HITS = 1024;

static const vidx_segment *get_segment(const vidx_snapshot *view, uint32_t segment_index) {
    if (segment_index < view->segment_count)
        return view->segments[segment_index];
    return segment_index == view->segment_count ? view->tail : nullptr;
}

/* The slow path, for a hit whose segment and row are not those of an allowed item with its id. */
static vidx_status locate_hit(const snapshot *source, const vidx_snapshot *view, vidx_hit *hit) {
    const vidx_segment *segment = get_segment(view, hit->segment);
    /* Zeros may be unset fields, in a hit for the item that replaced the first row. */
    bool has_location = (hit->segment || hit->row) && segment && hit->row < segment->items->count &&
                        vidx_item_id(segment->items, hit->row) == hit->id;
    item_location location;
    if (has_location || !snapshot_find(source, hit->id, &location) ||
        !vidx_has_row(get_segment(view, location.entry)->allow, location.row))
        return fail(VIDX_BAD_PLUGIN,
                    "a hit has id %" PRId64 ", which is deleted, filtered out or not in the index",
                    hit->id);
    hit->segment = location.entry;
    hit->row = location.row;
    return VIDX_OK;
}

/* Fibonacci hashing, which spreads a dense range of ids with few collisions. */
static uint64_t hash_id(int64_t id, unsigned shift) {
    return (uint64_t)id * UINT64_C(0x9e3779b97f4a7c15) >> shift;
}

/* Checks exactly the ids whose filter bit is shared: those in `collisions`, and the id that set
 * each bit first. */
static vidx_status check_collisions(memory_arena *arena, const vidx_hit *hits, size_t hit_count,
                                    uint64_t *filter, unsigned shift, id_list collisions) {
    for (size_t i = 0; i < collisions.count; i++) {
        uint64_t bit = hash_id(collisions.ids[i], shift);
        filter[bit / 64] &= ~(UINT64_C(1) << bit % 64);
    }
    id_list candidates = {};
    NEW(arena, candidates.ids, 2 * collisions.count);
    for (size_t i = 0; i < hit_count; i++) {
        uint64_t bit = hash_id(hits[i].id, shift);
        if (!(filter[bit / 64] >> bit % 64 & 1))
            candidates.ids[candidates.count++] = hits[i].id;
    }
    sort_ids(candidates);
    for (size_t i = 1; i < candidates.count; i++)
        if (candidates.ids[i - 1] == candidates.ids[i])
            return fail(VIDX_BAD_PLUGIN, "two hits both have id %" PRId64, candidates.ids[i]);
    return VIDX_OK;
}

vidx_status validate_hits(const snapshot *source, const vidx_snapshot *view, vidx_hit *hits,
                          size_t hit_count) {
    if (!hit_count)
        return VIDX_OK;
    SCOPED_ARENA(scope);
    uint64_t stack_filter[FILTER_WORDS_PER_HIT * MAX_STACK_HITS], *filter = stack_filter;
    unsigned shift = __builtin_clzll(64 * FILTER_WORDS_PER_HIT * hit_count - 1);
    size_t word_count = (UINT64_MAX >> shift) / 64 + 1;
    if (hit_count > MAX_STACK_HITS)
        filter = TRY_ALLOC(arena_allocate(&scope, word_count, sizeof *filter));
    memset(filter, 0, word_count * sizeof *filter);
    id_list collisions = {};
    FOR_EACH (hit, hits, hit_count) {
        const vidx_segment *segment = get_segment(view, hit->segment);
        if (__builtin_expect(!segment || hit->row >= segment->items->count ||
                                 vidx_item_id(segment->items, hit->row) != hit->id ||
                                 !vidx_has_row(segment->allow, hit->row),
                             false))
            TRY(locate_hit(source, view, hit));
        uint64_t bit = hash_id(hit->id, shift), word = filter[bit / 64];
        filter[bit / 64] = word | UINT64_C(1) << bit % 64;
        if (__builtin_expect(word >> bit % 64 & 1, false))
            APPEND(&scope, collisions.ids, collisions.count, hit->id);
    }
    return collisions.count ? check_collisions(&scope, hits, hit_count, filter, shift, collisions)
                            : VIDX_OK;
}
