/* Operations to interrupt, each with its own initial index. */
#pragma once

#include "../unit/support.h"

/* The item count, and a hash of every id, name, vector and group, and of the backend. */
typedef struct content_digest {
    uint64_t count, hash;
} content_digest;

typedef struct scenario {
    const char *name, *settings;
    size_t row_count; /* initial items, from two adds; two are then removed */
    vidx_status (*run_operation)(vidx_index *index);
    bool commits_in_steps;    /* an interruption may leave some of its commits */
    bool samples_allocations; /* for operations that create catalogs, with thousands of allocations
                               */
} scenario;

extern const scenario scenarios[];
extern const size_t scenario_count;

/* The last add's vidx_add_report.published_not_durable. */
extern bool has_reported_not_durable;

typedef struct fixture {
    const scenario *scenario;
    content_digest before, after;
} fixture;

/* Creates the index "start", and records its content before and after the operation. */
fixture create_fixture(const scenario *test_scenario);

/* Opens a new copy of "start", as "work". */
vidx_index *open_new_copy(int thread_count);

/* Checks that `index` verifies and has the content from before or after the operation (only after,
 * if `is_acknowledged`), and that repeating the operation adds nothing twice. Returns an error
 * message, or null. */
const char *check_recovery(const fixture *test_fixture, vidx_index *index, bool is_acknowledged);

void write_fbin(const char *path, const float *vectors, uint32_t row_count, uint32_t dimension);

void hash_bytes(uint64_t *hash, const void *bytes, size_t length);
vidx_status hash_item_data(void *hash, vidx_item_type type, const void *values, size_t row_count,
                           uint32_t dimension);

extern CU_TestInfo catalog_tests[], failure_tests[], crash_tests[];
