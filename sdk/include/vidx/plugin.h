/* The plugin ABI. A plugin is a shared library that exports vidx_plugin_entry, with an INI
 * manifest. The host is the vidx library that loads it.
 *
 * Rules for every callback, unless its comment states otherwise:
 * - Do no file I/O and create no threads. Use context->host to allocate memory, run parallel loops
 * and set the error message.
 * - Keep no mutable state between calls: any callback may run on several threads at once.
 * - Arguments belong to the host, and are valid until the callback returns. So is *host memory*,
 * which comes from context->host->allocate or VIDX_ALLOCATE and which the host frees.
 * - Return VIDX_OK or an error status. Set the message of a new error with VIDX_FAIL, and return
 * the failed status of a host service or SDK function unchanged.
 * - Stored bytes and results must not depend on the thread count, the SIMD level or the query
 * batch.
 *
 * A struct whose first field is `size` (its sizeof, in bytes) grows only at its end. The host reads
 * the fields that an older plugin lacks as zero.
 *
 * Terms:
 * - item: one vector or one feature set, with a 64-bit id. The host stores every item unchanged.
 * - segment: an immutable set of items, with the index file that a backend built from them.
 * - row: an item's index within a segment or a batch.
 * - model: a file that a backend trains once and all segments share, such as IVF centroids.
 * - tail: the write buffer, which holds recently added items that are in no segment yet.
 * - seal: flush the tail to a segment.
 * - sketch: a backend's compact code for a row of the tail, such as its 8-bit scalar quantization.
 * - misfit: a segment's quantization error relative to that of the model's training data.
 * - evidence: the number of feature matches that support a hit. */
#ifndef VIDX_PLUGIN_H
#define VIDX_PLUGIN_H

#include <vidx/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VIDX_ABI 1

typedef struct vidx_context vidx_context;
typedef struct vidx_backend vidx_backend;

/* ---- Data ---- */

/* The properties that all items of an index share. */
typedef struct vidx_schema {
    uint32_t size;
    vidx_item_type item_type;
    vidx_metric metric;
    uint32_t dimension; /* floats in a vector, or bytes in a descriptor */
    bool has_keypoints;
    uint8_t fingerprint[VIDX_SHA256_BYTES]; /* of the backend and its build-time parameters */
    uint8_t extractor_fingerprint[VIDX_SHA256_BYTES];
} vidx_schema;

/* x, y and diameter are fractions of the longer side of the upright image. The angle is in degrees.
 */
typedef struct vidx_keypoint {
    float x, y, diameter, angle;
} vidx_keypoint;

/* One item's local features: `count` binary descriptors, each with an optional keypoint. */
typedef struct vidx_features {
    uint64_t count;
    const uint8_t *descriptors;     /* schema->dimension bytes each */
    const vidx_keypoint *keypoints; /* NULL unless the schema has keypoints */
} vidx_features;

/* A read-only array of `count` items. Read them with vidx_item_id, vidx_vectors and
 * vidx_feature_set, which verify stored bytes on first use. Vectors are finite, and nonzero under
 * cosine. The ids of live rows are distinct, and in any order. */
typedef struct vidx_items {
    uint32_t size;
    uint32_t count;
    int64_t first_id;       /* without `ids`, row r has the id first_id + r */
    const int64_t *ids;     /* or NULL */
    const uint64_t *starts; /* feature sets: count + 1 prefix sums of the feature counts */
    const uint8_t *payload; /* the raw vectors, or each row's descriptors then keypoints */
    void *guard; /* the host's state for verifying a mapped payload; NULL for items in memory */
} vidx_items;

/* A read-only mapped file, aligned to 64 bytes. The host has verified its hash, unless it comes
 * from map_file. */
typedef struct vidx_file {
    uint32_t size;
    const uint8_t *bytes;
    uint64_t length; /* in bytes */
    void *state;     /* the output of `open` or `open_model` */
} vidx_file;

/* A segment as one call sees it. A bitmap has row r at bit r % 64 of word r / 64; NULL means all
 * rows. */
