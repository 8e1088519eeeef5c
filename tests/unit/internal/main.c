#include "suites.h"

int main(int argc, char **argv) {
    CU_SuiteInfo suites[] = {
        {.pName = "base", .pTests = base_tests},
        {.pName = "metrics", .pTests = metric_tests},
        {.pName = "migrations", .pTests = migration_tests},
        {.pName = "tables", .pTests = table_tests},
        CU_SUITE_INFO_NULL,
    };
    return run_suite(suites, argc, argv);
}
