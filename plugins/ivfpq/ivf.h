/* Shared by the versions of ivfpq: the model, its training, and the inverted lists.
 *
 * A transformed vector is (vector - center) * scale, which has a norm near 1. Its projection is the
 * transformed vector itself in version 1, and its leading principal components in version 2. The
 * first centroid_dimension values of the projection select its list. The residual, the projection
 * minus that list's centroid, is product-quantized (PQ).
 *
 * Searches minimize a cost: the squared distance between transformed vectors or, under the inner
 * product, -2 times the product of a transformed vector and the unit query. */
#pragma once

#include "kernels/kernels.h"

#include <math.h>
#include <vidx/kernels.h>
#include <vidx/scan.h>

enum { NLIST, CODE_BYTES, NPROBE, SHARED_PARAMETER_COUNT };
constexpr int MAX_DIMENSION = 8192;
constexpr int MAX_LISTS = 1 << 18;
constexpr int MAX_SUBVECTORS = 384;
constexpr int BLOCK_ROWS = PQ8_TILE_ROWS;

#define IVF_SHARED_FIELDS                                                                          \
    .item_type = VIDX_VECTORS, .metrics = {VIDX_L2, VIDX_IP, VIDX_COSINE},                         \
    .segment_items = 1 << 21, .build = ivf_build, .serialize = ivf_serialize,                      \
    .verify = vidx_verify_by_rebuilding, .open = ivf_open, .train = ivf_train,                     \
    .open_model = ivf_open_model, .plan = ivf_plan_maintenance, .admit = ivf_validate_items,       \
    .misfit = ivf_get_relative_distortion

#define NLIST_PARAMETER                                                                            \
    {"nlist", VIDX_INTEGER, VIDX_ALLOW_AUTO, "auto",                                               \
     1,       MAX_LISTS,    nullptr,         "Number of inverted lists"}

static inline bool is_version_2(const vidx_context *context) {
    return context->backend->plugin.version == 2;
}

static inline bool is_inner_product(const vidx_context *context) {
    return context->schema->metric == VIDX_IP;
}

/* ---- model.c ---- */

constexpr int NOT_BYTES = -1;

typedef struct ivf_shape {
    uint32_t projected_dimension, centroid_dimension;
    uint32_t list_count, subvector_count;
} ivf_shape;

typedef struct ivf_model {
    ivf_shape shape;
    uint32_t dimension;
    uint32_t codebook_size, tile_rows, code_bytes;
    double scale;
    float mean_squared_residual; /* measured on the validation rows */
    int32_t byte_origin;         /* 0 for int8 data, 128 for uint8 data, or NOT_BYTES */
    uint32_t small_segment_rows; /* version 2: a smaller segment may omit its calibration */
    const float *center;
    vidx_byte_columns projection; /* has no columns in version 1 */
    /* Scaled by -2. A bias is the centroid's squared norm, or infinite for an unused list. */
    vidx_byte_columns centroids;
    vidx_byte_columns query_centroids; /* `centroids`, with the biases for the metric */
    const uint32_t *subvector_widths;  /* subvectors are consecutive in the projection */
    const float *codebooks;            /* [projected_dimension][codebook_size] */
} ivf_model;

/* Sets the sizes that are derived from model->shape. */
void ivf_derive_sizes(const vidx_context *context, ivf_model *model);
vidx_status ivf_write_model(const ivf_model *model, vidx_writer *writer);
vidx_status ivf_open_model(const vidx_context *context, const vidx_file *file, void **state);

static inline const ivf_model *ivf_get_model(const vidx_context *context) {
    return context->model ? context->model->state : nullptr;
}

/* ---- byte_matrix.c ---- */

/* Allocates columns->count zero columns with the given `bias`. */
vidx_status ivf_allocate_columns(const vidx_context *context, vidx_byte_columns *columns,
                                 float bias);
/* Quantizes up to MAX_DIMENSION values into a column from ivf_allocate_columns, scaled by `weight`.
 * Returns the squared norm of the quantized values. */
float ivf_set_column(const vidx_kernels *kernels, const vidx_byte_columns *columns, size_t column,
                     const float *values, size_t count, float weight);
/* Decodes columns->depth values, and divides them by `weight`. */
void ivf_get_column(const vidx_byte_columns *columns, size_t column, float weight, float *values);
/* `codes` must hold `count` rounded up to 4. Returns the squared norm of the quantized values. */
float ivf_quantize_row(const vidx_kernels *kernels, const float *values, size_t count,
                       int8_t *codes, vidx_byte_row *row);
/* Quantizes the error of `first_row`, and returns the squared norm of the result. The sum of both
 * rows has a relative error of about 1/16,000. */
float ivf_quantize_row_error(const vidx_kernels *kernels, const float *values, size_t count,
                             const vidx_byte_row *first_row, int8_t *codes, vidx_byte_row *row);
/* Copies `count` rows and their codes into `rows` and `codes`, starting at row `first`. */
void ivf_copy_rows(const vidx_byte_row *source, size_t count, size_t depth, size_t first,
                   vidx_byte_row *rows, int8_t *codes);
