/* ivfpq/2: approximate search with exact scores, at a target recall.
 *
 * A query scans the 4-bit PQ codes of its nearest lists (scan.c). The best candidates are estimated
 * again from SQ8 codes, which have one byte per dimension, and the few that may still be results
 * are scored from their raw vectors (rerank.c).
 *
 * Two margins over the current k-th best estimate decide which lists are scanned and which
 * candidates are kept. They are distances: the square root of a cost, or half a cost under the
 * inner product. So a query with near neighbors stops early, and a filtered one continues. Each
 * segment measures the margins that its own rows need to find their true neighbors (calibrate.c).
 * That is most of the build time of a small segment, so one that fits the model omits it, and is
 * searched as if it were part of the largest segment.
 *
 * A query that is farther from its results than the calibration queries were is an outlier. It is
 * repeated with a higher cost limit until few misses are predicted (misses.c). */
#pragma once

#include "../versions.h"

enum { TARGET_RECALL = SHARED_PARAMETER_COUNT, RERANK, PARAMETER_COUNT };

/* ---- margins.c ---- */

/* The margins that scan more. max_centroid_gap is that of `a`. */
static inline ivf2_margins ivf2_widen_margins(ivf2_margins a, ivf2_margins b) {
    return (ivf2_margins){fmaxf(a.list_margin, b.list_margin), fmaxf(a.code_margin, b.code_margin),
                          fminf(a.max_calibrated_distance, b.max_calibrated_distance),
                          fmaxf(a.outlier_margin, b.outlier_margin), a.max_centroid_gap};
}

/* Requires k > 0 and recall < 1. */
ivf2_margins ivf2_interpolate_margins(const ivf2_calibration *calibration, float k, double recall);
/* max_calibrated_distance at any k >= 1, also above MAX_CALIBRATED_K. */
float ivf2_extrapolate_max_distance(const ivf2_calibration *calibration, float k);

/* The error is under 0.01, and the result has the same bits on every machine. */
static inline float approximate_log2(float value) {
    uint32_t bits = vidx_get_u32((const uint8_t *)&value);
    float fraction = (float)(bits & 0x7fffff) * 0x1p-23f;
    return (float)(bits >> 23) - 127 + fraction + 0.3466f * fraction * (1 - fraction);
}

static inline float cost_to_distance(bool uses_inner_product, float cost) {
    return uses_inner_product ? cost / 2 : sqrtf(cost > 0 ? cost : 0);
}

static inline float distance_to_cost(bool uses_inner_product, float distance) {
    return uses_inner_product ? 2 * distance : distance < 0 ? -INFINITY : distance * distance;
}

/* For a query at `distance` from a centroid, how much farther a typical row of its list is. */
static inline float get_far_row_excess(bool uses_inner_product, const ivf_model *model,
                                       float distance) {
    return uses_inner_product
               ? 0
               : sqrtf(distance * distance + model->mean_squared_residual) - distance;
}

/* A list is less likely to hold a neighbor the more rows precede it, so the list margin shrinks by
 * this rate each time the number of scanned rows doubles. */
static inline float get_penalty_rate(const ivf_model *model) {
    return 0.05f * sqrtf(model->mean_squared_residual);
}

static inline float compute_scan_penalty(float rate, uint64_t rows) {
    return rate * approximate_log2((float)(rows + 16));
}

/* ---- misses.c ---- */

/* Sums over the candidates of one scan. */
typedef struct ivf2_error_samples {
    size_t count;
    double cost_sum, squared_cost_sum, gap_sum;
} ivf2_error_samples;

typedef struct ivf2_miss_prediction {
    float miss_count;
    float required_increase; /* of the cost limit, for at most `allowed_misses` */
} ivf2_miss_prediction;

void ivf2_add_error_samples(ivf2_error_samples *self, const float *estimates, const float *costs,
                            size_t count, float cost_limit);
/* Requires at least two samples. `row_count` is the number of allowed rows. */
ivf2_miss_prediction ivf2_predict_misses(const ivf2_error_samples *samples, float kth_cost,
                                         uint64_t row_count, float allowed_misses);

/* ---- ground_truth.c ---- */

/* Sets calibration_set->neighbors, best first. A query is not its own neighbor. */
vidx_status ivf2_find_ground_truth(const vidx_context *context, const vidx_segment *segment,
                                   const ivf2_calibration_set *calibration_set);

/* ---- scan.c ---- */

