/* Matches a batch of photo pairs. Most pairs occur in both directions, and are matched once. The
 * features alone decide which photo is hashed and which is streamed, so the result is the same in
 * both directions. */
#include "v2.h"

#include <stdlib.h>
#include <vidx/workers.h>

typedef struct link_batch {
    const vidx_context *context;
    lsh2_link **links;
    size_t *run_offsets; /* a run is the links that hash the same photo */
} link_batch;

int lsh2_compare_features(const vidx_context *context, vidx_features a, vidx_features b) {
    if (a.count != b.count)
        return a.count < b.count ? -1 : 1;
    return memcmp(a.descriptors, b.descriptors, a.count * vidx_unit_bytes(context->schema));
}

uint32_t lsh2_count_evidence(const vidx_context *context, lsh2_matcher *matcher, vidx_features a,
                             vidx_features b) {
    bool hashes_a = lsh2_compare_features(context, a, b) <= 0;
    lsh2_hash_photo(matcher, hashes_a ? a : b);
    return lsh2_match_photo(matcher, hashes_a ? b : a).evidence;
}

static const lsh2_photo *get_hashed_photo(const lsh2_link *link) {
    return link->order <= 0 ? link->source : &link->target;
}

static const lsh2_photo *get_streamed_photo(const lsh2_link *link) {
    return link->order <= 0 ? &link->target : link->source;
}

static uint64_t get_pair_key(const lsh2_link *link) {
    return (uint64_t)get_hashed_photo(link)->number << 32 | get_streamed_photo(link)->number;
}

static int compare_pairs(const void *left, const void *right) {
    uint64_t a = get_pair_key(*(lsh2_link *const *)left),
             b = get_pair_key(*(lsh2_link *const *)right);
    return (a > b) - (a < b);
}

static vidx_status init_matcher(void *argument, void *matcher) {
    lsh2_init_matcher(matcher, ((const link_batch *)argument)->context);
    return VIDX_OK;
}

static vidx_status match_run(void *argument, size_t run, void *matcher) {
    const link_batch *self = argument;
    size_t first = self->run_offsets[run];
    lsh2_hash_photo(matcher, get_hashed_photo(self->links[first])->features);
    lsh2_overlap overlap = {};
    for (size_t i = first; i < self->run_offsets[run + 1]; i++) {
        lsh2_link *link = self->links[i];
        if (i == first || get_pair_key(link) != get_pair_key(self->links[i - 1]))
            overlap = lsh2_match_photo(matcher, get_streamed_photo(link)->features);
        link->hit.score +=
            overlap.weight / (double)vidx_min(link->source->features.count, MAX_FEATURES);
        link->hit.evidence = overlap.evidence;
        link->source_cells = link->order <= 0 ? overlap.hashed_cells : overlap.streamed_cells;
        link->target_cells = link->order <= 0 ? overlap.streamed_cells : overlap.hashed_cells;
    }
    return VIDX_OK;
}

vidx_status lsh2_match_links(const vidx_context *context, lsh2_link **links, size_t count) {
    link_batch self = {context, links, nullptr};
    VIDX_ALLOCATE(context, self.run_offsets, count + 1);
    qsort(links, count, sizeof(lsh2_link *), compare_pairs);
    size_t run_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!i || get_hashed_photo(links[i])->number != get_hashed_photo(links[i - 1])->number)
            self.run_offsets[run_count++] = i;
    self.run_offsets[run_count] = count;
    vidx_workers workers = {context, sizeof(lsh2_matcher), init_matcher, &self, nullptr};
    return vidx_workers_run(&workers, run_count, match_run);
}