typedef struct vidx_segment {
    uint32_t size;
    const vidx_items *items;
    const vidx_file *file;
    const uint64_t *live;  /* rows that are not deleted; for statistics that ignore filters */
    const uint64_t *allow; /* live rows that pass the filters; only these may be returned */
    uint32_t allowed;      /* the number of rows in `allow` */
} vidx_segment;

/* The immutable state of an index that one search sees. */
typedef struct vidx_snapshot {
    uint32_t size;
    uint32_t segment_count;
    const vidx_segment *const *segments;
    /* The write buffer, or NULL. Its file holds the output of `sketch`, and its hits have
     * segment_count as their segment index. A wrapper passes NULL to its child. */
    const vidx_segment *tail;
} vidx_snapshot;

/* A batch of queries, and the callback that receives their results. */
typedef struct vidx_query vidx_query;
struct vidx_query {
    uint32_t size;
    uint32_t min_evidence;   /* the minimum evidence of a hit; at least 1 */
    const vidx_items *items; /* the batch of queries */
    uint64_t k;              /* from 1 to the number of allowed items */
    double radius;           /* the worst score that may be returned; infinite if there is none */
    /* Copies the `count` hits of query `row`, which must be best first, with ties by ascending id.
     * Call it at most once for each row of `items`, from any thread. A wrapper gives its child its
     * own `emit`. A duplicate id, or one that is not allowed, fails the search with
     * VIDX_BAD_PLUGIN. */
    vidx_status (*emit)(const vidx_query *query, uint32_t row, const vidx_hit *hits, size_t count);
    void *receiver; /* user data for `emit` */
};

/* A sequential output stream. Use it from one thread at a time. */
typedef struct vidx_writer vidx_writer;
struct vidx_writer {
    uint32_t size;
    /* Appends a copy of `length` bytes. If it fails, return its status. */
    vidx_status (*write)(vidx_writer *writer, const void *bytes, size_t length);
};

/* The items that a model is trained for. Use it from one thread at a time. */
typedef struct vidx_sampler vidx_sampler;
struct vidx_sampler {
    uint32_t size;
    uint64_t total; /* the number of items */
    /* Sets *sample to a deterministic sample of min(count, total) items, distributed over all
     * items. The host owns the sample. If it fails, return its status. */
    vidx_status (*draw)(vidx_sampler *sampler, uint32_t count, const vidx_items **sample);
    uint32_t largest_segment; /* rows in the largest segment first built from these items */
};

/* The input of a backend's `plan`. Each array has segment_count elements. */
typedef struct vidx_statistics {
    uint32_t size;
    uint32_t segment_count;
    const uint32_t *rows;  /* the row count of each segment, including deleted rows */
    const uint32_t *live;  /* the live row count of each segment */
    uint32_t full_segment; /* the host's maximum number of items in a segment */
    uint64_t tail_items;
    uint64_t live_items;    /* including the tail */
    uint64_t trained_items; /* the sampler's total when the model was trained; 0 without a model */
    uint64_t fresh_items;   /* added since training, including replacements */
    const double *misfits;  /* the result of `misfit` for each segment, or 0 */
} vidx_statistics;

typedef enum vidx_action {
    VIDX_DO_NOTHING = 0,
    VIDX_SEAL,    /* flush the tail to a segment, merged with any selected segments */
    VIDX_MERGE,   /* merge the selected segments, dropping their deleted rows */
    VIDX_RETRAIN, /* train a new model and rebuild every segment */
} vidx_action;

/* The host rounds the tail's row count up to a multiple of this when it allocates sketches. */
#define VIDX_SKETCH_ROWS 64

/* A backend's configuration of the write buffer. */
typedef struct vidx_tail_shape {
    uint32_t items;        /* an add of at most this many vectors goes to the tail */
    uint32_t sketch_bytes; /* per row; may be 0 */
} vidx_tail_shape;

/* ---- Host services ---- */

