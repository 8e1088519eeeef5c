/* `vidx compare`. A side is a backend or an INI file on the command line. Each build and each timed
 * round runs in a new process, which stores its measurements in shared memory. */
#pragma once

#include "output/output.h"
#include "support/isolate.h"
#include "support/properties.h"

constexpr uint32_t MAX_BUILDS = 5;
constexpr uint32_t MAX_ROUNDS = 100;
constexpr uint32_t MAX_LIBRARIES = 9;

/* All but RECALL are sampled once in each round or build. */
typedef enum measurement { RECALL, SPEED, P50, P99, BUILD_TIME, MEASUREMENT_COUNT } measurement;

/* Each query's hits, best first. */
typedef struct hit_table {
    uint32_t *counts;
    int64_t *ids; /* k for each query */
    double *scores;
} hit_table;

typedef struct library_info {
    char name[128], hash[2 * VIDX_SHA256_BYTES + 1];
} library_info;

/* Relative to the baseline, with a 99% confidence interval: a difference for RECALL, and a ratio
 * for the other measurements. */
typedef struct paired_difference {
    bool is_known;
    double estimate, low, high;
    int direction; /* 1 better, -1 worse, 0 not significant */
} paired_difference;

/* One side with one combination of sweep values. Allocated in shared memory. */
typedef struct variant_state {
    char side;          /* 'A', 'B'... */
    const char *source; /* an INI file or a backend */
    string_list assignments;
    const char *sweep_point; /* the sweeps' values, or "" */
    const char *label;
    const char *failure; /* the error message, or null */

    index_properties properties;
    library_info libraries[MAX_LIBRARIES];
    size_t library_count;
    bool accepts_photos;
    uint64_t skipped_count;              /* unreadable photos, if this variant extracted them */
    const struct variant_state *builder; /* itself, or a sibling that differs only at query time */
    size_t source_ordinal;               /* the source index that it is built from */

    hit_table runs[2]; /* from two separate builds */
    bool is_identical;
    double samples[MEASUREMENT_COUNT][MAX_ROUNDS];
    double batch_seconds;
    uint64_t disk_bytes, query_memory, build_memory;

    double *recalls; /* for each query; NaN without ground truth */
    double values[MEASUREMENT_COUNT];
    paired_difference differences[MEASUREMENT_COUNT];
} variant_state;

typedef struct comparison {
    const invocation *call;
    const char *scratch_directory;
    string_list data;
    const char *queries_path, *truth_path, *default_metric;
    uint32_t k, min_inliers, build_count;
    uint64_t round_count;
    variant_state *variants;
    size_t variant_count;

    bool has_photos;
    const char *metric;
    size_t source_count; /* source indexes, which store the items: one for each extractor setting */
    uint64_t item_count;
    size_t query_count;
    uint32_t dimension;
    float *vectors;     /* the queries, unless they are photos */
    int64_t *query_ids; /* of photos, or of vectors that were held out; or null */

    const char *truth_origin;    /* a description, or null without ground truth */
    size_t *truth_offsets;       /* into `truth`: one for each query, and the end */
    int64_t *truth;              /* nearest first for vectors */
    bool **is_correct;           /* for each variant, each of its hits */
    const variant_state *winner; /* or null */
} comparison;

/* variants.c */
vidx_status list_variants(comparison *self, string_list sides, string_list sweeps);
vidx_status open_variant(const comparison *self, const variant_state *variant, const char *path,
                         vidx_open_mode mode, vidx_index **index);
/* Records the index's settings, and the hashes of the libraries that they name. */
vidx_status describe_variant(variant_state *variant, vidx_index *index);

/* data.c */
const char *get_source_path(const comparison *self, size_t number);
void detect_benchmark_file(comparison *self);
vidx_status prepare_vectors(comparison *self);

hit_table allocate_hit_table(const comparison *self);
/* Runs `count` queries from index `first`, and stores their results unless `hits` is null. */
vidx_status run_queries(const comparison *self, vidx_index *index, size_t first, size_t count,
                        const hit_table *hits);

/* photos.c */
vidx_status prepare_photos(comparison *self);

/* measure.c */
typedef struct variant_task {
    comparison *comparison;
    variant_state *variant;
    uint32_t round;
    size_t first, count; /* of the queries */
} variant_task;
/* Runs function(task) in a child process, unless the variant has failed. Records any failure. */
void run_variant_task(variant_task *task, vidx_status (*function)(void *), uint64_t *peak_bytes);
void build_variants(comparison *self);
void time_variants(comparison *self);

/* score.c */
typedef struct id_set {
    int64_t *ids;
    bool *is_matched;
    size_t count;
} id_set;
id_set create_id_set(size_t capacity);
void id_set_fill(id_set *self, const int64_t *ids, size_t count);
bool id_set_take(id_set *self, int64_t id); /* true once for each id in the set */
vidx_status score_variants(comparison *self);
/* Returns the first variant that did not fail, or null. */
const variant_state *get_baseline(const comparison *self);

/* report.c */
constexpr size_t RESULT_COLUMN_COUNT = 9;
constexpr size_t DIFFERENCE_COLUMN_COUNT = 1 + MEASUREMENT_COUNT;
extern const char *const result_headings[RESULT_COLUMN_COUNT],
    *const difference_headings[DIFFERENCE_COLUMN_COUNT];
void format_result_row(const variant_state *variant, const char *texts[RESULT_COLUMN_COUNT]);
void format_difference_row(const variant_state *variant,
                           const char *texts[DIFFERENCE_COLUMN_COUNT]);
const char *format_data_summary(const comparison *self);
const char *format_conclusion(const comparison *self);
vidx_status print_report(const comparison *self);

/* html.c */
vidx_status write_html(const comparison *self, FILE *page);
