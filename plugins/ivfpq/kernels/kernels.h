/* The SIMD kernels of ivfpq, and the layout of its product quantization (PQ) codes. Every level
 * gives the same bits as the scalar reference. */
#pragma once

#include <vidx/codes.h>

/* Rows in a tile of 8-bit codes, and of 4-bit codes. */
constexpr int PQ8_TILE_ROWS = 64;
constexpr int PQ4_TILE_ROWS = 16;

/* A tile stores byte 0 of every row's code, then byte 1 and so on, then a 32-bit header for each
 * row. Within each run of bytes, the first half of the rows alternates with the second half. A slot
 * is a row's index in the sequence of tiles. */
typedef struct pq_slot_offsets {
    size_t code, header; /* byte offsets of the first code byte, and of the row header */
} pq_slot_offsets;

static inline pq_slot_offsets pq_get_slot_offsets(size_t slot, size_t tile_rows,
                                                  size_t code_bytes) {
    size_t tile = slot / tile_rows * tile_rows * (code_bytes + 4), row = slot % tile_rows;
    return (pq_slot_offsets){tile + row % (tile_rows / 2) * 2 + row / (tile_rows / 2),
                             tile + tile_rows * code_bytes + 4 * row};
}

/* A row header is an f32 bias. With 4-bit codes, its lowest 10 bits also encode a row scale from
 * 2^-20 to 2^12, as the upper bits of an f32 relative to PQ_MIN_SCALE_BITS. */
constexpr uint32_t PQ_SCALE_MASK = 1023;
constexpr uint32_t PQ_MIN_SCALE_BITS = 107U << 23;
constexpr int PQ_SCALE_SHIFT = 18;

static inline float pq_get_row_scale(uint32_t header) {
    uint32_t bits = ((header & PQ_SCALE_MASK) << PQ_SCALE_SHIFT) + PQ_MIN_SCALE_BITS;
    return vidx_get_f32((const uint8_t *)&bits);
}

/* A slot's estimated cost is
 *
 *   range.base + bias + row_scale * scale * (the sum of its table entries - zero_point)
 *
 * 8-bit codes have up to 256 subvectors, and a row scale of 1.
 *
 * 4-bit codes have groups of 8 subvectors, in which byte i holds subvector i in its low nibble and
 * subvector i + 4 in its high nibble. Table entries are below 128. The entries of the first group
 * are multiplied by first_group_weight, which plus the group count is at most 65. */
typedef struct pq_scan {
    const uint8_t *tiles, *tables;
    uint32_t subvector_count;
    uint16_t first_group_weight;
    int32_t zero_point;
    float scale, limit;
} pq_scan;

/* The slots from `first` up to `end`; never empty. */
typedef struct pq_slot_range {
    uint32_t first, end;
    float base;
} pq_slot_range;

typedef struct ivf_kernels {
    /* Returns the squared distance between two vectors of up to 32,768 bytes. */
    int32_t (*compute_byte_distance)(const uint8_t *a, const uint8_t *b, size_t count);
    /* out[i] = bytes[i] + shift */
    void (*widen_bytes)(const uint8_t *bytes, size_t count, int shift, float *out);
    /* minima[j] = the minimum of the values whose index is j modulo VIDX_BYTE_PANEL, of which
     * `count` is a multiple. */
    void (*find_lane_minima)(const float *values, size_t count, float *minima);
    /* For each row of values[width][PQ8_TILE_ROWS], finds the first nearest codeword of
     * codebook[width][codeword_count]. */
    void (*find_nearest_codewords)(const float *values, size_t width, const float *codebook,
                                   const float *half_squared_norms, size_t codeword_count,
                                   uint8_t *codes);
    /* tables[s][c] = the inner product of the query's subvector s with codeword c of codebook s.
     * codeword_count is 16 or 256. */
    void (*compute_lookup_tables)(const float *query, const float *codebook, const uint32_t *widths,
                                  size_t subvector_count, size_t codeword_count, float *tables);
    /* Each lists the slots whose estimated cost is at most scan->limit, with those costs, and
     * returns their count. Both arrays need VIDX_SPARE_LANES elements of padding. */
    size_t (*scan_pq4)(const pq_scan *scan, const pq_slot_range *ranges, size_t range_count,
                       float *costs, uint32_t *slots);
    size_t (*scan_pq8)(const pq_scan *scan, const pq_slot_range *ranges, size_t range_count,
                       float *costs, uint32_t *slots);
} ivf_kernels;

/* Returns the scalar kernels for a level that this build lacks. */
const ivf_kernels *ivf_get_kernels(vidx_simd level);
