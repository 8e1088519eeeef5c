/* The vector kernels. The build compiles this file once for each SIMD level. */
#include "kernels.h"

#include "simd/vector.h"

static void find_nearest_codewords(const float *values, size_t width, const float *codebook,
                                   const float *half_squared_norms, size_t codeword_count,
                                   uint8_t *codes) {
    constexpr int VECTORS = VECTOR_BYTES == 32 ? 2 : 4;
    constexpr int BATCH_CODEWORDS = 4;
    constexpr int SUMS = BATCH_CODEWORDS * VECTORS;
    for (size_t first = 0; first < PQ8_TILE_ROWS; first += VECTORS * LANES32) {
        f32v best[VECTORS];
        i32v best_codewords[VECTORS] = {};
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++)
            best[v] = broadcast(-INFINITY);
        for (size_t codeword = 0; codeword < codeword_count; codeword += BATCH_CODEWORDS) {
            f32v scores[SUMS];
            UNROLLED
            for (size_t i = 0; i < SUMS; i++)
                scores[i] = broadcast(-half_squared_norms[codeword + i / VECTORS]);
            for (size_t j = 0; j < width; j++) {
                const float *block = values + j * PQ8_TILE_ROWS + first,
                            *codewords = codebook + j * codeword_count + codeword;
                UNROLLED
                for (size_t i = 0; i < SUMS; i++)
                    scores[i] = multiply_add((f32v)load(block + i % VECTORS * LANES32),
                                             broadcast(codewords[i / VECTORS]), scores[i]);
            }
            UNROLLED
            for (size_t i = 0; i < SUMS; i++) {
                size_t v = i % VECTORS;
                i32v is_better = scores[i] > best[v];
                best_codewords[v] = (is_better & (int32_t)(codeword + i / VECTORS)) |
                                    (~is_better & best_codewords[v]);
                best[v] = max_f32(scores[i], best[v]);
            }
        }
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++)
            store_low_bytes(codes + first + v * LANES32, best_codewords[v]);
    }
}

static void compute_lookup_tables(const float *query, const float *codebook, const uint32_t *widths,
                                  size_t subvector_count, size_t codeword_count, float *tables) {
    for (size_t subvector = 0; subvector < subvector_count; subvector++, tables += codeword_count) {
        size_t width = widths[subvector];
        for (size_t codeword = 0; codeword < codeword_count; codeword += LANES32) {
            f32v sum = {};
            for (size_t j = 0; j < width; j++)
                sum = multiply_add(broadcast(query[j]),
                                   (f32v)load(codebook + j * codeword_count + codeword), sum);
            store(tables + codeword, (u8v)sum);
        }
        query += width;
        codebook += width * codeword_count;
    }
}

/* Prefetches a few tiles ahead of a scan, across range boundaries. */
typedef struct prefetch_cursor {
    const pq_slot_range *range, *end;
    size_t tile, last;
} prefetch_cursor;

INLINE void prefetch_next_tile(prefetch_cursor *self, const uint8_t *tiles, size_t tile_rows,
                               size_t tile_bytes) {
    if (self->tile > self->last) {
        if (self->range == self->end)
            return;
        self->tile = self->range->first / tile_rows;
        self->last = (self->range++->end - 1) / tile_rows;
    }
    prefetch(tiles + self->tile++ * tile_bytes, tile_bytes);
}

/* Stores the estimates, for the slots from `slot` on, that are in `range` and at most `limit`.
 * Returns their count. */
INLINE size_t store_estimates(const pq_slot_range *range, uint32_t slot, f32v estimates,
                              float limit, float *costs, uint32_t *slots) {
    u32v slot_indices = get_lane_indices() + slot;
    uint32_t mask = mask_le_f32(estimates, broadcast(limit)) &
                    UINT32_MAX << vidx_min(vidx_max(range->first, slot) - slot, LANES32) &
                    ~(UINT32_MAX << vidx_min(vidx_max(range->end, slot) - slot, LANES32));
    compress_store(costs, (u8v)estimates, mask);
    compress_store(slots, (u8v)slot_indices, mask);
    return (size_t)__builtin_popcount(mask);
}

/* Sums bytes in 16-bit lanes. `all` wraps; the sum of the even bytes is all - (odd << 8). */
typedef struct byte_sums {
    u16v all, odd;
} byte_sums;

INLINE void add_bytes(byte_sums *sums, u8v bytes) {
    sums->all += (u16v)bytes;
    sums->odd += (u16v)bytes >> 8;
}

