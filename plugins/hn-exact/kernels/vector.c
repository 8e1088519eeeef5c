/* The vector kernels. The build compiles this file once for each SIMD level. */
#include "kernels.h"

#include "simd/vector.h"

INLINE void compute_distances_inline(const uint8_t *restrict tiles, size_t tile_count,
                                     size_t pair_count, const uint8_t *restrict query,
                                     uint16_t *restrict distances, uint16_t *restrict minima) {
    constexpr int VECTORS = TILE_ROWS / LANES16;
    constexpr int PREFETCH_BYTES = 2048;
    for (size_t tile = 0; tile < tile_count; tile++, distances += TILE_ROWS) {
        u16v sums[VECTORS] = {};
        _Pragma("GCC unroll 8") for (size_t pair = 0; pair < pair_count; pair++) {
            uint16_t query_pair;
            memcpy(&query_pair, query + 2 * pair, sizeof query_pair);
            __builtin_prefetch(tiles + PREFETCH_BYTES);
            UNROLLED
            for (size_t v = 0; v < VECTORS; v++, tiles += VECTOR_BYTES)
                sums[v] = add_saturated(
                    sums[v], sum_squared_differences(load(tiles), (u8v)(query_pair + (u16v){})));
        }
        u16v lane_minima = sums[0];
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++) {
            memcpy(distances + v * LANES16, &sums[v], VECTOR_BYTES);
            lane_minima = min_u16(lane_minima, sums[v]);
        }
        minima[tile] = reduce_min_u16(lane_minima);
    }
}

static void compute_tile_distances(const uint8_t *tiles, size_t tile_count, size_t pair_count,
                                   const uint8_t *query, uint16_t *distances, uint16_t *minima) {
    /* A constant pair_count lets the compiler keep the query in registers. */
    if (pair_count == 4)
        compute_distances_inline(tiles, tile_count, 4, query, distances, minima);
    else if (pair_count == 8)
        compute_distances_inline(tiles, tile_count, 8, query, distances, minima);
    else
        compute_distances_inline(tiles, tile_count, pair_count, query, distances, minima);
}

static uint32_t mask_distances(const uint16_t *distances, uint16_t limit) {
    uint32_t row_mask = 0;
    UNROLLED
    for (size_t row = 0; row < TILE_ROWS; row += LANES16)
        row_mask |= mask_le_u16((u16v)load(distances + row), limit + (u16v){}) << row;
    return row_mask;
}

/* Eight independent accumulators hide the latency of the multiplications. */
constexpr int TILE_VECTORS = TILE_ROWS / LANES32;
constexpr int BATCH_PAIRS = 8 / TILE_VECTORS;

typedef struct pair_arrays {
    hn_tile_query *pairs;
    float *partials;
    uint32_t *row_masks;
} pair_arrays;

/* Tests batch_size pairs from index `first` on, and returns the new result_count. If is_same_tile,
 * the codes are loaded once. Otherwise each step prefetches part of the tiles of prefetch_pairs. */
