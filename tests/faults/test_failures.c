/* The Nth call of one kind fails, for every N, in every scenario. */
#include "inject.h"
#include "scenarios.h"

#include <glob.h>
#include <stdio.h>

typedef struct resource_usage {
    int64_t allocation_count, descriptor_count, mapping_count;
} resource_usage;

static resource_usage get_resource_usage() {
    resource_usage usage = {count_live_allocations(), 0, 0};
    char line[512];
    glob_t open_files = {};
    glob("/proc/self/fd/*", 0, nullptr, &open_files);
    usage.descriptor_count = (int64_t)open_files.gl_pathc;
    globfree(&open_files);
    FILE *maps = fopen("/proc/self/maps", "r");
    CU_ASSERT_FATAL(maps != nullptr);
    while (fgets(line, sizeof line, maps))
        usage.mapping_count += strstr(line, "/vidx-test-") != nullptr;
    fclose(maps);
    return usage;
}

static const char *check_status(fault_kind kind, vidx_status status) {
    if (kind == FAULT_THREAD && status != VIDX_OK)
        return "the operation failed instead of continuing without the thread";
    if (status == VIDX_OK || (status == VIDX_IO_ERROR && kind != FAULT_ALLOCATION) ||
        (status == VIDX_NO_MEMORY && kind == FAULT_ALLOCATION))
        return status == VIDX_OK || *vidx_last_error() ? nullptr
                                                       : "the operation failed without a message";
    return vidx_last_error();
}

/* Returns false if the operation makes at most `skip_count` calls, so that none fails. Trials with
 * an even `skip_count` continue with the handle that had the failure. */
static bool run_trial(const fixture *test_fixture, fault_kind kind, int64_t skip_count,
                      bool is_persistent) {
    resource_usage before = get_resource_usage();
    vidx_index *index = open_new_copy(kind == FAULT_THREAD ? 2 : 1);
    fault_arm(kind, skip_count, is_persistent);
    vidx_status status = test_fixture->scenario->run_operation(index);
    bool has_failed = fault_disarm();
    const char *error = check_status(kind, status);
    if (skip_count % 2 || kind == FAULT_THREAD) {
        vidx_close(index);
        index = open_index("work", create_config("index.threads=1"));
    }
    error = error ? error : check_recovery(test_fixture, index, status == VIDX_OK);
    vidx_close(index);
    resource_usage after = get_resource_usage();
    if (!error && memcmp(&before, &after, sizeof before) != 0)
        error = "the operation leaked memory, a descriptor or a mapping";
    if (error)
        fprintf(stderr, "%s, failing call %d%s: %s: %s\n", test_fixture->scenario->name,
                (int)skip_count, is_persistent ? " and all later ones" : "",
                vidx_status_name(status), error);
    CU_ASSERT_PTR_NULL(error);
    return has_failed;
}

static void fail_each_call(fault_kind kind, bool is_persistent) {
    int64_t trial_count = 0;
    for (size_t i = 0; i < scenario_count; i++) {
        fixture test_fixture = create_fixture(&scenarios[i]);
        int64_t stride =
            scenarios[i].samples_allocations && kind == FAULT_ALLOCATION && !get_seed_count(0) ? 7
                                                                                               : 1;
        for (int64_t skip_count = 0; run_trial(&test_fixture, kind, skip_count, is_persistent);
             skip_count += stride)
            trial_count++;
    }
    printf("%d trials, ", (int)trial_count);
    CU_ASSERT(trial_count > 0);
}

/* Pool threads never exit, so every creation must fail for later trials to attempt one. */
static void test_thread_creation_fails() {
    int64_t trial_count = 0;
    for (size_t i = 0; i < scenario_count; i++) {
        fixture test_fixture = create_fixture(&scenarios[i]);
        trial_count += run_trial(&test_fixture, FAULT_THREAD, 0, true);
    }
    CU_ASSERT(trial_count > 0);
}

static void test_disk_calls_fail() {
    static const fault_kind kinds[] = {FAULT_WRITE, FAULT_SYNC, FAULT_DIRECTORY_ENTRY};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++)
        fail_each_call(kinds[i / 2], i % 2);
}

static void test_allocations_fail() {
    sqlite_allocation_stride = get_seed_count(0) ? 1 : 29;
    fail_each_call(FAULT_ALLOCATION, false);
}

static void test_sqlite_calls_fail() {
    fail_each_call(FAULT_SQLITE, false);
}

static void test_add_reports_a_failed_directory_sync() {
    fixture test_fixture = create_fixture(&scenarios[1]);
    for (int64_t skip_count = 0;; skip_count++) {
        vidx_index *index = open_new_copy(1);
        fault_arm(FAULT_DIRECTORY_SYNC, skip_count, false);
        ASSERT_OK(test_fixture.scenario->run_operation(index));
        bool has_failed = fault_disarm();
        CU_ASSERT(has_reported_not_durable == has_failed && (has_failed || skip_count));
        CU_ASSERT_PTR_NULL(check_recovery(&test_fixture, index, true));
        vidx_close(index);
        if (!has_failed)
            return;
    }
}

CU_TestInfo failure_tests[] = {
    {"a thread cannot start", test_thread_creation_fails},
    {"a write, sync or link fails, once or persistently", test_disk_calls_fail},
    {"an allocation fails", test_allocations_fail},
    {"a call to SQLite fails", test_sqlite_calls_fail},
    {"an add reports a failed directory sync", test_add_reports_a_failed_directory_sync},
    CU_TEST_INFO_NULL,
};
