#include "scenarios.h"

int main(int argc, char **argv) {
    CU_SuiteInfo suites[] = {
        {.pName = "catalog", .pTests = catalog_tests},
        {.pName = "crashes", .pTests = crash_tests},
        {.pName = "failures", .pTests = failure_tests},
        CU_SUITE_INFO_NULL,
    };
    return run_suite(suites, argc, argv);
}
