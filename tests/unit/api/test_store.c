/* The write buffer, the journal, merge plans and id allocation. */
#include "../support.h"

#include <glob.h>
#include <stdlib.h>

constexpr int DIMENSION = 3;

static size_t count_stored_files() {
    glob_t files = {};
    glob("store/assets/*/*", 0, nullptr, &files);
    size_t count = files.gl_pathc;
    globfree(&files);
    return count;
}

static void add_random_vectors(vidx_index *index, size_t count) {
    static generator random;
    float *vectors = generate_vectors(&random, count, DIMENSION);
    ASSERT_OK(vidx_add_vectors(index, vectors, count, DIMENSION, nullptr, nullptr));
    free(vectors);
}

static void test_small_adds_stay_in_the_write_buffer() {
    vidx_index *index = create_index(
        "store", create_config("index.backend=buffer-merge buffer-merge.merge_threshold=5"));
    add_random_vectors(index, 5);
    CU_ASSERT_EQUAL(get_info_number(index, "tail"), 5);
    CU_ASSERT_EQUAL(count_stored_files(), 0);
    add_random_vectors(index, 1);
    CU_ASSERT_EQUAL(get_info_number(index, "tail"), 0);
    CU_ASSERT_EQUAL(get_info_number(index, "segments"), 1);
    vidx_close(index);
}

static void test_plan_retrains_unless_maintenance_is_manual() {
    for (int is_manual = 0; is_manual < 2; is_manual++) {
        vidx_index *index =
            create_index("store", create_config("index.backend=test-trained index.maintenance=%s",
                                                is_manual ? "manual" : "auto"));
        add_random_vectors(index, 10);
        CU_ASSERT_EQUAL(get_info_number(index, "trained_items"), 10);
        add_random_vectors(index, 40);
        CU_ASSERT_EQUAL(get_info_number(index, "trained_items"), is_manual ? 10 : 50);
        ASSERT_OK(vidx_verify(index));
        vidx_close(index);
    }
}

static void test_single_adds_leave_few_segments() {
    vidx_index *index = create_index("store", create_config("index.backend=flat"));
    for (int i = 0; i < 150; i++) {
        add_random_vectors(index, 1);
        CU_ASSERT(get_info_number(index, "segments") <= 2);
    }
    vidx_close(index);
}

static void test_removal_does_not_merge_full_segments() {
    vidx_index *index = create_index("store", create_config("index.backend=test-older"));
    uint64_t removed_count;
    add_random_vectors(index, 48);
    ASSERT_OK(vidx_remove(index,
                          &(vidx_selection){.ids = (int64_t[]){0, 8, 16, 24, 32, 40}, .count = 6},
                          &removed_count));
    CU_ASSERT_EQUAL(get_info_number(index, "deleted"), 6);
    vidx_close(index);
}

/* More removals than the journal holds, from both a segment and the write buffer. */
static void test_many_small_removals_are_all_applied() {
    constexpr int ROW_COUNT = 3000;
    constexpr int BATCH_SIZE = 50;
    vidx_index *index =
        create_index("store", create_config("index.backend=buffer-merge buffer-merge.main=flat"));
    vidx_index *reader = open_index("store", nullptr);
    add_random_vectors(index, ROW_COUNT);
    for (int64_t round = 0; round < 28; round++) {
        int64_t ids[2 * BATCH_SIZE];
        uint64_t removed_count, count;
        add_random_vectors(index, BATCH_SIZE + 1);
        for (int64_t i = 0; i < BATCH_SIZE; i++) {
            ids[i] = round * BATCH_SIZE + i;
            ids[BATCH_SIZE + i] = ROW_COUNT + round * (BATCH_SIZE + 1) + i;
        }
        for (int is_repeat = 0; is_repeat < 2; is_repeat++) {
            ASSERT_OK(vidx_remove(index, &(vidx_selection){.ids = ids, .count = COUNT_OF(ids)},
                                  &removed_count));
            CU_ASSERT_EQUAL(removed_count, is_repeat ? 0 : COUNT_OF(ids));
        }
        ASSERT_OK(vidx_count(reader, &count));
        CU_ASSERT_EQUAL(count, (uint64_t)(ROW_COUNT - (round + 1) * (BATCH_SIZE - 1)));
    }
    vidx_close(index);
    vidx_close(reader);
}

static void test_auto_increment_ids_are_never_reused() {
    vidx_index *index = create_index("store", create_config("index.backend=buffer-merge"));
    uint64_t removed_count;
    add_random_vectors(index, 1);
    add_random_vectors(index, 2);
    ASSERT_OK(vidx_remove(index, &(vidx_selection){.ids = (int64_t[]){0, 1, 2}, .count = 3},
                          &removed_count));
    vidx_close(index);
    index = open_index("store", nullptr);
    ASSERT_OK(vidx_compact(index));
    ASSERT_OK(vidx_rebuild(index, nullptr));
    vidx_add_report report;
    vidx_add_options options = {.size = sizeof options, .report_ids = true};
    const float vector[DIMENSION] = {};
    ASSERT_OK(vidx_add_vectors(index, vector, 1, DIMENSION, &options, &report));
    CU_ASSERT_EQUAL(report.ids[0], 3);
    vidx_report_free(&report);
    options =
        (vidx_add_options){.size = sizeof options, .ids = &(int64_t){INT64_MAX}, .id_count = 1};
    ASSERT_OK(vidx_add_vectors(index, vector, 1, DIMENSION, &options, nullptr));
    ASSERT_STATUS(VIDX_LIMIT, vidx_add_vectors(index, vector, 1, DIMENSION, nullptr, nullptr));
    vidx_close(index);
}

CU_TestInfo store_tests[] = {
    {"single adds leave few segments", test_single_adds_leave_few_segments},
    {"a removal does not merge full segments", test_removal_does_not_merge_full_segments},
    {"many small removals are all applied", test_many_small_removals_are_all_applied},
    {"small adds stay in the write buffer", test_small_adds_stay_in_the_write_buffer},
    {"the plan retrains unless maintenance is manual",
     test_plan_retrains_unless_maintenance_is_manual},
    {"auto-increment ids are never reused", test_auto_increment_ids_are_never_reused},
    CU_TEST_INFO_NULL,
};
