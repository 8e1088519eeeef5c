#include "runner.h"

#include <CUnit/Basic.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void assert_status(vidx_status expected, vidx_status actual, const char *file, int line) {
    if (actual != expected)
        fprintf(stderr, "%s:%d: %s: %s\n", file, line, vidx_status_name(actual),
                actual ? vidx_last_error() : "");
    CU_assertImplementation(actual == expected, line, "the expected status", file, "", CU_TRUE);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

void remove_tree(const char *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int run_suite(CU_SuiteInfo *suites, int argc, char **argv) {
    char directory[PATH_MAX];
    const char *parent = getenv("TMPDIR");
    snprintf(directory, sizeof directory, "%s/vidx-test-XXXXXX", parent ? parent : "/tmp");
    if (argc != 2 || !mkdtemp(directory) || chdir(directory) != 0 ||
        CU_initialize_registry() != CUE_SUCCESS || CU_register_suites(suites) != CUE_SUCCESS)
        return 2;
    CU_basic_set_mode(CU_BRM_VERBOSE);
    bool has_passed =
        CU_basic_run_suite(CU_get_suite(argv[1])) == CUE_SUCCESS && !CU_get_number_of_failures();
    CU_cleanup_registry();
    remove_tree(directory);
    return !has_passed;
}