INLINE void add_group(byte_sums *sums, const uint8_t *codes, const uint8_t *tables) {
    UNROLLED
    for (size_t offset = 0; offset < 64; offset += VECTOR_BYTES) {
        u8v packed_codes = load(codes + offset);
        add_bytes(sums,
                  lookup_16(load(tables + offset), packed_codes & 15) +
                      lookup_16(load(tables + 64 + offset), (u8v)((u16v)packed_codes >> 4) & 15));
    }
}

static size_t scan_pq4(const pq_scan *parameters, const pq_slot_range *ranges, size_t range_count,
                       float *costs, uint32_t *slots) {
    constexpr int ROWS = PQ4_TILE_ROWS;
    constexpr int PREFETCH_BYTES = 3072;
    const pq_scan scan = *parameters;
    size_t code_bytes = (size_t)scan.subvector_count * ROWS / 2, tile_bytes = code_bytes + 4 * ROWS,
           result_count = 0;
    prefetch_cursor cursor = {ranges, ranges + range_count, 1, 0};
    for (size_t offset = 0; offset < PREFETCH_BYTES; offset += tile_bytes)
        prefetch_next_tile(&cursor, scan.tiles, ROWS, tile_bytes);
    for (const pq_slot_range *next = ranges; next < ranges + range_count; next++) {
        const pq_slot_range range = *next;
        for (uint32_t slot = range.first / ROWS * ROWS; slot < range.end; slot += ROWS) {
            const uint8_t *tile = scan.tiles + slot / ROWS * tile_bytes;
            prefetch_next_tile(&cursor, scan.tiles, ROWS, tile_bytes);
            byte_sums sums = {};
            add_group(&sums, tile, scan.tables);
            sums.all *= scan.first_group_weight;
            sums.odd *= scan.first_group_weight;
            for (size_t offset = 64; offset < code_bytes; offset += 64)
                add_group(&sums, tile + offset, scan.tables + 2 * offset);
            UNROLLED
            for (uint32_t v = 0; v < ROWS / LANES32; v++) {
                i32v totals =
                    sum_byte_lanes(sums.all - (sums.odd << 8), sums.odd, v) - scan.zero_point;
                u32v headers = (u32v)load(tile + code_bytes + (size_t)v * VECTOR_BYTES);
                f32v row_scales =
                    (f32v)(((headers & PQ_SCALE_MASK) << PQ_SCALE_SHIFT) + PQ_MIN_SCALE_BITS);
                f32v estimates =
                    multiply_add(row_scales * scan.scale, __builtin_convertvector(totals, f32v),
                                 (f32v)headers + range.base);
                result_count += store_estimates(&range, slot + v * LANES32, estimates, scan.limit,
                                                costs + result_count, slots + result_count);
            }
        }
    }
    return result_count;
}

static size_t scan_pq8(const pq_scan *parameters, const pq_slot_range *ranges, size_t range_count,
                       float *costs, uint32_t *slots) {
    constexpr int ROWS = PQ8_TILE_ROWS;
    const pq_scan scan = *parameters;
    size_t code_bytes = (size_t)scan.subvector_count * ROWS, tile_bytes = code_bytes + 4 * ROWS,
           result_count = 0;
    prefetch_cursor cursor = {ranges, ranges + range_count, 1, 0};
    prefetch_next_tile(&cursor, scan.tiles, ROWS, tile_bytes);
    for (const pq_slot_range *range = ranges; range < ranges + range_count; range++) {
        for (uint32_t slot = range->first / ROWS * ROWS; slot < range->end; slot += ROWS) {
            const uint8_t *tile = scan.tiles + slot / ROWS * tile_bytes;
            prefetch_next_tile(&cursor, scan.tiles, ROWS, tile_bytes);
            uint16_t totals[ROWS];
            for (size_t offset = 0; offset < ROWS; offset += VECTOR_BYTES) {
                byte_sums sums = {};
                for (size_t subvector = 0; subvector < scan.subvector_count; subvector++)
                    add_bytes(&sums, lookup_256(scan.tables + 256 * subvector,
                                                load(tile + subvector * ROWS + offset)));
                store(totals + offset / 2, (u8v)(sums.all - (sums.odd << 8)));
                store(totals + (ROWS + offset) / 2, (u8v)sums.odd);
            }
            for (uint32_t row = 0; row < ROWS; row += LANES32) {
                f32v estimates = multiply_add(
                    broadcast(scan.scale),
                    __builtin_convertvector(load_u16_as_i32(totals + row) - scan.zero_point, f32v),
                    (f32v)load(tile + code_bytes + (size_t)4 * row) + range->base);
                result_count += store_estimates(range, slot + row, estimates, scan.limit,
                                                costs + result_count, slots + result_count);
            }
        }
    }
    return result_count;
}

#include "table.h"