INLINE size_t prune_batch(const hn_level *level, bool is_first, const uint8_t *queries,
                          pair_arrays arrays, size_t first, size_t batch_size, bool is_same_tile,
                          const hn_tile_query *prefetch_pairs, size_t result_count) {
    size_t record_bytes = hn_get_record_bytes(level);
    hn_tile_query pairs[BATCH_PAIRS];
    const uint8_t *records[BATCH_PAIRS], *codes[BATCH_PAIRS], *prefetch_records[BATCH_PAIRS];
    i32v dots[BATCH_PAIRS][TILE_VECTORS];
    UNROLLED
    for (size_t p = 0; p < batch_size; p++) {
        pairs[p] = arrays.pairs[first + p];
        records[p] = level->records + pairs[is_same_tile ? 0 : p].tile * record_bytes;
        prefetch_records[p] =
            level->records + prefetch_pairs[is_same_tile ? 0 : p].tile * record_bytes;
        codes[p] = queries + pairs[p].query + level->codes_offset;
        const hn_coefficients *coefficients =
            (const hn_coefficients *)(queries + pairs[p].query + level->coefficients_offset);
        UNROLLED
        for (size_t v = 0; v < TILE_VECTORS; v++)
            dots[p][v] = coefficients->offset + (i32v){};
    }
    size_t j = 0;
    do {
        UNROLLED
        for (size_t p = 0; p < batch_size; p++) {
            u8v query_codes = (u8v)(vidx_get_u32(codes[p] + j) + (u32v){});
            if (!is_same_tile)
                prefetch(prefetch_records[p] + j * TILE_ROWS, (size_t)4 * TILE_ROWS);
            UNROLLED
            for (size_t v = 0; v < TILE_VECTORS; v++)
                dots[p][v] = dot4(dots[p][v], load(records[p] + j * TILE_ROWS + v * VECTOR_BYTES),
                                  query_codes);
        }
    } while ((j += 4) < level->width);
    /* The address of each result depends on the earlier results, so all loads precede the stores.
     */
    f32v partials[BATCH_PAIRS][TILE_VECTORS];
    uint32_t row_masks[BATCH_PAIRS] = {};
    UNROLLED
    for (size_t p = 0; p < batch_size; p++) {
        const hn_threshold threshold = *(const hn_threshold *)(queries + pairs[p].query);
        const hn_coefficients coefficients =
            *(const hn_coefficients *)(queries + pairs[p].query + level->coefficients_offset);
        const uint8_t *headers = records[p] + j * TILE_ROWS;
        f32v weight =
            broadcast(coefficients.weight * level->steps[pairs[is_same_tile ? 0 : p].tile]);
        if (!is_same_tile)
            prefetch(prefetch_records[p] + j * TILE_ROWS, (size_t)(is_first ? 8 : 4) * TILE_ROWS);

        UNROLLED
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            u32v header = (u32v)load(headers + v * VECTOR_BYTES);
            f32v partial =
                is_first ? threshold.bias_weight *
                               (f32v)load(headers + (TILE_VECTORS + v) * VECTOR_BYTES)
                         : (f32v)load(arrays.partials + (first + p) * TILE_ROWS + v * LANES32);
            partials[p][v] =
                multiply_add(-weight, __builtin_convertvector(dots[p][v], f32v), partial);
            f32v bound = multiply_add(-broadcast(coefficients.residual_weight), (f32v)header,
                                      partials[p][v]);
            bound = multiply_add(-broadcast(threshold.error_weight), (f32v)(header << 16), bound);
            row_masks[p] |= mask_le_f32(bound, broadcast(threshold.limit)) << v * LANES32;
        }
    }
    UNROLLED
    for (size_t p = 0; p < batch_size; p++) {
        UNROLLED
        for (size_t v = 0; v < TILE_VECTORS; v++)
            store(arrays.partials + result_count * TILE_ROWS + v * LANES32, (u8v)partials[p][v]);
        arrays.pairs[result_count] = pairs[p];
        arrays.row_masks[result_count] = row_masks[p];
        result_count += row_masks[p] != 0;
    }
    return result_count;
}

INLINE size_t prune_level(hn_level level, bool is_first, const uint8_t *queries, pair_arrays arrays,
                          size_t count) {
    constexpr int PREFETCH_DISTANCE = 4;
    const hn_tile_query *pairs = arrays.pairs;
    size_t result_count = 0, i = 0;
    for (; i + BATCH_PAIRS <= count; i += BATCH_PAIRS) {
        bool is_same_tile = BATCH_PAIRS > 1;
        UNROLLED
        for (size_t p = 1; p < BATCH_PAIRS; p++)
            is_same_tile &= pairs[i + p].tile == pairs[i].tile;
        const hn_tile_query *prefetch_pairs =
            pairs + vidx_min(i + PREFETCH_DISTANCE, count - BATCH_PAIRS);
        result_count = is_same_tile ? prune_batch(&level, is_first, queries, arrays, i, BATCH_PAIRS,
                                                  true, prefetch_pairs, result_count)
                                    : prune_batch(&level, is_first, queries, arrays, i, BATCH_PAIRS,
                                                  false, prefetch_pairs, result_count);
    }
    for (; i < count; i++)
        result_count =
            prune_batch(&level, is_first, queries, arrays, i, 1, true, pairs + i, result_count);
    return result_count;
}

static size_t prune_tiles(const hn_level *level, const uint8_t *queries, hn_tile_query *pairs,
                          size_t count, float *partials, uint32_t *row_masks) {
    pair_arrays arrays = {pairs, partials, row_masks};
    return level->is_first ? prune_level(*level, true, queries, arrays, count)
                           : prune_level(*level, false, queries, arrays, count);
}

static size_t select_rows(const float *partials, const uint8_t *headers,
                          const hn_threshold *threshold, uint32_t first_slot, uint32_t *row_mask,
                          float *out_partials, uint32_t *out_slots) {
    f32v weight = broadcast(-threshold->error_weight), limit = broadcast(threshold->limit);
    uint32_t remaining_rows = *row_mask;
    size_t result_count = 0;
    UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row += LANES32) {
        f32v error_bounds = (f32v)((u32v)load(headers + sizeof(uint32_t) * row) << 16),
             row_partials = (f32v)load(partials + row);
        uint32_t mask = mask_le_f32(multiply_add(weight, error_bounds, row_partials), limit) &
                        remaining_rows >> row;
        compress_store(out_partials + result_count, (u8v)row_partials, mask);
        compress_store(out_slots + result_count, (u8v)(get_lane_indices() + first_slot + row),
                       mask);
        result_count += (size_t)__builtin_popcount(mask);
        remaining_rows ^= mask << row;
    }
    *row_mask = remaining_rows;
    return result_count;
}

#include "table.h"
