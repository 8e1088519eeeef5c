#include "support.h"

int main(int argc, char **argv) {
    CU_SuiteInfo suites[] = {
        {.pName = "arguments", .pTests = argument_tests},
        {.pName = "concurrency", .pTests = concurrency_tests},
        {.pName = "exact", .pTests = exact_tests},
        {.pName = "loading", .pTests = loading_tests},
        {.pName = "locale", .pTests = locale_tests},
        {.pName = "model", .pTests = model_tests},
        {.pName = "operator", .pTests = operator_tests},
        {.pName = "orb-lsh", .pTests = orb_lsh_tests},
        {.pName = "overlaps", .pTests = overlap_tests},
        {.pName = "snapshots", .pTests = snapshot_tests},
        {.pName = "store", .pTests = store_tests},
        CU_SUITE_INFO_NULL,
    };
    return run_suite(suites, argc, argv);
}
