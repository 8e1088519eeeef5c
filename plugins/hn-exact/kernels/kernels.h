/* The SIMD kernels of hn-exact, and the layouts of its tiles. Every level gives the same bits as
 * the scalar reference. */
#pragma once

#include <vidx/bytes.h>

constexpr int TILE_ROWS = 32;

/* prune_tiles tests the rows of a tile against a query, one level (a range of dimensions) at a
 * time:
 *
 *   partial = (bias_weight * bias, or the previous level's partial) - weight * step * code_dot
 *   a row passes if partial - residual_weight * residual_norm - error_weight * error_bound <= limit
 *
 * A tile's record is codes[width / 4][TILE_ROWS][4], then a u32 header for each row, then, at the
 * first level only, an f32 bias for each row. A header read as an f32 is the row's residual norm.
 * Its low 16 bits are also the row's error bound, as a bfloat16. */
typedef struct hn_threshold {
    float bias_weight, error_weight, limit;
} hn_threshold;

/* A query's coefficients for one level. */
typedef struct hn_coefficients {
    float weight, residual_weight;
    int32_t offset; /* -VIDX_CODE_ZERO times the sum of the query's codes */
} hn_coefficients;

typedef struct hn_level {
    const uint8_t *records;
    const float *steps; /* the quantization step of each tile */
    uint32_t width;     /* dimensions; a multiple of 4 */
    bool is_first;
    /* An encoded query starts with its hn_threshold, and has this level's coefficients and codes at
     * these byte offsets. */
    uint32_t coefficients_offset, codes_offset;
} hn_level;

/* One tile to test against one query. */
typedef struct hn_tile_query {
    uint32_t tile;
    uint32_t query; /* the byte offset of the encoded query */
} hn_tile_query;

static inline size_t hn_get_record_bytes(const hn_level *level) {
    return TILE_ROWS * (level->width + sizeof(uint32_t) * (1 + level->is_first));
}

static inline const uint8_t *hn_get_row_headers(const hn_level *level, size_t tile) {
    return level->records + tile * hn_get_record_bytes(level) + (size_t)level->width * TILE_ROWS;
}

static inline float hn_get_error_bound(const uint8_t *header) {
    const uint8_t bytes[4] = {0, 0, header[0], header[1]};
    return vidx_get_f32(bytes);
}

typedef struct hn_kernels {
    /* Version 1. Writes a lower bound of the squared distance from `query` to each row: each
     * difference saturates at 127 and each sum at 65,535. A tile is
     * bytes[pair_count][TILE_ROWS][2]. Also writes the minimum of each tile. */
    void (*compute_tile_distances)(const uint8_t *tiles, size_t tile_count, size_t pair_count,
                                   const uint8_t *query, uint16_t *distances, uint16_t *minima);
    /* Version 1. Returns a mask whose bit r is distances[r] <= limit, for TILE_ROWS distances. */
    uint32_t (*mask_distances)(const uint16_t *distances, uint16_t limit);

    /* Version 2. Moves the pairs in which some row passes to the front, with their partials
     * (TILE_ROWS each) and the masks of their passing rows. Returns their count. It is fastest if
     * the pairs of one tile are adjacent. */
    size_t (*prune_tiles)(const hn_level *level, const uint8_t *queries, hn_tile_query *pairs,
                          size_t count, float *partials, uint32_t *row_masks);
    /* Version 2. Repeats the test, without the residual term, for the rows of one tile that are in
     * *row_mask. Clears the bits of the rows that pass, lists their partials and their slots
     * (first_slot + row), and returns their count. Each list needs capacity for TILE_ROWS. */
    size_t (*select_rows)(const float *partials, const uint8_t *headers,
                          const hn_threshold *threshold, uint32_t first_slot, uint32_t *row_mask,
                          float *out_partials, uint32_t *out_slots);
} hn_kernels;

/* Returns the scalar kernels for a level that this build lacks. */
const hn_kernels *hn_get_kernels(vidx_simd level);
