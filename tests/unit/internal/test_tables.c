/* Typed rows, row ids, and the status of a failed statement. */
#include "base/paths.h"
#include "base/string_list.h"
#include "catalog/statements.h"
#include "catalog/tables.h"
#include "suites.h"

#include <sys/stat.h>

#define INDEX_PATH "index"

static catalog *open_test_catalog(memory_arena *arena) {
    char *directory;
    catalog *self;
    ASSERT_OK(resolve_path(arena, INDEX_PATH, &directory));
    ASSERT_OK(catalog_open(arena, &(catalog_options){.directory = directory}, &self));
    return self;
}

static catalog *create_test_catalog(memory_arena *arena) {
    char *directory;
    remove_tree(INDEX_PATH);
    CU_ASSERT_FATAL(mkdir(INDEX_PATH, 0777) == 0);
    ASSERT_OK(resolve_path(arena, INDEX_PATH, &directory));
    ASSERT_OK(catalog_create(directory, nullptr, &(settings){}));
    return open_test_catalog(arena);
}

/* Every nullable column is NULL. */
static segments_row make_segment_row(int64_t id) {
    return (segments_row){.id = id,
                          .items = 3,
                          .min_id = 0,
                          .max_id = INT64_MAX,
                          .feature_file = {{1}},
                          .feature_bytes = 4096,
                          .segment_file = {{2}},
                          .segment_bytes = 128,
                          .backend = "flat/1"};
}

static bool are_blobs_equal(byte_span a, byte_span b) {
    return a.length == b.length &&
           (a.bytes && b.bytes ? memcmp(a.bytes, b.bytes, a.length) == 0 : a.bytes == b.bytes);
}

static void assert_next_segment(row_cursor cursor, const segments_row *expected) {
    segments_row actual = {};
    CU_ASSERT(catalog_fetch(cursor, &actual));
#define EQUAL_INTEGER(a, b) ((a) == (b))
#define EQUAL_REAL(a, b) ((a) == (b))
#define EQUAL_TEXT(a, b) is_same_string(a, b)
#define EQUAL_HASH(a, b) digest_equal(&(a), &(b))
#define EQUAL_BLOB(a, b) are_blobs_equal(a, b)
#define ASSERT_COLUMN(type, name) CU_ASSERT(EQUAL_##type(actual.name, expected->name));
    COLUMNS_segments(ASSERT_COLUMN)
}

static void test_rows_round_trip_with_nulls() {
    SCOPED_ARENA(arena);
    catalog *self = create_test_catalog(&arena);
    segments_row null_row = make_segment_row(1), full_row = make_segment_row(2);
    full_row.model = (digest){{[VIDX_SHA256_BYTES - 1] = 0xff}};
    full_row.misfit = 0.1;
    full_row.waypoints = (byte_span){(const uint8_t *)"a\0b", 3};
    full_row.live = (byte_span){(const uint8_t *)"\0", 1};
    catalog_begin(self, true);
    catalog_insert(self, &full_row);
    catalog_insert(self, &null_row);
    catalog_insert(self, &(spans_row){.segment = 1, .rows = 3});
    catalog_insert(self, &(runs_row){.id = 1, .request = {{1}}, .cursor = -1});
    catalog_insert(self, &(runs_row){.id = 2, .request = {{2}}, .cursor = 0});
    ASSERT_OK(catalog_end(self, VIDX_OK));

    catalog_begin(self, false);
    row_cursor cursor = select_segments(self);
    assert_next_segment(cursor, &null_row);
    assert_next_segment(cursor, &full_row);
    CU_ASSERT_FALSE(catalog_fetch(cursor, &(segments_row){}));
    spans_row span = {.group_name = "not overwritten"};
    CU_ASSERT(catalog_fetch(select_spans(self, 1), &span) && span.rows == 3 && !span.group_name);
    runs_row run;
    cursor = catalog_query(self, SELECT_ROWS(runs, "1") " ORDER BY id", "");
    CU_ASSERT(catalog_fetch(cursor, &run) && run.cursor == -1);
    CU_ASSERT(catalog_fetch(cursor, &run) && run.cursor == 0);
    int64_t null_count =
        fetch_integer(catalog_query(self,
                                    "SELECT count(*) FROM segments, spans, runs WHERE "
                                    "coalesce(model, waypoints, live, group_name, cursor) IS NULL",
                                    ""));
    CU_ASSERT_EQUAL(null_count, 1);
    ASSERT_OK(catalog_end(self, VIDX_OK));
}

