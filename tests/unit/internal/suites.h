/* Tests of the core's internal modules. */
#pragma once

#include "../runner.h"

extern CU_TestInfo base_tests[], metric_tests[], migration_tests[], table_tests[];
