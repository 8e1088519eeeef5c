/* orb-lsh/1: the Visual Index v1 of the Lardon3D project, whose files it matches. It is frozen.
 * docs/backends.md defines it, and docs/formats.md gives the layout. */
#pragma once

#include "../versions.h"

constexpr int TABLE_COUNT = 6;
constexpr int KEY_BITS = 24;
constexpr int MAX_SEGMENT_SETS = 16;
constexpr int MAX_SEGMENTS = 256;
constexpr int MAX_SAMPLED_FEATURES = 1024;
constexpr int HEADER_BYTES = 128;
constexpr int POSTING_BYTES = 24;

enum { MAX_FEATURES_PER_SET, MAX_BUCKET_POSTINGS, PARAMETER_COUNT };

/* An open segment's postings, rearranged for lookup. A bucket is table << KEY_BITS | key. Its hash
 * selects a word of a blocked Bloom filter, which rejects most absent buckets, and a cell of
 * entries. */
typedef struct lsh1_bucket_index {
    uint64_t *filter;
    uint32_t *cell_offsets;
    uint32_t *entries; /* bucket << 4 | row */
    uint32_t shift;    /* filter word = hash >> shift; cell = word / 2 */
} lsh1_bucket_index;

static inline uint32_t hash_bucket(uint32_t bucket) {
    return bucket * UINT32_C(0x9e3779b1);
}

static inline uint64_t get_bucket_filter_bits(uint32_t bucket) {
    uint32_t bits = bucket * UINT32_C(0x85ebca6b);
    return UINT64_C(1) << (bits >> 26) | UINT64_C(1) << (bits >> 20 & 63) |
           UINT64_C(1) << (bits >> 14 & 63);
}

/* The number of leading features of a set that are indexed or queried. */
uint32_t lsh1_count_sampled_features(const vidx_context *context, const vidx_items *items,
                                     uint32_t row);

/* Writes one table's keys of a set's sampled features. */
void lsh1_compute_keys(const vidx_context *context, const vidx_items *items, uint32_t row,
                       uint32_t table, uint32_t *keys);

void lsh1_write_header(const vidx_context *context, uint64_t posting_count, uint64_t set_count,
                       uint8_t header[HEADER_BYTES]);

vidx_status lsh1_build(const vidx_context *context, const vidx_items *items, void **built);
vidx_status lsh1_serialize(const vidx_context *context, const void *built, vidx_writer *writer);
vidx_status lsh1_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                      void **state);
vidx_status lsh1_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query);
