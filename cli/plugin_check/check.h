/* The conformance rules, and the fixtures that they test a backend on. */
#pragma once

#include "support/isolate.h"
#include "support/properties.h"

typedef struct tested_backend {
    const invocation *call;
    const char *scratch_directory;
    char name[256]; /* kind/version */
    char metrics[128];
    vidx_item_type item_type;
    uint32_t max_k;
    bool is_exact;
} tested_backend;

typedef struct rule {
    const char *name, *description;
    /* Returns VIDX_BAD_PLUGIN for a violation, NOT_APPLICABLE if the rule does not apply, or the
     * status of a call that failed. */
    vidx_status (*check)(const tested_backend *backend, const char *metric);
} rule;

#define NOT_APPLICABLE VIDX_NOT_FOUND

extern const rule rules[];
extern const size_t rule_count;

/* The content of an index. Items are seeded, and include exact duplicates, so that scores tie. */
typedef struct fixture_spec {
    const char *metric;
    const char *backend; /* null for the backend under test */
    uint32_t item_count, dimension, add_count, thread_count;
    float offset;         /* added to every value */
    bool is_hierarchical; /* set after the backend has rejected unnormalized vectors */
} fixture_spec;

typedef struct fixture {
    vidx_index *index;
    const char *path;
    fixture_spec spec;
    int64_t *ids; /* distinct, and not in the order of the rows */
} fixture;

fixture_spec get_default_spec(const tested_backend *backend, const char *metric);

/* VIDX_BAD_INPUT or VIDX_BAD_CONFIG means that the backend rejected the items. */
vidx_status create_fixture(const tested_backend *backend, fixture_spec spec, fixture *data);
vidx_status reopen_fixture(const tested_backend *backend, const fixture *data,
                           uint32_t thread_count, vidx_index **index);

typedef struct result_list {
    size_t count;
    vidx_answer *results;
} result_list;

/* Queries with items of the index. */
vidx_status query_items(vidx_index *index, const int64_t *ids, size_t count,
                        vidx_search_options options, result_list *results);

/* Fails with "`context`: " and the first difference in ids or scores. */
vidx_status expect_same_hits(const result_list *expected, const result_list *actual,
                             const char *context);
