/* orb-lsh/2: finds overlapping photos, with no training and no fixed capacity.
 *
 * A query's features first vote for a shortlist of photos, through LSH tables of the entire index
 * (vote.c). The query is then matched with each of those, and scored by the matches that agree with
 * nearby matches on rotation and scale (match.c). Keys lengthen as the index grows, which keeps the
 * cost of voting nearly constant, and that of matching does not depend on the index size. Last,
 * query expansion propagates scores through the query's best neighbors (query.c). */
#pragma once

#include "../versions.h"

#include <vidx/topk.h>

constexpr int TABLE_COUNT = 8;
constexpr int KEY_BITS = 24;
constexpr int ROW_BITS = 12;
constexpr int FEATURE_BITS = 12;
constexpr int MAX_FEATURES = 1 << FEATURE_BITS;
constexpr int MIN_SIGNIFICANT_MATCHES = 12;
enum { INDEXED_FEATURES, SHORTLIST, PARAMETER_COUNT };

/* A table's postings are sorted by key. A cell is the postings that share a key's first cell_bits,
 * and `cell_offsets` locates each. A posting is the key's suffix, then the row in row_bits, then
 * the feature in FEATURE_BITS. */
typedef struct lsh2_segment {
    uint32_t row_bits, cell_bits, posting_count;
    const uint32_t *cell_offsets[TABLE_COUNT], *tables[TABLE_COUNT];
} lsh2_segment;

/* Returns 0 to 359 for any `angle`, NaN included. */
static inline uint32_t truncate_degrees(float angle) {
    return angle >= 0 && angle < 360 ? (uint32_t)angle : 0;
}

/* keys.c */
uint32_t lsh2_count_indexed_features(const vidx_context *context, const vidx_items *items,
                                     uint32_t row);
/* Adds the first `bits` bits of a table's key to `selection`, at bit `shift`. The most informative
 * bit is the highest, so that every prefix of a key is a good key. */
void lsh2_select_key_bits(lsh_bit_selection *selection, uint32_t table, uint32_t bits,
                          uint32_t shift);
void lsh2_compute_keys(const vidx_context *context, const uint8_t *descriptors, size_t count,
                       uint32_t table, uint32_t *keys);

/* segment.c */
vidx_status lsh2_build(const vidx_context *context, const vidx_items *items, void **built);
vidx_status lsh2_serialize(const vidx_context *context, const void *built, vidx_writer *writer);
vidx_status lsh2_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                      void **state);

/* vote.c */
typedef struct lsh2_vote_accumulator lsh2_vote_accumulator;
/* Photos are numbered consecutively across the snapshot. `first_photo` has each segment's first
 * number, then the total. */
vidx_status lsh2_create_vote_accumulator(const vidx_context *context, const vidx_snapshot *snapshot,
                                         const uint32_t *first_photo,
                                         lsh2_vote_accumulator **accumulator);
/* Offers the allowed photos that received votes: to `copy_hits` if the index has many copies of the
 * photo, and otherwise to `unique_hits`. */
void lsh2_collect_votes(lsh2_vote_accumulator *self, vidx_features query, vidx_topk *unique_hits,
                        vidx_topk *copy_hits);

/* match.c */
constexpr int SLOT_BITS = 11;
constexpr int SLOTS_PER_KEY = LSH_CANDIDATE_COUNT / TABLE_COUNT;

/* Matches two photos: one is hashed into small tables, and the other is streamed against them. */
typedef struct lsh2_matcher {
    const lsh_kernels *kernels;
    vidx_features hashed;
    lsh_bit_selection
        selections[TABLE_COUNT / 2]; /* each gives two tables' short keys, 16 bits apart */
    /* Up to SLOTS_PER_KEY hashed features for each short key. Unused slots hold feature 0, which is
     * harmless. */
    uint16_t slots[TABLE_COUNT][1 << SLOT_BITS][SLOTS_PER_KEY];
    uint32_t nearest[MAX_FEATURES];         /* for each streamed feature */
    uint32_t reverse_nearest[MAX_FEATURES]; /* for each hashed feature */
    uint64_t matches[MAX_FEATURES];
    float cosines[360];
} lsh2_matcher;

/* The geometrically consistent matches. Each bitmap marks the cells of an 8 x 8 grid over that
 * photo that contain one. */
typedef struct lsh2_overlap {
    double weight;
    uint32_t evidence;
    uint64_t hashed_cells, streamed_cells;
} lsh2_overlap;

void lsh2_init_matcher(lsh2_matcher *self, const vidx_context *context);
void lsh2_hash_photo(lsh2_matcher *self, vidx_features photo);
lsh2_overlap lsh2_match_photo(lsh2_matcher *self, vidx_features streamed);

/* links.c */

/* Photos with the same number have the same features. */
typedef struct lsh2_photo {
    vidx_features features;
    uint32_t number;
} lsh2_photo;

/* A directed edge from a query or expansion photo to a photo of its shortlist. */
typedef struct lsh2_link {
    vidx_hit hit;
    const lsh2_photo *source;
    lsh2_photo target;
    int order; /* lsh2_compare_features(source, target), which is 0 for a copy */
    uint64_t source_cells, target_cells;
} lsh2_link;

int lsh2_compare_features(const vidx_context *context, vidx_features a, vidx_features b);
/* The evidence that lsh2_match_links would give a link between `a` and `b`. */
uint32_t lsh2_count_evidence(const vidx_context *context, lsh2_matcher *matcher, vidx_features a,
                             vidx_features b);
/* Matches each link's photos, and adds the result to the link. */
vidx_status lsh2_match_links(const vidx_context *context, lsh2_link **links, size_t count);

/* query.c */
vidx_status lsh2_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query);
