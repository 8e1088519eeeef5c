/* Exact search of a few thousand unindexed vectors, such as the write buffer. A row's *sketch* is
 * its 8-bit scalar quantization with an error bound. Sketches bound each score, so only the rows
 * that can be results are read in full.
 *
 * A scanner is not thread-safe: use one for each thread. The functions that take no scanner or
 * probe keep no state. */
#ifndef VIDX_SCAN_H
#define VIDX_SCAN_H

#include <vidx/topk.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the vector of `row` as context->backend scores it; see vidx_backend.scored_as. The result
 * points into `items` or into `scratch`, which has schema->dimension floats. */
static inline const float *vidx_scored_vector(const vidx_context *context, const vidx_items *items,
                                              uint32_t row, float *scratch) {
    const float *vector = vidx_vectors(context, items, row, 1);
    return context->backend->scored_as ? context->backend->scored_as(context, vector, scratch)
                                       : vector;
}

/* Returns the size of a row's sketch in bytes. A buffer needs that for each row, with the row count
 * rounded up to VIDX_SKETCH_ROWS. */
uint32_t vidx_sketch_bytes(const vidx_context *context);

/* Encodes the rows of `items` from `first` on into `sketches`, which already holds the earlier
 * rows. It implements vidx_backend.sketch. Fails with VIDX_NO_MEMORY. */
VIDX_NODISCARD vidx_status vidx_sketch(const vidx_context *context, const vidx_items *items,
                                       uint32_t first, uint8_t *sketches);

/* The number of queries that a scanner searches together. */
#define VIDX_SCAN_QUERIES 8

/* A quantized vector, which decodes to step * codes. `norm` is the norm of the decoded vector, and
 * `error` bounds its Euclidean distance from the raw vector. */
typedef struct vidx_coded_vector {
    float step;
    int32_t sum; /* of the codes */
    double norm, error;
} vidx_coded_vector;

/* The state of one query during a scan. Its results are in `best`. */
typedef struct vidx_scan_probe {
    vidx_scorer scorer;
    vidx_topk best;
    /* Pending hits from another source, which the caller owns. They are added to `best` only if a
     * scanned row is. */
    const vidx_hit *waiting;
    size_t waiting_count;
    /* The remaining fields are private. */
    float *room;
    int8_t *codes;
    vidx_coded_vector coded;
    double reach;
} vidx_scan_probe;

/* One thread's state and scratch memory. */
typedef struct vidx_scanner {
    const vidx_context *context;
    const vidx_query *query;
    float *room;           /* scratch for one vector */
    uint32_t first, count; /* the range of the batch's queries that is in `probes` */
    vidx_scan_probe probes[VIDX_SCAN_QUERIES];
} vidx_scanner;

/* Initializes *scanner, with buffers in host memory. `context` and `query` must outlive it. Fails
 * with VIDX_NO_MEMORY. */
VIDX_NODISCARD vidx_status vidx_scanner_make(const vidx_context *context, const vidx_query *query,
                                             vidx_scanner *scanner);

/* Loads up to VIDX_SCAN_QUERIES queries of the batch into the probes, from query group_index *
 * VIDX_SCAN_QUERIES on. Emit or clear each collector before loading the next group. */
void vidx_scanner_load(vidx_scanner *scanner, size_t group_index);

/* Offers to each loaded probe every allowed row of `segment` that can be a result, and updates the
 * query statistics. `sketches` is the output of vidx_sketch for the segment, and segment_index is
 * stored in its hits. */
void vidx_scan(vidx_scanner *scanner, const vidx_segment *segment, uint32_t segment_index,
               const uint8_t *sketches);

/* Adds the pending hits to probe->best, and sets waiting_count to 0. */
static inline void vidx_scan_admit_waiting(vidx_scan_probe *probe) {
    for (; probe->waiting_count; probe->waiting_count--)
        vidx_topk_push(&probe->best, *probe->waiting++);
}

#ifdef __cplusplus
}
#endif

#endif
