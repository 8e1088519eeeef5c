/* The scalar reference kernels, with which check-kernels compares each SIMD level. */
#include "kernels.h"

#include "simd/scalar.h"

#include <math.h>

static void find_nearest_codewords(const float *values, size_t width, const float *codebook,
                                   const float *half_squared_norms, size_t codeword_count,
                                   uint8_t *codes) {
    for (size_t row = 0; row < PQ8_TILE_ROWS; row++) {
        float best = -INFINITY;
        codes[row] = 0;
        for (size_t codeword = 0; codeword < codeword_count; codeword++) {
            float score = -half_squared_norms[codeword];
            for (size_t j = 0; j < width; j++)
                score = fmaf(values[j * PQ8_TILE_ROWS + row],
                             codebook[j * codeword_count + codeword], score);
            codes[row] = score > best ? (uint8_t)codeword : codes[row];
            best = score > best ? score : best;
        }
    }
}

static void compute_lookup_tables(const float *query, const float *codebook, const uint32_t *widths,
                                  size_t subvector_count, size_t codeword_count, float *tables) {
    memset(tables, 0, subvector_count * codeword_count * sizeof *tables);
    for (size_t subvector = 0; subvector < subvector_count; subvector++, tables += codeword_count)
        for (size_t j = 0; j < widths[subvector]; j++, query++)
            for (size_t codeword = 0; codeword < codeword_count; codeword++)
                tables[codeword] = fmaf(*query, *codebook++, tables[codeword]);
}

static float estimate_pq4_cost(const pq_scan *scan, uint32_t slot, float base) {
    pq_slot_offsets offsets = pq_get_slot_offsets(slot, PQ4_TILE_ROWS, scan->subvector_count / 2);
    int32_t sum = -scan->zero_point;
    for (size_t subvector = 0; subvector < scan->subvector_count; subvector++) {
        uint8_t packed_codes =
            scan->tiles[offsets.code + (subvector / 8 * 4 + subvector % 4) * PQ4_TILE_ROWS];
        sum += scan->tables[16 * subvector +
                            (subvector % 8 < 4 ? packed_codes & 15 : packed_codes >> 4)] *
               (subvector < 8 ? scan->first_group_weight : 1);
    }
    return fmaf(pq_get_row_scale(vidx_get_u32(scan->tiles + offsets.header)) * scan->scale,
                (float)sum, vidx_get_f32(scan->tiles + offsets.header) + base);
}

static float estimate_pq8_cost(const pq_scan *scan, uint32_t slot, float base) {
    pq_slot_offsets offsets = pq_get_slot_offsets(slot, PQ8_TILE_ROWS, scan->subvector_count);
    int32_t sum = -scan->zero_point;
    for (size_t subvector = 0; subvector < scan->subvector_count; subvector++)
        sum +=
            scan->tables[256 * subvector + scan->tiles[offsets.code + subvector * PQ8_TILE_ROWS]];
    return fmaf(scan->scale, (float)sum, vidx_get_f32(scan->tiles + offsets.header) + base);
}

static size_t scan_ranges(float (*estimate)(const pq_scan *, uint32_t, float), const pq_scan *scan,
                          const pq_slot_range *ranges, size_t range_count, float *costs,
                          uint32_t *slots) {
    size_t result_count = 0;
    for (const pq_slot_range *range = ranges; range < ranges + range_count; range++) {
        for (uint32_t slot = range->first; slot < range->end; slot++) {
            costs[result_count] = estimate(scan, slot, range->base);
            slots[result_count] = slot;
            result_count += costs[result_count] <= scan->limit;
        }
    }
    return result_count;
}

static size_t scan_pq4(const pq_scan *scan, const pq_slot_range *ranges, size_t range_count,
                       float *costs, uint32_t *slots) {
    return scan_ranges(estimate_pq4_cost, scan, ranges, range_count, costs, slots);
}

static size_t scan_pq8(const pq_scan *scan, const pq_slot_range *ranges, size_t range_count,
                       float *costs, uint32_t *slots) {
    return scan_ranges(estimate_pq8_cost, scan, ranges, range_count, costs, slots);
}

#include "table.h"

DEFINE_KERNEL_DISPATCH(ivf, ivf_get_kernels)
