/* hn-exact/1 (Sato, arXiv 2606.27280): exact inner-product search over hierarchically normalized
 * vectors, whose first K values (the major part) have squared norm 1 - alpha, and the rest (the
 * minor part) alpha. The major parts alone bound every score, so few items are scored in full.
 *
 * Unlike in the paper, both parts are quantized to 8 bits, and the bounds include the measured
 * quantization errors. */
#pragma once

#include "../versions.h"

#include <vidx/bytes.h>
#include <vidx/scan.h>

enum { MAJOR_DIMS, ALPHA, NORMALIZE, PARAMETER_COUNT };
constexpr int MAJOR_SCALE = 127;
constexpr int MINOR_TRAILER_BYTES = 8;

typedef struct hn1_layout {
    size_t major_dims, minor_dims;
    size_t pair_count;   /* pairs of major values; the last is zero-padded */
    size_t minor_stride; /* bytes: a row's codes, padding, then its step and error as f32 */
} hn1_layout;

/* Euclidean norms of a vector's parts and of its major quantization error. For a segment, each is
 * the maximum over its rows. */
typedef struct hn1_norms {
    double major_norm, major_error, minor_norm;
} hn1_norms;

typedef struct hn1_segment {
    uint32_t row_count;
    hn1_norms norms;
    uint8_t *major_tiles; /* see compute_tile_distances */
    uint8_t *minor_codes;
} hn1_segment;

hn1_layout hn1_get_layout(const vidx_context *context);

/* Writes 2 * pair_count codes to `major`, and returns the vector's norms. */
hn1_norms hn1_encode_major(const vidx_kernels *kernels, const hn1_layout *layout,
                           const float *vector, uint8_t *major);

vidx_status hn1_build(const vidx_context *context, const vidx_items *items, void **built);
vidx_status hn1_serialize(const vidx_context *context, const void *built, vidx_writer *writer);
vidx_status hn1_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                     void **state);
vidx_status hn1_query(const vidx_context *context, const vidx_snapshot *snapshot,
                      const vidx_query *query);