constexpr int CHUNK_ROWS = 16;
/* Finds the column of minimum cost for each row. `costs` is scratch for CHUNK_ROWS rows. */
void ivf_find_nearest_columns(vidx_simd simd, const vidx_byte_columns *columns,
                              const vidx_byte_row *rows, size_t count, float *costs,
                              uint32_t *nearest);

/* ---- transform.c ---- */

/* A query's score for an item is offset + factor * cost. */
typedef struct ivf_score_mapping {
    double offset, factor;
    bool is_out_of_range; /* so far from the center that costs cannot rank items */
} ivf_score_mapping;

static inline float ivf_score_to_cost(const ivf_score_mapping *score_mapping, double score) {
    return (float)((score - score_mapping->offset) / score_mapping->factor);
}

typedef struct ivf_transformed_vector {
    float *values, *projected;
    float squared_norm, quantized_squared_norm; /* of `values`, and of their int8 row */
    float projection_loss;                      /* the squared norm outside the projection */
    float cost_offset; /* cost of a list = its centroid product + cost_offset */
    ivf_score_mapping score_mapping;
} ivf_transformed_vector;

/* Up to BLOCK_ROWS transformed vectors. */
typedef struct ivf_block {
    const vidx_context *context;
    const vidx_kernels *kernels;
    const ivf_model *model;
    size_t count;
    ivf_transformed_vector *transformed;
    vidx_byte_row *rows, *centroid_space_rows; /* int8 `values`, and the centroid dimensions */
    int8_t *codes;
    size_t code_stride;
} ivf_block;

vidx_status ivf_allocate_block(const vidx_context *context, const ivf_model *model, size_t capacity,
                               ivf_block *block);
/* Transforms `count` items: rows[first], rows[first + 1]... or, if `rows` is null, the rows from
 * `first` on. */
void ivf_load_block(ivf_block *block, const vidx_items *items, const uint32_t *rows, size_t first,
                    size_t count, bool as_queries);
/* Whether training excludes `vector`, so that calibration can use it as an unseen query. This
 * depends only on the vector's values. */
bool ivf_is_held_out(const vidx_context *context, const float *vector);

/* ---- kmeans.c ---- */

/* Fills model->centroids, which must be allocated. */
vidx_status ivf_train_centroids(const vidx_context *context, const vidx_byte_row *rows,
                                size_t count, const ivf_model *model);

/* ---- codebook.c ---- */

/* Allocates and trains model->codebooks. `residuals` has blocks of
 * [projected_dimension][BLOCK_ROWS], `stride` floats apart. */
vidx_status ivf_train_codebooks(const vidx_context *context, const float *residuals,
                                size_t block_count, size_t stride, ivf_model *model);

/* ---- encode.c ---- */

/* Read-only tables that all encoding threads share. */
typedef struct ivf_encoder_tables {
    const vidx_context *context;
    const ivf_model *model;
    float *centroids;          /* decoded: [centroids.count][centroids.depth] */
    float *half_squared_norms; /* [subvector_count][codebook_size], once trained */
} ivf_encoder_tables;

typedef struct ivf_encoder {
    const ivf_encoder_tables *tables;
    ivf_block block;
    uint32_t lists[BLOCK_ROWS];
    float squared_residuals[BLOCK_ROWS]; /* including projection_loss */
    float *residuals; /* [projected_dimension][BLOCK_ROWS]; normalized in version 2 */
    float *costs, *decoded;
    uint8_t *codes;
} ivf_encoder;

vidx_status ivf_build_encoder_tables(const vidx_context *context, const ivf_model *model,
                                     ivf_encoder_tables *tables);
vidx_status ivf_init_encoder(const ivf_encoder_tables *tables, ivf_encoder *self);
/* Call these in order, after loading self->block. A record is a PQ code and its 32-bit header. */
void ivf_compute_residuals(ivf_encoder *self);
void ivf_encode_residuals(ivf_encoder *self, uint8_t *records);
/* For each codeword of one subvector's codebook. */
void ivf_compute_half_squared_norms(const float *codebook, size_t width, size_t codebook_size,
                                    float *half_squared_norms);
/* The mean of `squared_residuals`, each clipped at 8 * mean_estimate to limit outliers. */
float ivf_compute_clipped_mean(const float *squared_residuals, size_t count, float mean_estimate);

/* ---- train.c ---- */

/* How far `relative_distortion` is outside the range in which items fit the model. A low value is
 * also a poor fit: items much nearer to the centroids than expected share few codes. A poor fit
 * costs version 2 only time, but version 1 recall, so its range is narrower. */
static inline double ivf_compute_drift(const vidx_context *context, double relative_distortion) {
    return fmax(0, fmax(relative_distortion - (is_version_2(context) ? 1.1 : 1.03),
                        0.6 - relative_distortion));
}

uint64_t ivf_get_min_training_rows(const vidx_context *context);
vidx_status ivf_train(const vidx_context *context, vidx_sampler *sampler, vidx_writer *writer);

/* ---- plan.c ---- */

vidx_action ivf_plan_maintenance(const vidx_context *context, const vidx_statistics *statistics,
                                 bool *selected_segments);
