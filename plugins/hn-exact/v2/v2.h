/* hn-exact/2: exact search over any vectors. Cheap lower bounds prune nearly every row, and the
 * reference score ranks the rest.
 *
 * Each segment has its own transform: normalize under cosine, center, and scale. The *projection*
 * of a transformed vector is its leading principal components, plus the norm of the residual. The
 * distance between two projections is at most that between their vectors, and their inner product
 * is at least as large. Similar rows share a tile of 32 rows. A query is tested against, in order:
 *
 *   1. each tile's center, which can prune the entire tile;
 *   2. the tile's 8-bit projections, one level (a range of dimensions) at a time;
 *   3. each surviving row's 8-bit full-dimension code, which also gives an upper bound on its cost;
 *   4. the stored vectors of the few rows whose bounds overlap the k-th best.
 *
 * If a projection would drop too much variance, or the dimension is small, the projection has the
 * full dimension, and step 2 includes step 3. */
#pragma once

#include "../versions.h"

#include <math.h>
#include <vidx/kernels.h>

constexpr int MAX_LEVELS = 6;
constexpr int MAX_PROJECTION_DIMS = 256;

/* A typical transformed vector has about TYPICAL_NORM, which is far from both float32 underflow and
 * overflow. One above MAX_NORM is *out of range*: it gets zero codes and an infinite error bound,
 * so it is always scored in full. */
constexpr double TYPICAL_NORM = 0x1p20;
constexpr double MAX_NORM = 0x1p55;

/* Bounds the float32 error of prune_tiles: fewer than 32 roundings of 2^-24, relative to terms that
 * sum to at most twice the squared norms. It is a fraction of the squared norms under l2, and of
 * the product of the norms under ip. */
constexpr double PRUNING_TOLERANCE = 0x1p-16;

typedef struct hn2_transform {
    uint32_t dimension;
    uint32_t projection_dims;
    uint32_t first_level_width; /* 16, 32 or 64; or 0 for one level and no PCA */
    double scale;               /* a power of two */
    double orthogonality_error; /* see vidx_pca.defect */
    const float *center;
    const float *panels; /* the PCA directions; null if the projection is the identity */
    /* hn2_complete_transform derives the remaining fields. */
    bool is_full_dimension; /* projection_dims == dimension */
    uint32_t level_count, widths[MAX_LEVELS];
    uint32_t projection_stride; /* floats, with padding */
    uint32_t code_stride;       /* bytes in a full-dimension code; 0 if is_full_dimension */
} hn2_transform;

typedef struct hn2_row_metadata {
    float step, error, bias; /* of the full-dimension code; see hn2_compute_bias */
    uint32_t row;
} hn2_row_metadata;

/* Rows are stored in clustered order. A row's index in that order is its *slot*. A *block* is 32
 * consecutive tiles, whose centers form one tile of `centers`. */
typedef struct hn2_segment {
    hn2_transform transform;
    uint32_t row_count, tile_count, block_count;
    hn_level centers, levels[MAX_LEVELS];
    const uint32_t *row_of_slot; /* if is_full_dimension */
    /* Otherwise: */
    const hn2_row_metadata *row_metadata;
    const uint8_t *codes;
    const uint32_t *slot_of_row;
} hn2_segment;

typedef struct hn2_quantized_projection {
    double residual_norms[MAX_LEVELS]; /* the decoded norm that remains after each level */
    double squared_norm;               /* of the decoded projection */
    double error;                      /* bounds the distance to the exact projection */
} hn2_quantized_projection;

/* transform.c */
vidx_status hn2_fit_transform(const vidx_context *context, const vidx_items *items,
                              hn2_transform *transform);
void hn2_complete_transform(hn2_transform *transform);

/* encode.c */

/* Transforms an item or a query. Returns the squared norm of the result, or infinity if it is out
 * of range. */
double hn2_transform_vector(const vidx_context *context, const hn2_transform *transform,
                            const float *vector, float *transformed);
/* Writes the first `width` dimensions of the projection of each row, projection_stride floats
 * apart. */
void hn2_project(const vidx_kernels *kernels, const hn2_transform *transform,
                 const float *transformed_rows, size_t count, size_t width, float *projections);
/* Returns the term to add to the error bound of any code of a transformed vector with this squared
 * norm. */
double hn2_get_rounding_error(double squared_norm);
/* Returns the norms and the error bound of `projection`, given the quantization of each level. */
hn2_quantized_projection hn2_measure_projection(const vidx_kernels *kernels,
                                                const hn2_transform *transform,
                                                const float *projection, double squared_norm,
                                                const vidx_quantised *levels);
/* Returns a row's constant term in the test of prune_tiles; query_state.c derives it. */
float hn2_compute_bias(vidx_metric metric, double decoded_squared_norm, float error);

/* cluster.c */

/* Orders the rows so that each tile, and each range of tiles, holds similar rows. */
vidx_status hn2_cluster_rows(const vidx_context *context, const hn2_transform *transform,
                             const vidx_items *items, uint32_t *row_of_slot);

/* format.c */
vidx_status hn2_allocate_segment(const vidx_context *context, const hn2_transform *transform,
                                 uint32_t row_count, hn2_segment **segment);
vidx_status hn2_serialize(const vidx_context *context, const void *built, vidx_writer *writer);
vidx_status hn2_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                     void **state);

vidx_status hn2_build(const vidx_context *context, const vidx_items *items, void **built);
vidx_status hn2_query(const vidx_context *context, const vidx_snapshot *snapshot,
                      const vidx_query *query);