/* One query's state for one segment. */
typedef struct ivf2_segment_state {
    const vidx_segment *segment;
    const ivf_segment *index;
    /* The segment whose margins apply: this one or the largest. Null if all SQ8 codes are read. */
    struct ivf2_segment_state *calibration_source;
    ivf2_margins margins;
    float outlier_excess; /* how far the k-th distance is past the threshold for an outlier, or 0 */
    /* Allowed rows scanned: in this segment, and in all that use its calibration. */
    uint64_t scanned_rows, group_scanned_rows;
    /* Candidates. After ivf2_scan_lists, `slots` holds their rows. */
    float cost_limit, *costs;
    uint32_t *slots;
    size_t count, capacity;
} ivf2_segment_state;

typedef struct ivf2_query_state {
    const vidx_context *context;
    const vidx_kernels *kernels;
    const ivf_model *model;
    bool uses_inner_product;
    float penalty_rate;
    ivf_list_iterator list_iterator;
    ivf2_segment_state *segment_states;
    uint32_t segment_count;
    /* The caller sets these. A nonzero probe_count overrides the list margin, and a nonzero
     * rerank_count the code margin. */
    uint64_t k, probe_count, rerank_count;
    float bound;          /* the radius as a cost; then the k-th best estimate, if that is less */
    float min_cost_limit; /* overrides a lower limit from the code margin */

    const ivf_transformed_vector *transformed;
    const ivf_kernels *plugin_kernels;
    pq_scan scan;
    float *tables;
    uint8_t *byte_tables;
    pq_slot_range *slot_ranges;
    float rerank_bound; /* the rerank_count-th best estimate */
    float distance;     /* `bound` as a distance */
    float first_list_distance;
    float max_cost_limit; /* of the segment states, after the scan */
    bool is_outlier;
    float penalty_offset; /* subtracted from the scan penalty */
    float *best;          /* the estimates that were within `bound` when computed */
    size_t best_count, best_capacity;
} ivf2_query_state;

vidx_status ivf2_init_query_state(const vidx_context *context, const vidx_snapshot *snapshot,
                                  ivf2_query_state *self);
/* Collects the candidates of each segment state. */
vidx_status ivf2_scan_lists(ivf2_query_state *self, const ivf_transformed_vector *transformed,
                            const float *list_costs);
/* Copies of a row share one estimate and its error. If the last scan's bound fell on copies, this
 * raises self->k to the rank of the next distinct row, from which calibration takes its bound, and
 * returns true. */
bool ivf2_extend_past_copies(ivf2_query_state *self);

/* ---- sq8.c ---- */

/* Returns false unless every value of `vector` is a byte around model->byte_origin. */
bool ivf2_encode_lossless(const ivf_model *model, const float *vector, uint8_t *codes);
/* Returns the values that the SQ8 code of `transformed` quantizes, which may be in `scratch`. */
const float *ivf2_get_sq8_input(const ivf_model *model, const ivf_transformed_vector *transformed,
                                float *scratch);

/* The standard deviation of a cost's error, from rounding the query and the item to these steps. */
static inline float estimate_quantization_error(bool uses_inner_product, float cost,
                                                float item_squared_norm, float query_step,
                                                float item_step) {
    float item_step_squared = item_step * item_step, query_step_squared = query_step * query_step;
    return sqrtf((uses_inner_product ? item_step_squared + query_step_squared * item_squared_norm
                                     : (item_step_squared + query_step_squared) *
                                           (fabsf(cost) + item_step_squared + query_step_squared)) /
                 3);
}

/* ---- rerank.c ---- */

typedef struct ivf2_rerank_candidate {
    float lower_bound; /* of the cost, with high probability */
    ivf_row_ref row_ref;
    bool is_lossless;
} ivf2_rerank_candidate;

typedef struct ivf2_reranker {
    float deviation_count;
    size_t width;
    float *values;
    int8_t *codes;
    uint8_t *bytes;
    ivf2_rerank_candidate *candidates;
    float *upper_bounds;
    size_t capacity;
    /* Results of the last query. Only an outlier has error samples. */
    ivf2_error_samples error_samples;
    float kth_cost; /* an upper bound, or the radius */
    size_t scored_count;
} ivf2_reranker;

vidx_status ivf2_init_reranker(const vidx_context *context, ivf2_reranker *self);
/* Offers the best candidates to `best`. `radius` is a cost. */
vidx_status ivf2_rerank(ivf2_reranker *self, const ivf2_query_state *query_state, float radius,
                        const float *query, vidx_topk *best);

/* ---- query.c ---- */

vidx_status ivf2_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query);
