/* Searches one segment for a group of queries together, so that each tile is read once. */
#pragma once

#include "query_state.h"

constexpr int MAX_GROUP_QUERIES = 256;
constexpr int BATCH_PAIRS = 256;
constexpr int MAX_PAIRS = BATCH_PAIRS + MAX_GROUP_QUERIES;
constexpr int MAX_SEEDS = 256;

typedef struct pair_list {
    alignas(64) float partials[MAX_PAIRS * TILE_ROWS];
    hn_tile_query pairs[MAX_PAIRS];
    uint32_t row_masks[MAX_PAIRS];
    size_t count;
} pair_list;

/* One worker's state. */
typedef struct tile_scan {
    segment_context current_segment;
    query_state *states;
    size_t query_count;
    /* Encoded query i starts at byte i << query_shift. */
    uint8_t *queries;
    uint32_t query_shift;
    /* The scan covers the blocks whose index modulo partition_count is `partition`. */
    uint32_t partition, partition_count;
    uint32_t *seeded_masks; /* [block][query]: the tiles that were searched as seeds */
    pair_list blocks, tiles;
    /* The queries to test against each tile of a block. */
    uint8_t tile_queries[TILE_ROWS][MAX_GROUP_QUERIES];
    surviving_tile survivors[MAX_PAIRS];
    uint64_t seeds[4 * MAX_SEEDS + TILE_ROWS];
} tile_scan;

/* Call query_begin_segment on each state before this, and query_finish_segment after it. */
vidx_status tile_scan_search(tile_scan *self);
