/* The tables of metrics and item types. */
#include "base/string_list.h"
#include "plugin/metrics.h"
#include "suites.h"

/* Settings parse a metric by its index in METRIC_NAMES, so that list must match the table. */
static void test_metric_names_match_the_choices() {
    for (vidx_metric metric = VIDX_L2; metric <= VIDX_EVIDENCE; metric++)
        CU_ASSERT_EQUAL(find_choice(METRIC_NAMES, get_metric_name(metric)), (int)metric - VIDX_L2);
}

static void test_unknown_metric_has_no_name() {
    static const int unknown_metrics[] = {-1, 0, VIDX_EVIDENCE + 1};
    for (size_t i = 0; i < COUNT_OF(unknown_metrics); i++)
        CU_ASSERT_PTR_NULL(get_metric_name((vidx_metric)unknown_metrics[i]));
}

static void test_only_l2_prefers_lower_scores() {
    for (vidx_metric metric = VIDX_L2; metric <= VIDX_EVIDENCE; metric++)
        CU_ASSERT_EQUAL(get_score_sign(metric), metric == VIDX_L2 ? -1 : 1);
}

static void test_metric_list_keeps_its_order_and_truncates() {
    const vidx_backend backend = {.metrics = {VIDX_COSINE, VIDX_L2, VIDX_IP}};
    char list[32], short_list[5];
    format_metric_list(&backend, list, sizeof list);
    CU_ASSERT_STRING_EQUAL(list, "cosine, l2, ip");
    format_metric_list(&backend, short_list, sizeof short_list);
    CU_ASSERT_STRING_EQUAL(short_list, "cosi");
}

static void test_each_item_type_has_a_default_backend_key() {
    CU_ASSERT_STRING_EQUAL(get_default_backend_key(VIDX_VECTORS), "defaults.vectors");
    CU_ASSERT_STRING_EQUAL(get_default_backend_key(VIDX_FEATURE_SETS), "defaults.photos");
}

CU_TestInfo metric_tests[] = {
    {"metric names match the choices", test_metric_names_match_the_choices},
    {"an unknown metric has no name", test_unknown_metric_has_no_name},
    {"only l2 prefers lower scores", test_only_l2_prefers_lower_scores},
    {"metric list", test_metric_list_keeps_its_order_and_truncates},
    {"default backend keys", test_each_item_type_has_a_default_backend_key},
    CU_TEST_INFO_NULL,
};
