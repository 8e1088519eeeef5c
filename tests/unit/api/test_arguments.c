/* Arguments that the C API rejects instead of ignoring a part of them. */
#include "../support.h"

#include <math.h>

static constexpr uint32_t DIMENSION = 2;
static constexpr size_t ITEM_COUNT = 3;
static const float vectors[ITEM_COUNT * DIMENSION] = {1, 0, 0, 1, 1, 1};
static const char *const names[ITEM_COUNT] = {"a", "b", "c"};
static const int64_t first_id[] = {0};

static vidx_index *create_test_index() {
    vidx_index *index =
        create_index("arguments", create_config("index.backend=flat index.metric=cosine"));
    vidx_add_options options = {
        .size = sizeof options, .names = names, .name_count = ITEM_COUNT, .group = "g"};
    ASSERT_OK(vidx_add_vectors(index, vectors, ITEM_COUNT, DIMENSION, &options, nullptr));
    return index;
}

static vidx_status count_hits(void *hit_count, const vidx_answer *result) {
    *(size_t *)hit_count += result->count;
    return VIDX_OK;
}

static vidx_queries make_vector_query() {
    return (vidx_queries){
        .size = sizeof(vidx_queries), .dimension = DIMENSION, .vectors = vectors, .count = 1};
}

static void test_ambiguous_selection_is_rejected() {
    vidx_index *index = create_test_index();
    const vidx_selection selections[] = {
        {.ids = first_id, .count = 1, .group = "g"},
        {.ids = first_id, .count = 0, .group = "g"},
        {.names = names, .count = 1, .group = "g"},
        {.ids = first_id, .names = names, .count = 1},
        {.count = 1},
    };
    for (size_t i = 0; i < COUNT_OF(selections); i++) {
        vidx_queries queries = {.size = sizeof queries, .items = &selections[i]};
        ASSERT_STATUS(VIDX_BAD_CONFIG, vidx_remove(index, &selections[i], &(uint64_t){}));
        ASSERT_STATUS(VIDX_BAD_CONFIG,
                      vidx_search(index, &queries, nullptr, count_hits, &(size_t){}, nullptr));
    }
    CU_ASSERT_EQUAL(get_info_number(index, "items"), ITEM_COUNT);
    vidx_close(index);
}

static void test_ambiguous_search_is_rejected() {
    vidx_index *index = create_test_index();
    vidx_queries queries = make_vector_query();
    vidx_search_options options = {.size = sizeof options, .group = "g"};
    for (int i = 0; i <= VIDX_OTHER_GROUPS; i++)
        options.scope++;
    ASSERT_STATUS(VIDX_BAD_CONFIG,
                  vidx_search(index, &queries, &options, count_hits, &(size_t){}, nullptr));
    queries.all_items = true;
    ASSERT_STATUS(VIDX_BAD_CONFIG,
                  vidx_search(index, &queries, nullptr, count_hits, &(size_t){}, nullptr));
    vidx_close(index);
}

static void test_list_and_its_path_are_rejected() {
    vidx_index *index = create_test_index();
    write_text_file("list.txt", "77\n");
    const vidx_add_options options[] = {
        {.size = sizeof *options, .ids = (int64_t[]){9}, .id_count = 1, .ids_path = "list.txt"},
        {.size = sizeof *options, .names = names, .name_count = 1, .names_path = "list.txt"},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++)
        ASSERT_STATUS(VIDX_BAD_CONFIG,
                      vidx_add_vectors(index, vectors, 1, DIMENSION, &options[i], nullptr));
    vidx_close(index);
}

/* Passes each sized struct with `size`, or else as a later header defines it: with one more field,
 * whose value is `later_field`. */
static void assert_sized_struct_status(vidx_status expected, const uint32_t *size,
                                       uint64_t later_field) {
    vidx_index *index = create_test_index();
    vidx_queries valid_queries = make_vector_query();
    struct {
        vidx_queries fields;
        uint64_t later_field;
    } queries = {valid_queries, later_field};
    struct {
        vidx_search_options fields;
        uint64_t later_field;
    } search = {{}, later_field};
    struct {
        vidx_add_options fields;
        uint64_t later_field;
    } add = {{}, later_field};
    struct {
        vidx_batch fields;
        uint64_t later_field;
    } batch = {{.count = 1, .vector_file = "absent.npy"}, later_field};
    queries.fields.size = size ? *size : sizeof queries;
    search.fields.size = size ? *size : sizeof search;
    add.fields.size = size ? *size : sizeof add;
    batch.fields.size = size ? *size : sizeof batch;
    ASSERT_STATUS(expected,
                  vidx_search(index, &queries.fields, nullptr, count_hits, &(size_t){}, nullptr));
    ASSERT_STATUS(expected, vidx_search(index, &valid_queries, &search.fields, count_hits,
                                        &(size_t){}, nullptr));
    ASSERT_STATUS(expected, vidx_find_pairs(index, &search.fields, &(uint64_t){}));
    ASSERT_STATUS(expected, vidx_add_vectors(index, vectors, 1, DIMENSION, &add.fields, nullptr));
    ASSERT_STATUS(expected, vidx_add_files(index, nullptr, 0, &add.fields, nullptr));
    ASSERT_STATUS(expected == VIDX_OK ? VIDX_NOT_FOUND : expected,
                  vidx_build_batch(index, &batch.fields, "output"));
    vidx_close(index);
}

static void test_invalid_struct_size_is_rejected() {
    static const uint32_t sizes[] = {0, 1, sizeof(void *), UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_sized_struct_status(VIDX_BAD_CONFIG, &sizes[i], 0);
}

static void test_longer_struct_needs_zero_fields() {
    assert_sized_struct_status(VIDX_OK, nullptr, 0);
    assert_sized_struct_status(VIDX_BAD_CONFIG, nullptr, UINT64_C(1) << 63);
}

static void test_shorter_struct_is_accepted() {
    vidx_index *index = create_test_index();
    vidx_queries queries = make_vector_query();
    vidx_search_options options = {
        .size = offsetof(vidx_search_options, group), .k = 2, .group = "past the size"};
    size_t hit_count = 0;
    ASSERT_OK(vidx_search(index, &queries, &options, count_hits, &hit_count, nullptr));
    CU_ASSERT_EQUAL(hit_count, 2);
    vidx_close(index);
}

static void test_query_without_a_score_is_rejected() {
    vidx_index *index = create_test_index();
    const float queries[][DIMENSION] = {{0, 0}, {1, NAN}, {INFINITY, 1}};
    double score;
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        ASSERT_STATUS(VIDX_BAD_INPUT,
                      vidx_score_items(index, queries[i], DIMENSION, first_id, 1, &score));
    ASSERT_OK(vidx_score_items(index, vectors, DIMENSION, first_id, 1, &score));
    CU_ASSERT_EQUAL(score, 1);
    vidx_close(index);
}

CU_TestInfo argument_tests[] = {
    {"query without a score", test_query_without_a_score_is_rejected},
    {"invalid struct size", test_invalid_struct_size_is_rejected},
    {"longer struct", test_longer_struct_needs_zero_fields},
    {"shorter struct", test_shorter_struct_is_accepted},
    {"ambiguous selection", test_ambiguous_selection_is_rejected},
    {"ambiguous search", test_ambiguous_search_is_rejected},
    {"list and its path", test_list_and_its_path_are_rejected},
    CU_TEST_INFO_NULL,
};
