/* A host program that sets a Turkish locale, which has a decimal comma and in which the lower case
 * of "I" is not "i". The build compiles that locale into LOCPATH. */
#include "../support.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static vidx_index *create_index_in_locale(const char *settings) {
    CU_ASSERT_PTR_NOT_NULL_FATAL(setlocale(LC_ALL, "tr_TR.ISO-8859-9"));
    return create_index("locale", create_config("%s", settings));
}

static void test_settings_ignore_case() {
    vidx_index *index = create_index_in_locale(
        "index.metric=l2 INDEX.METRIC=COSINE INDEX.BACKEND=IVFPQ IVFPQ.TARGET_RECALL=0.5");
    ASSERT_OK(vidx_add_vectors(index, (float[]){1, 2}, 1, 2, nullptr, nullptr));
    vidx_close(index);
    vidx_close(open_index("locale", create_config("index.backend=IVFPQ index.metric=cosine")));
}

static void test_suffixes_ignore_case() {
    vidx_index *index = create_index_in_locale("index.backend=flat");
    FILE *file = fopen("rows.U8BIN", "we");
    if (!file)
        abort();
    CU_ASSERT_EQUAL(fwrite((uint32_t[3]){1, 4, 7}, sizeof(uint32_t), 3, file), 3);
    fclose(file);
    ASSERT_OK(vidx_add_files(index, (const char *[]){"rows.U8BIN"}, 1, nullptr, nullptr));
    CU_ASSERT_EQUAL(get_info_number(index, "items"), 1);
    vidx_close(index);
}

static vidx_status check_misfit(void *is_valid, const char *name, const char *text, uint64_t) {
    if (strcmp(name, "model_misfit") == 0)
        *(bool *)is_valid = strchr(text, '.') && strcmp(localeconv()->decimal_point, ",") == 0;
    return VIDX_OK;
}

static void test_numbers_have_a_decimal_point() {
    vidx_index *index = create_index_in_locale("index.backend=ivfpq");
    constexpr size_t ROW_COUNT = 3000;
    constexpr uint32_t DIMENSION = 8;
    float *vectors = generate_vectors(&(generator){1}, ROW_COUNT, DIMENSION);
    ASSERT_OK(vidx_add_vectors(index, vectors, ROW_COUNT, DIMENSION, nullptr, nullptr));
    free(vectors);
    bool is_valid = false;
    ASSERT_OK(vidx_info(index, check_misfit, &is_valid));
    CU_ASSERT(is_valid);
    vidx_close(index);
    char range[64];
    vidx_parameter_range(&(vidx_parameter){.type = VIDX_REAL, .minimum = 0.5, .maximum = 1}, range,
                         sizeof range);
    CU_ASSERT_STRING_EQUAL(range, "a number from 0.5 to 1");
}

static void test_plugin_messages_have_a_decimal_point() {
    vidx_index *index = create_index_in_locale("index.backend=hn-exact/1 hn-exact.major_dims=1");
    ASSERT_STATUS(VIDX_BAD_INPUT,
                  vidx_add_vectors(index, (float[]){0.5f, 0.5f}, 1, 2, nullptr, nullptr));
    CU_ASSERT_PTR_NOT_NULL(strstr(vidx_last_error(), "0.25"));
    vidx_close(index);
}

static vidx_status count_pairs(void *pair_count, int64_t, int64_t) {
    ++*(size_t *)pair_count;
    return VIDX_OK;
}

static void test_overlap_tables_are_parsed_alike() {
    vidx_index *index = create_index_in_locale("index.backend=flat");
    write_text_file("table.tsv", "INLIERS\tA\tB\n1.5e2\ta.jpg\tb.jpg\n2\ta.jpg\tc.jpg\n");
    size_t pair_count = 0;
    ASSERT_OK(vidx_read_overlaps(index, "table.tsv", 0, count_pairs, &pair_count));
    CU_ASSERT_EQUAL(pair_count, 1);
    vidx_close(index);
}

CU_TestInfo locale_tests[] = {
    {"settings", test_settings_ignore_case},
    {"suffixes", test_suffixes_ignore_case},
    {"numbers", test_numbers_have_a_decimal_point},
    {"plugin messages", test_plugin_messages_have_a_decimal_point},
    {"overlap tables", test_overlap_tables_are_parsed_alike},
    CU_TEST_INFO_NULL,
};
