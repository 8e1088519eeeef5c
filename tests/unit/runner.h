/* Runs CUnit suites, each in its own temporary directory. */
#pragma once

#include <CUnit/CUnit.h>
#include <vidx.h>

/* The static analyzer cannot see that CUnit does not return from a failed fatal assertion. */
#ifdef __clang_analyzer__
#undef CU_ASSERT_FATAL
#define CU_ASSERT_FATAL(condition) ((condition) ? (void)0 : __builtin_abort())
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* ThreadSanitizer does not support a forked child that resets locks or starts threads. Tests that
 * fork come last in their list; without CAN_FORK the first has a null name, which ends the list. */
constexpr bool CAN_FORK = !__has_feature(thread_sanitizer);

#define ASSERT_STATUS(expected, call) assert_status(expected, call, __FILE__, __LINE__)
#define ASSERT_OK(call) ASSERT_STATUS(VIDX_OK, call)

/* Runs the suite named by argv[1], and returns the exit status. */
int run_suite(CU_SuiteInfo *suites, int argc, char **argv);

/* Unless `actual` is `expected`, prints vidx_last_error() and fails the test fatally. */
void assert_status(vidx_status expected, vidx_status actual, const char *file, int line);

void remove_tree(const char *path);