vidx_status ivf_validate_items(const vidx_context *context, const vidx_items *items, uint32_t *row);

/* ---- segment.c ---- */

typedef struct ivf_range {
    uint32_t first, end;
} ivf_range;

/* A slot is an index in list order. Without a model, a segment has no slots, and only `scan_codes`
 * may be set. */
typedef struct ivf_segment {
    uint32_t count, slot_count;
    const ivf_range *lists; /* of slots */
    const uint32_t *rows;   /* for each slot */
    const uint8_t *tiles;
    const uint8_t *sq8_codes; /* version 2 only, like `calibration` */
    const struct ivf2_calibration *calibration;
    double relative_distortion;
    uint8_t *scan_codes; /* from vidx_sketch, computed on opening; or null */
} ivf_segment;

vidx_status ivf_serialize(const vidx_context *context, const void *built, vidx_writer *writer);
vidx_status ivf_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                     void **state);

/* ---- build.c ---- */

vidx_status ivf_build(const vidx_context *context, const vidx_items *items, void **built);
double ivf_get_relative_distortion(const vidx_context *context, const void *built);

/* ---- list_iterator.c ---- */

/* Iterates over the lists by ascending cost for one query. */
typedef struct ivf_list_iterator {
    const ivf_kernels *plugin_kernels;
    const vidx_kernels *kernels;
    const vidx_snapshot *snapshot;
    const float *costs;
    uint32_t list_count;
    uint64_t *keys; /* (cost, list): the returned ones, then the unsorted pool */
    uint32_t *list_indices;
    size_t returned_count, pooled_count;
    float pooled_cost; /* every list up to this cost is in `keys` */
    uint32_t refill_count;
    float minima[VIDX_BYTE_PANEL + VIDX_SPARE_LANES];
    int64_t remaining_probes, row_deficit;
} ivf_list_iterator;

vidx_status ivf_init_list_iterator(const vidx_context *context, const vidx_snapshot *snapshot,
                                   ivf_list_iterator *list_iterator);
void ivf_reset_list_iterator(ivf_list_iterator *self, const float *costs, int64_t probe_count);
/* Sets *keys to the next lists, at most `max_count`, that cost at most `max_cost`. Returns their
 * count. */
size_t ivf_get_next_lists(ivf_list_iterator *self, size_t max_count, float max_cost,
                          const uint64_t **keys);
/* ivf_get_next_lists for a fixed probe count. Returns 0 once `probe_count` non-empty lists have
 * been returned, further lists have replaced the rows that a filter excluded from them, and
 * `has_enough_results` is true. */
size_t ivf_get_next_probes(ivf_list_iterator *self, size_t max_count, bool has_enough_results,
                           const uint64_t **keys);

static inline uint32_t ivf_count_allowed_rows(const vidx_segment *segment, uint32_t list) {
    const ivf_segment *index = segment->file->state;
    ivf_range slots = index->lists[list];
    if (!segment->allow)
        return slots.end - slots.first;
    uint32_t allowed = 0;
    for (uint32_t slot = slots.first; segment->allowed && slot < slots.end; slot++)
        allowed += vidx_has_row(segment->allow, index->rows[slot]);
    return allowed;
}

/* ---- exact.c ---- */

typedef struct ivf_row_ref {
    uint32_t segment_index, row;
} ivf_row_ref;

uint64_t ivf_count_rows(const vidx_snapshot *snapshot); /* deleted ones included */

/* Whether scoring every allowed raw vector costs less than finding k of them in the lists. */
bool ivf_prefers_exact_search(const vidx_context *context, const vidx_snapshot *snapshot,
                              const vidx_query *query);

/* Queues raw vectors for scoring in batches, so that their cache misses overlap. */
typedef struct ivf_score_queue {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    vidx_scorer scorer;
    vidx_topk *best;
    size_t pending_count;
    ivf_row_ref pending_rows[VIDX_SCORES_AT_ONCE];
    double scores[VIDX_SCORES_AT_ONCE]; /* of the last flush */
} ivf_score_queue;

void ivf_init_score_queue(ivf_score_queue *self, const vidx_context *context,
                          const vidx_snapshot *snapshot, const float *query, vidx_topk *best);
/* Scores the pending rows, and offers them to self->best. */
void ivf_flush_score_queue(ivf_score_queue *self);

static inline void ivf_enqueue_row(ivf_score_queue *self, ivf_row_ref row_ref) {
    if (self->pending_count == VIDX_SCORES_AT_ONCE)
        ivf_flush_score_queue(self);
    self->pending_rows[self->pending_count++] = row_ref;
}

void ivf_search_exact(const vidx_context *context, const vidx_snapshot *snapshot,
                      const float *query, vidx_topk *best);
vidx_status ivf_query_exact(const vidx_context *context, const vidx_snapshot *snapshot,
                            const vidx_query *query);

/* The number of queries in one parallel task. */
static inline size_t ivf_get_query_batch_size(const vidx_context *context,
                                              const vidx_query *query) {
    return vidx_max(1, vidx_min(CHUNK_ROWS, query->items->count / context->threads));
}
