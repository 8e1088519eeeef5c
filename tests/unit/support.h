/* Helpers for tests of the public API. */
#pragma once

#include "../random.h"
#include "runner.h"

extern CU_TestInfo argument_tests[], concurrency_tests[], exact_tests[], loading_tests[],
    locale_tests[], model_tests[], operator_tests[], orb_lsh_tests[], overlap_tests[],
    snapshot_tests[], store_tests[];

/* `settings` is a printf format for space-separated "section.key=value" entries. */
[[gnu::format(printf, 1, 2)]] vidx_config *create_config(const char *settings, ...);

/* Both free `config`, which may be null. create_index first deletes anything at `path`. */
vidx_index *create_index(const char *path, vidx_config *config);
vidx_index *open_index(const char *path, vidx_config *config);

void write_text_file(const char *path, const char *text);
void copy_file(const char *source, const char *destination);
void copy_tree(const char *source, const char *destination);
/* Like `cp -r`, keeps the files that only `destination` has. */
void copy_tree_over(const char *source, const char *destination);

/* Every hit of a search, in order. */
typedef struct search_results {
    vidx_hit *hits;
    uint64_t *query_numbers; /* one for each hit */
    size_t count;
} search_results;

/* Aborts on failure, without a CUnit assertion, so threads and child processes may call it. */
search_results run_search(vidx_index *index, vidx_queries queries, vidx_search_options options);

/* Compares queries, ids, evidence and score bits. */
bool are_results_equal(search_results a, search_results b);
void free_search_results(search_results results);

/* Returns a numeric property of vidx_info. Fails the test if `name` is not reported, such as
 * trained_items without a model. */
uint64_t get_info_number(vidx_index *index, const char *name);

/* Sets VIDX_SIMD to the supported level at `level_index`, modulo the number of supported levels. */
void set_simd_level(uint64_t level_index);

/* Returns the greater of `default_count` and VIDX_TEST_SEEDS, which can only lengthen a run. */
uint64_t get_seed_count(uint64_t default_count);

/* Returns `count` vectors with values in [-1, 1). The caller frees them. */
float *generate_vectors(generator *random, size_t count, size_t dimension);
