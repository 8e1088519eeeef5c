/* The scalar reference kernels, with which check-kernels compares each SIMD level. */
#include "kernels.h"

#include "simd/scalar.h"

#include <math.h>
#include <stdlib.h>

static void compute_tile_distances(const uint8_t *tiles, size_t tile_count, size_t pair_count,
                                   const uint8_t *query, uint16_t *distances, uint16_t *minima) {
    for (size_t tile = 0; tile < tile_count; tile++, tiles += pair_count * 2 * TILE_ROWS) {
        minima[tile] = UINT16_MAX;
        for (size_t row = 0; row < TILE_ROWS; row++) {
            uint64_t sum = 0;
            for (size_t i = 0; i < 2 * pair_count; i++) {
                uint8_t value = tiles[(i / 2 * TILE_ROWS + row) * 2 + i % 2];
                uint64_t difference = vidx_min(abs(value - query[i]), INT8_MAX);
                sum += difference * difference;
            }
            *distances++ = (uint16_t)vidx_min(sum, UINT16_MAX);
            minima[tile] = (uint16_t)vidx_min(sum, minima[tile]);
        }
    }
}

static uint32_t mask_distances(const uint16_t *distances, uint16_t limit) {
    uint32_t row_mask = 0;
    for (int row = 0; row < TILE_ROWS; row++)
        row_mask |= (uint32_t)(distances[row] <= limit) << row;
    return row_mask;
}

static size_t prune_tiles(const hn_level *level, const uint8_t *queries, hn_tile_query *pairs,
                          size_t count, float *partials, uint32_t *row_masks) {
    size_t result_count = 0;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *query = queries + pairs[i].query;
        const uint8_t *record = level->records + pairs[i].tile * hn_get_record_bytes(level);
        const uint8_t *headers = record + (size_t)level->width * TILE_ROWS;
        const hn_threshold *threshold = (const hn_threshold *)query;
        const hn_coefficients *coefficients =
            (const hn_coefficients *)(query + level->coefficients_offset);
        uint32_t row_mask = 0;
        for (size_t row = 0; row < TILE_ROWS; row++) {
            int32_t dot = 0;
            for (size_t j = 0; j < level->width; j++)
                dot += record[(j / 4 * TILE_ROWS + row) * 4 + j % 4] *
                       (int8_t)query[level->codes_offset + j];
            float partial = level->is_first ? threshold->bias_weight *
                                                  vidx_get_f32(headers + 4 * (TILE_ROWS + row))
                                            : partials[i * TILE_ROWS + row];
            partial = fmaf(-(coefficients->weight * level->steps[pairs[i].tile]),
                           (float)(dot + coefficients->offset), partial);
            partials[result_count * TILE_ROWS + row] = partial;
            float bound =
                fmaf(-coefficients->residual_weight, vidx_get_f32(headers + 4 * row), partial);
            bound = fmaf(-threshold->error_weight, hn_get_error_bound(headers + 4 * row), bound);
            row_mask |= (uint32_t)(bound <= threshold->limit) << row;
        }
        pairs[result_count] = pairs[i];
        row_masks[result_count] = row_mask;
        result_count += row_mask != 0;
    }
    return result_count;
}

static size_t select_rows(const float *partials, const uint8_t *headers,
                          const hn_threshold *threshold, uint32_t first_slot, uint32_t *row_mask,
                          float *out_partials, uint32_t *out_slots) {
    size_t result_count = 0;
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        float bound =
            fmaf(-threshold->error_weight, hn_get_error_bound(headers + 4 * row), partials[row]);
        if (*row_mask >> row & 1 && bound <= threshold->limit) {
            *row_mask ^= UINT32_C(1) << row;
            out_partials[result_count] = partials[row];
            out_slots[result_count++] = first_slot + row;
        }
    }
    return result_count;
}

#include "table.h"

DEFINE_KERNEL_DISPATCH(hn, hn_get_kernels)