static void test_changed_value_fails_its_checksum() {
    SCOPED_ARENA(arena);
    catalog *self = create_test_catalog(&arena);
    segments_row row = make_segment_row(1);
    catalog_begin(self, true);
    catalog_insert(self, &row);
    CATALOG_RUN(self, "UPDATE segments SET items = 4", "");
    CU_ASSERT_FALSE(catalog_fetch(select_segments(self), &row));
    ASSERT_STATUS(VIDX_CORRUPT, catalog_end(self, VIDX_OK));
}

/* Each round empties both tables, and closes the connection. */
static void test_row_ids_are_never_reused() {
    SCOPED_ARENA(creation_arena);
    create_test_catalog(&creation_arena);
    arena_free(&creation_arena);
    for (int64_t round = 0; round < 3; round++) {
        SCOPED_ARENA(arena);
        catalog *self = open_test_catalog(&arena);
        catalog_begin(self, true);
        for (int64_t i = 1; i <= 2; i++) {
            segments_row segment = make_segment_row(allocate_row_id(self, TABLE_segments));
            CU_ASSERT_EQUAL(segment.id, 2 * round + i);
            catalog_insert(self, &segment);
        }
        tasks_row task = {.id = allocate_row_id(self, TABLE_tasks), .input = "input"};
        CU_ASSERT_EQUAL(task.id, round + 1);
        catalog_insert(self, &task);
        delete_all_rows(self, TABLE_segments);
        delete_all_rows(self, TABLE_tasks);
        ASSERT_OK(catalog_end(self, VIDX_OK));
    }
}

static void test_failed_statement_is_an_io_error_and_rolls_back() {
    /* The first fails to compile, and the second overflows at run time. */
    static const char *const statements[] = {"SELECT absent FROM segments",
                                             "SELECT abs(-9223372036854775807 - 1)"};
    SCOPED_ARENA(arena);
    catalog *self = create_test_catalog(&arena);
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        segments_row row = make_segment_row(1);
        catalog_begin(self, true);
        catalog_insert(self, &row);
        CATALOG_RUN(self, statements[i], "");
        ASSERT_STATUS(VIDX_IO_ERROR, catalog_end(self, VIDX_OK));
        catalog_begin(self, false);
        CU_ASSERT_FALSE(catalog_fetch(select_segments(self), &row));
        ASSERT_OK(catalog_end(self, VIDX_OK));
    }
}

static void test_failed_statement_on_an_altered_schema_is_corruption() {
    SCOPED_ARENA(arena);
    catalog *self = create_test_catalog(&arena);
    catalog_begin(self, true);
    CATALOG_RUN(self, "DROP TABLE spans", "");
    CU_ASSERT_FALSE(catalog_fetch(select_spans(self, 1), &(spans_row){}));
    ASSERT_STATUS(VIDX_CORRUPT, catalog_end(self, VIDX_OK));
}

CU_TestInfo table_tests[] = {
    {"rows round-trip with NULLs", test_rows_round_trip_with_nulls},
    {"a changed value fails its checksum", test_changed_value_fails_its_checksum},
    {"row ids are never reused", test_row_ids_are_never_reused},
    {"a failed statement is an I/O error", test_failed_statement_is_an_io_error_and_rolls_back},
    {"a failed statement on an altered schema is corruption",
     test_failed_statement_on_an_altered_schema_is_corruption},
    CU_TEST_INFO_NULL,
};
