/* Reading overlap tables and COLMAP databases. */
#include "../support.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct visitor_state {
    vidx_index *index;
    size_t pair_count;
} visitor_state;

static vidx_status look_up_names(void *user_data, int64_t a, int64_t b) {
    visitor_state *state = user_data;
    char **names;
    VIDX_TRY(vidx_names(state->index, (int64_t[]){a, b}, 2, &names));
    state->pair_count += strcmp(names[0], "a.jpg") == 0 && strcmp(names[1], "-b.jpg") == 0;
    free((void *)names);
    return VIDX_OK;
}

static size_t count_overlaps(const char *path) {
    visitor_state state = {.index = create_index("overlaps", create_config("index.backend=flat"))};
    vidx_add_options options = {
        .size = sizeof options, .names = (const char *[]){"a.jpg", "-b.jpg"}, .name_count = 2};
    ASSERT_OK(vidx_add_vectors(state.index, (float[]){1, 2}, 2, 1, &options, nullptr));
    ASSERT_OK(vidx_read_overlaps(state.index, path, 0, look_up_names, &state));
    vidx_close(state.index);
    return state.pair_count;
}

static void test_visitor_may_call_the_api() {
    write_text_file("table.csv", "a.jpg,-b.jpg,50\na.jpg,-b.jpg,5\na.jpg,-b.jpg,60\n");
    CU_ASSERT_EQUAL(count_overlaps("table.csv"), 2);
    write_text_file("table.csv", "\n");
    CU_ASSERT_EQUAL(count_overlaps("table.csv"), 0);
}

static void test_escaped_name_is_found() {
    write_text_file("table.tsv", "a.jpg\t\\-b.jpg\n");
    CU_ASSERT_EQUAL(count_overlaps("table.tsv"), 1);
}

static void test_database_locks_are_kept() {
    sqlite3 *database;
    CU_ASSERT_EQUAL(sqlite3_open("colmap.db", &database), SQLITE_OK);
    CU_ASSERT_EQUAL(sqlite3_exec(database,
                                 "CREATE TABLE images (image_id, name);"
                                 "CREATE TABLE two_view_geometries (pair_id, rows, config);"
                                 "INSERT INTO images VALUES (1, 'a.jpg'), (2, '-b.jpg');"
                                 "INSERT INTO two_view_geometries VALUES (2147483649, 50, 2);"
                                 "BEGIN IMMEDIATE",
                                 nullptr, nullptr, nullptr),
                    SQLITE_OK);
    CU_ASSERT_EQUAL(count_overlaps("colmap.db"), 1);
    /* Unlike F_GETLK, F_OFD_GETLK reports the POSIX locks of the calling process. */
    int descriptor = open("colmap.db", O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK};
    CU_ASSERT(descriptor >= 0 && fcntl(descriptor, F_OFD_GETLK, &lock) == 0);
    CU_ASSERT_NOT_EQUAL(lock.l_type, F_UNLCK);
    close(descriptor);
    sqlite3_close(database);
}

CU_TestInfo overlap_tests[] = {
    {"visitor may call the API", test_visitor_may_call_the_api},
    {"escaped name", test_escaped_name_is_found},
    {"database locks are kept", test_database_locks_are_kept},
    CU_TEST_INFO_NULL,
};