typedef enum vidx_simd {
    VIDX_SCALAR = 0,
    VIDX_AVX2,        /* with FMA */
    VIDX_AVX512,      /* F, BW, DQ, VL and VNNI */
    VIDX_AVX512_VBMI, /* and VBMI, VBMI2 and VPOPCNTDQ */
    VIDX_NEON,
} vidx_simd;

/* The values of the VIDX_SIMD environment variable, indexed by vidx_simd. */
#define VIDX_SIMD_NAMES {"scalar", "avx2", "avx512", "avx512vbmi", "neon"}

/* Iteration `index` of a parallel loop. `worker` is less than context->threads and than the loop's
 * count. No two concurrent tasks of a loop share a worker, so it can index scratch buffers. */
typedef vidx_status (*vidx_task)(void *argument, size_t index, uint32_t worker);

/* Every service is thread-safe: any task may call it, with the callback's context or a copy of
 * that. Like the context, this table is valid until the callback returns. */
typedef struct vidx_host {
    uint32_t size;
    /* Formats the error message as printf does, and returns `status`. */
    vidx_status (*fail)(vidx_status status, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
    /* Returns host memory for `count` elements of `size` bytes: aligned to 64 bytes, uninitialized,
     * and freed by the host. On NULL, the callback should return VIDX_NO_MEMORY. */
    void *(*allocate)(const vidx_context *context, size_t count, size_t size);
    /* Runs task(argument, index, worker) for each index below `count`, and waits for the tasks.
     * Stops early, and returns that status, if a task fails or the call is cancelled. A nested loop
     * runs on its caller's thread alone. */
    vidx_status (*parallel_for)(const vidx_context *context, size_t count, vidx_task task,
                                void *argument);
    /* Reports `completed` of `total` steps, in any unit, and checks for cancellation. Call it
     * during long work outside parallel_for. If it fails, stop and return its status. */
    vidx_status (*progress)(const vidx_context *context, uint64_t completed, uint64_t total);
    /* Verifies `length` bytes of items->payload, from byte `offset` on, against their chunk hashes.
     * The caller need not handle corruption: the bytes stay readable, and the host fails the entire
     * call. */
    void (*touch)(const vidx_context *context, const vidx_items *items, uint64_t offset,
                  uint64_t length);
    /* Adds to the query statistics: the number of allowed items, and the number that were scored in
     * full. */
    void (*count)(const vidx_context *context, uint64_t considered_count, uint64_t evaluated_count);
    /* Writes the SHA-256 hash of `length` bytes to `digest`. */
    void (*sha256)(const vidx_context *context, const void *bytes, size_t length,
                   uint8_t digest[VIDX_SHA256_BYTES]);
    /* Returns a context, in host memory, for the backend that the VIDX_CHILD parameter at index
     * `parameter` names, with its own settings and `model` (which may be NULL). Use it as
     * child->backend->query(child, ...). NULL means VIDX_NO_MEMORY. */
    const vidx_context *(*child)(const vidx_context *context, uint32_t parameter,
                                 const vidx_file *model);
    /* Maps the file `name` in the directory that the VIDX_FOLDER parameter at index `parameter`
     * names. The mapping has the lifetime of host memory. The host does not verify the contents, so
     * hash them. Returns VIDX_NOT_FOUND if the file is missing, and VIDX_BAD_CONFIG if the
     * directory is. */
    vidx_status (*map_file)(const vidx_context *context, uint32_t parameter, const char *name,
                            vidx_file *file);
} vidx_host;

/* The first argument of most callbacks. The host owns it and everything it points to. */
struct vidx_context {
    uint32_t size;
    uint32_t threads; /* the maximum number of workers in a parallel loop */
    vidx_simd simd;   /* the level of the kernels to use */
    const vidx_host *host;
    const vidx_backend *backend; /* NULL in an extractor */
    const vidx_schema *schema;   /* NULL in an extractor */
    const vidx_value *values;    /* in the order of the parameter table */
    const vidx_file *model;      /* or NULL */
};

/* ---- Plugin vtables ---- */

typedef enum vidx_role {
    VIDX_BACKEND = 1,
    VIDX_EXTRACTOR,
} vidx_role;

/* The first member of each vtable. It must agree with the manifest. */
typedef struct vidx_plugin {
    uint32_t size; /* of the entire vtable, in bytes */
    uint32_t abi;  /* VIDX_ABI */
    vidx_role role;
    uint32_t version; /* increment it if bytes or results change; 0 is "in development" */
    const char *kind; /* an extractor's starts with "extract-" */
    const vidx_parameter *parameters;
    uint32_t parameter_count;
} vidx_plugin;

/* The vtable of an index method. A *wrapper* is a backend that delegates to a child backend. */
struct vidx_backend {
    vidx_plugin plugin;
    vidx_item_type item_type;
    vidx_metric metrics[8]; /* up to the first zero; the first is the default */
    uint32_t segment_items; /* maximum items in a segment; 0 in a wrapper means as its child */
    uint64_t capacity;      /* maximum live items; 0 for no limit */
    uint32_t max_k;         /* the user's maximum k; `query` must handle any k */
    bool exact;             /* results are those of exhaustive search */

    /* Indexes one or more items in memory, and sets *built to the result. `items` and host memory
     * stay valid until `serialize` returns. *built has no destructor, so it may hold only host
     * memory. */
    vidx_status (*build)(const vidx_context *context, const vidx_items *items, void **built);
    /* Writes the output of `build` as the segment file, in explicit little-endian fields. */
    vidx_status (*serialize)(const vidx_context *context, const void *built, vidx_writer *writer);
    /* Searches the entire snapshot for a batch of queries, and passes the hits to query->emit. */
    vidx_status (*query)(const vidx_context *context, const vidx_snapshot *snapshot,
                         const vidx_query *query);
    /* Checks an opened segment against its stored items. Returns VIDX_CORRUPT if they disagree. */
    vidx_status (*verify)(const vidx_context *context, const vidx_segment *segment);

    /* The remaining fields are optional. */

    /* Validates a segment file's sizes and offsets before any other use, and may set *state, which
     * becomes file->state. Returns VIDX_CORRUPT for an invalid file. `items`, the file's bytes and
     * host memory stay valid until the segment is closed; the context does not. Concurrent queries
     * share the state. */
    vidx_status (*open)(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                        void **state);
    /* Releases the resources, other than host memory, of a successful `open`. */
    void (*close)(void *state);
    /* Writes the model that all segments will share. If it writes nothing, there is no model. */
    vidx_status (*train)(const vidx_context *context, vidx_sampler *sampler, vidx_writer *writer);
    /* As `open`, for the model file. The state may hold only host memory. */
    vidx_status (*open_model)(const vidx_context *context, const vidx_file *file, void **state);
    /* Returns the next maintenance action. After a write, the host calls it repeatedly until it
     * returns VIDX_DO_NOTHING. For a merge, set selected_segments[i] for each segment i to merge.
     * The default is vidx_plan_tiers. */
    vidx_action (*plan)(const vidx_context *context, const vidx_statistics *statistics,
                        bool *selected_segments);
    /* Validates items or queries before any is used. To reject them, set *invalid_row and return an
     * error. The host first calls it with no items, to validate the parameters against the schema.
     */
    vidx_status (*admit)(const vidx_context *context, const vidx_items *items,
                         uint32_t *invalid_row);
    /* Writes a fingerprint that replaces the host's, for a file format that defines its own. */
    void (*fingerprint)(const vidx_context *context, uint8_t digest[VIDX_SHA256_BYTES]);
    /* Returns the interface with a name such as "vendor.feature/1", or NULL. The plugin owns it. */
    const void *(*extension)(const char *name);
    /* The minimum evidence that is significant: fewer matches can occur by chance. */
    uint32_t convincing_evidence;
    /* Returns the relative distortion of the output of `build`: 1 if the model fits its items as
     * well as the training data, and more if it fits them worse. The catalog stores the value, for
     * `plan` and for `vidx info`. */
    double (*misfit)(const vidx_context *context, const void *built);
    /* Enables the write buffer, for a vector backend only. `query` must then search snapshot->tail.
     */
    vidx_tail_shape (*tail_shape)(const vidx_context *context);
    /* Encodes the tail's rows from `first` on into `sketches`, which already holds the earlier rows
     * and is aligned to 64 bytes. The host may move the buffer between calls, so store no pointers
     * in it. */
    vidx_status (*sketch)(const vidx_context *context, const vidx_items *items, uint32_t first,
                          uint8_t *sketches);
    /* Whether scores are bit-identical to those of vidx_score, so that a wrapper need not recompute
     * them. */
    bool reference_scores;
    /* For a backend that transforms items and queries before scoring: returns the transformed
     * vector, so that a wrapper can compute the same scores. The result is `vector`, or is in
     * `scratch`, which has schema->dimension floats. */
    const float *(*scored_as)(const vidx_context *context, const float *vector, float *scratch);
};

/* The output of an extractor's `open`. */
typedef struct vidx_extraction {
    uint32_t size;
    uint32_t dimension; /* as in vidx_schema */
    bool has_keypoints;
    uint8_t model_hash[VIDX_SHA256_BYTES]; /* hashed into the fingerprint with the parameters */
    void *state;                           /* passed to the other callbacks */
    size_t prepared_bytes;                 /* the size of one input of `finish` */
} vidx_extraction;

/* The vtable of an extractor, which converts files to items. */
typedef struct vidx_extractor {
    vidx_plugin plugin;
    vidx_item_type item_type;
    const char *suffixes; /* of the supported files, in lower case: "jpg|png" */

    /* Fills *extraction. Host memory stays valid until `close`. Threads share the state, which may
     * load more data on first use, under its own lock. */
    vidx_status (*open)(const vidx_context *context, vidx_extraction *extraction);
    /* Converts a file of `length` bytes to one item, in host memory. A vector is one feature whose
     * descriptor is its floats. On VIDX_BAD_INPUT or VIDX_LIMIT, the host skips the file. */
    vidx_status (*extract)(const vidx_context *context, void *state, const void *bytes,
                           size_t length, vidx_features *features);
    /* Optional: as `extract`, for UTF-8 text. */
    vidx_status (*extract_text)(const vidx_context *context, void *state, const void *bytes,
                                size_t length, vidx_features *features);
    void (*close)(void *state); /* optional */
    /* Optional: encodes the file as an upright JPEG, at most max_side pixels wide and high, in host
     * memory. It must work without `open`. */
    vidx_status (*thumbnail)(const vidx_context *context, const void *bytes, size_t length,
                             uint32_t max_side, const void **jpeg, size_t *jpeg_length);
    /* Optional: a second stage, for work that is faster in batches. `extract` then returns
     * prepared_bytes of opaque data as its descriptors. `prepared` is that data for `count` files,
     * concatenated; write the item of file i to features[i]. */
    vidx_status (*finish)(const vidx_context *context, void *state, const void *prepared,
                          size_t count, vidx_features *features);
    uint32_t finish_batch; /* the maximum `count` of `finish` */
} vidx_extractor;

/* The library's only export. Returns the vtable at `index`, or NULL after the last one. Vtables
 * must stay valid while the library is loaded. */
VIDX_EXPORT const vidx_plugin *vidx_plugin_entry(uint32_t index);

/* ---- Inline helpers. All are thread-safe. ---- */

/* VIDX_FAIL(context, status, format, ...) sets the error message, and evaluates to `status`. */
#define VIDX_FAIL(context, ...) ((context)->host->fail(__VA_ARGS__))

/* Sets `pointer` to `count` elements of host memory, or returns VIDX_NO_MEMORY from the calling
 * function. */
#define VIDX_ALLOCATE(context, pointer, count)                                                     \
    do {                                                                                           \
        (pointer) = (__typeof__(pointer))(context)->host->allocate(                                \
            context, count, sizeof(__typeof__(*(pointer))));                                       \
        if (!(pointer))                                                                            \
            return VIDX_NO_MEMORY;                                                                 \
    } while (0)

/* See vidx_host.parallel_for. */
VIDX_NODISCARD static inline vidx_status
vidx_parallel_for(const vidx_context *context, size_t count, vidx_task task, void *argument) {
    return context->host->parallel_for(context, count, task, argument);
}

/* Returns whether `row` is in `bitmap`. A NULL bitmap contains every row. */
static inline bool vidx_has_row(const uint64_t *bitmap, uint32_t row) {
    return !bitmap || (bitmap[row / 64] >> (row % 64) & 1);
}

/* Returns a mask whose bit i is set if row first_row + i exists and is allowed. first_row is a
 * multiple of 64, and less than the row count. */
static inline uint64_t vidx_allowed_from(const vidx_segment *segment, uint32_t first_row) {
    uint32_t remaining_rows = segment->items->count - first_row;
    uint64_t existing_rows = remaining_rows < 64 ? (UINT64_C(1) << remaining_rows) - 1 : UINT64_MAX;
    return segment->allow ? segment->allow[first_row / 64] & existing_rows : existing_rows;
}

/* Returns the number of allowed items in the segments, excluding the tail. */
static inline uint64_t vidx_allowed_items(const vidx_snapshot *snapshot) {
    uint64_t allowed_count = 0;
    for (uint32_t i = 0; i < snapshot->segment_count; i++)
        allowed_count += snapshot->segments[i]->allowed;
    return allowed_count;
}

/* Returns the id of `row`, which is less than items->count. */
static inline int64_t vidx_item_id(const vidx_items *items, uint32_t row) {
    return items->ids ? items->ids[row] : items->first_id + row;
}

/* Returns `length` verified bytes of the raw item data, from byte `offset` on. The range must be
 * within the payload. The pointer is valid as long as `items`. */
static inline const uint8_t *vidx_payload(const vidx_context *context, const vidx_items *items,
                                          uint64_t offset, uint64_t length) {
    if (items->guard)
        context->host->touch(context, items, offset, length);
    return items->payload + offset;
}

/* Returns the size in bytes of one vector, or of one descriptor with its keypoint. */
static inline uint64_t vidx_unit_bytes(const vidx_schema *schema) {
    if (schema->item_type == VIDX_VECTORS)
        return schema->dimension * sizeof(float);
    return schema->dimension + (schema->has_keypoints ? sizeof(vidx_keypoint) : 0);
}

/* Returns `count` consecutive verified vectors, from `row` on. The pointer is valid as long as
 * `items`. */
static inline const float *vidx_vectors(const vidx_context *context, const vidx_items *items,
                                        uint32_t row, uint32_t count) {
    uint64_t vector_bytes = context->schema->dimension * sizeof(float);
    return (const float *)vidx_payload(context, items, row * vector_bytes, count * vector_bytes);
}

/* Prefetches the vector of `row` into the CPU cache, without verifying it. */
static inline void vidx_prefetch_vector(const vidx_context *context, const vidx_items *items,
                                        uint32_t row) {
    uint64_t vector_bytes = context->schema->dimension * sizeof(float);
    for (uint64_t offset = 0; offset < vector_bytes; offset += 64)
        __builtin_prefetch(items->payload + row * vector_bytes + offset);
}

/* Returns the verified features of `row`. The pointers are valid as long as `items`. */
static inline vidx_features vidx_feature_set(const vidx_context *context, const vidx_items *items,
                                             uint32_t row) {
    const vidx_schema *schema = context->schema;
    uint64_t feature_bytes = vidx_unit_bytes(schema);
    uint64_t count = items->starts[row + 1] - items->starts[row];
    vidx_features features = {
        count,
        vidx_payload(context, items, items->starts[row] * feature_bytes, count * feature_bytes),
        NULL};
    if (schema->has_keypoints)
        features.keypoints =
            (const vidx_keypoint *)(features.descriptors + count * schema->dimension);
    return features;
}

#ifdef __cplusplus
}
#endif

#endif
