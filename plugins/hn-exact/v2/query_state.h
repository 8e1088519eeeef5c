/* The state of one query while it searches one segment: its pruning threshold and its candidates.
 */
#pragma once

#include "v2.h"

#include <stdatomic.h>
#include <vidx/topk.h>

constexpr int QUEUE_ROWS = 64;
constexpr int QUEUE_CAPACITY = QUEUE_ROWS + TILE_ROWS;
constexpr int PADDING = QUEUE_CAPACITY + VIDX_SPARE_LANES;

/* The segment that a group of queries is searching, with scratch arrays that the group shares. */
typedef struct segment_context {
    const vidx_context *context;
    const vidx_kernels *kernels;
    const hn_kernels *plugin_kernels;
    const vidx_segment *segment;
    const hn2_segment *codes;
    uint32_t segment_index;
    bool is_inner_product;
    /* The number of upper bounds that determine a query's bound: k, or 0 if k is too large for that
     * to be efficient. */
    size_t required_bound_count;
    size_t capacity;      /* of the candidate and upper bound arrays, excluding PADDING */
    float *scratch_costs; /* same capacity */
    uint32_t *scratch_rows;
    uint64_t evaluated_count;
} segment_context;

/* The norms and the error bound of a quantized query. */
typedef struct quantized_query {
    double squared_norm, norm; /* of the decoded form */
    double error;
} quantized_query;

/* Costs are in the segment's transformed space: the distance between two vectors, or their negated
 * inner product. */
typedef struct query_state {
    vidx_topk topk;
    vidx_scorer scorer;
    double bound;                          /* a row with a higher cost cannot be a result */
    _Atomic double *shared_bound;          /* shared among the segment's partitions, or null */
    double cost_shift, cost_scale, margin; /* convert a score's cost to the transformed space */
    bool is_out_of_range;

    quantized_query projected_query, full_query;
    hn_threshold *threshold; /* the start of the encoded query for prune_tiles */
    hn_threshold full_threshold;
    vidx_quantised full_quantization;
    int8_t *full_codes;

    float *upper_bounds; /* the smallest upper bounds on cost, of distinct rows */
    size_t upper_bound_count, finalized_bound_count;
    uint32_t *candidates;
    float *lower_bounds; /* of the candidates */
    size_t candidate_count;
    /* Slots that await the test of their full-dimension codes, or, if is_full_dimension, the
     * computation of their bounds. */
    uint32_t queued_count, queue[QUEUE_CAPACITY];
    float queued_partials[QUEUE_CAPACITY]; /* if is_full_dimension */
} query_state;

/* Writes the transformed query, and returns its squared norm. */
double query_transform(query_state *self, const segment_context *current_segment,
                       float *transformed);

/* Quantizes the query, and initializes its bound from the results of earlier segments. */
void query_begin_segment(query_state *self, const segment_context *current_segment,
                         const float *transformed, const float *projection, double squared_norm);

/* A tile that passed the last level of a full-dimension projection. */
typedef struct surviving_tile {
    const float *partials;
    uint32_t tile, row_mask;
} surviving_tile;

/* Adds the passing rows of `tiles` to the candidates. Clears bits of their row masks. */
void query_add_tiles(query_state *self, segment_context *current_segment, surviving_tile *tiles,
                     size_t count);

/* Tests the full-dimension codes of the rows in row_mask: immediately if is_cached, and otherwise
 * in a later batch, so that the cache misses overlap. */
void query_queue_tile(query_state *self, segment_context *current_segment, uint32_t tile,
                      uint32_t row_mask, bool is_cached);

/* Tests the queued rows, and exchanges the bound with the other partitions. */
void query_flush(query_state *self, segment_context *current_segment);

/* Evaluates every allowed row, without prune_tiles. */
void query_scan_allowed(query_state *self, segment_context *current_segment);

/* Scores the remaining candidates. */
void query_finish_segment(query_state *self, segment_context *current_segment);
