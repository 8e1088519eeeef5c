/* The catalog's tables as C structs, and the statements that read and write them. docs/formats.md
 * defines the columns. Every function runs within a transaction; see catalog.h. */
#pragma once

#include "base/hash.h"
#include "catalog/catalog.h"

/* The columns of each table, in the order that the row's checksum covers them. */
// clang-format off
#define COLUMNS_settings(X) X(TEXT, key) X(TEXT, value)
#define COLUMNS_state(X) X(INTEGER, generation) X(INTEGER, highest_id) X(INTEGER, item_type) \
    X(INTEGER, dimension) X(INTEGER, keypoints) X(HASH, extractor_fingerprint) \
    X(HASH, fingerprint) X(HASH, development_hash) X(TEXT, root) X(HASH, model) \
    X(INTEGER, model_bytes) X(INTEGER, trained_items) X(INTEGER, fresh_items)
#define COLUMNS_segments(X) X(INTEGER, id) X(INTEGER, items) X(INTEGER, min_id) \
    X(INTEGER, max_id) X(HASH, feature_file) X(INTEGER, feature_bytes) X(HASH, segment_file) \
    X(INTEGER, segment_bytes) X(TEXT, backend) X(HASH, model) X(REAL, misfit) \
    X(BLOB, waypoints) X(BLOB, live)
#define COLUMNS_spans(X) X(INTEGER, segment) X(INTEGER, first_row) X(INTEGER, rows) \
    X(TEXT, group_name) X(INTEGER, task)
#define COLUMNS_id_lists(X) X(INTEGER, segment) X(BLOB, ids)
#define COLUMNS_labels(X) X(INTEGER, id) X(TEXT, name) X(HASH, source)
#define COLUMNS_tail(X) X(INTEGER, position) X(INTEGER, id) X(INTEGER, task) \
    X(TEXT, group_name) X(BLOB, vector)
#define COLUMNS_removals(X) X(INTEGER, position) X(INTEGER, id) X(INTEGER, segment) X(INTEGER, row)
#define COLUMNS_tasks(X) X(INTEGER, id) X(TEXT, input) X(INTEGER, first_id) X(INTEGER, total) \
    X(INTEGER, cursor)
#define COLUMNS_runs(X) X(INTEGER, id) X(HASH, request) X(OPTIONAL, cursor)
#define COLUMNS_pairs(X) X(INTEGER, a) X(INTEGER, b) X(REAL, score) X(INTEGER, evidence) \
    X(INTEGER, first_run) X(INTEGER, last_run)

/* Each table, and whether inserting a row fails or replaces one that has the same key. */
#define CATALOG_TABLES(X) X(settings, INSERT) X(state, INSERT) X(segments, INSERT) \
    X(spans, INSERT) X(id_lists, INSERT) X(labels, REPLACE) X(tail, INSERT) X(removals, INSERT) \
    X(tasks, REPLACE) X(runs, REPLACE) X(pairs, INSERT)
// clang-format on

/* SQL NULL is -1 in an OPTIONAL column, zeros in a HASH, and a null pointer in TEXT and BLOB. */
typedef int64_t INTEGER_column, OPTIONAL_column;
typedef double REAL_column;
typedef const char *TEXT_column;
typedef digest HASH_column;
typedef byte_span BLOB_column;

/* Declares settings_row, state_row and so on, with one field for each column. */
#define DECLARE_FIELD(type, name) type##_column name;
#define DECLARE_ROW(table, verb)                                                                   \
    typedef struct {                                                                               \
        COLUMNS_##table(DECLARE_FIELD)                                                             \
    } table##_row;
CATALOG_TABLES(DECLARE_ROW)

#define DECLARE_TABLE_ID(table, verb) TABLE_##table,
typedef enum table_id { CATALOG_TABLES(DECLARE_TABLE_ID) TABLE_COUNT } table_id;
#define ASSOCIATE_TABLE_ID(table, verb) , table##_row * : TABLE_##table
#define GET_TABLE_ID(...) _Generic((__VA_ARGS__)CATALOG_TABLES(ASSOCIATE_TABLE_ID))

/* Inserts a row, with its checksum, into the table of the row's type. */
#define catalog_insert(writer, ...) insert_table_row(writer, GET_TABLE_ID(__VA_ARGS__), __VA_ARGS__)
void insert_table_row(catalog *writer, table_id table, const void *row);

/* Reads the next row, whose checksum has been verified. Its strings and blobs are valid until the
 * next fetch. Returns false after the last row, or after a failure, which catalog_end reports. */
#define catalog_fetch(cursor, row) fetch_table_row(cursor, GET_TABLE_ID(row), row)
bool fetch_table_row(row_cursor cursor, table_id table, void *row);

row_cursor select_settings(catalog *reader);
row_cursor select_state(catalog *reader);
row_cursor select_segments(catalog *reader);                  /* by id */
row_cursor select_spans(catalog *reader, int64_t segment_id); /* by first_row */
row_cursor select_id_list(catalog *reader, int64_t segment_id);
row_cursor select_buffered_items(catalog *reader, int64_t after_sequence); /* by position */
row_cursor select_removals(catalog *reader, int64_t after_sequence);
row_cursor select_task(catalog *reader, int64_t id);
row_cursor select_task_by_input(catalog *reader, const char *input);
/* Selects the tasks of release 0.1.0, whose input has no prefix: one per total, descending. */
row_cursor select_unprefixed_tasks(catalog *reader);

uint64_t count_unfinished_tasks(catalog *reader);

/* Returns an id that no row of `table` has ever had. `table` is `segments` or `tasks`. */
int64_t allocate_row_id(catalog *writer, table_id table);

void delete_all_rows(catalog *writer, table_id table);
void replace_settings(catalog *writer, const settings *persisted);
void update_live_bitmap(catalog *writer, int64_t segment_id, byte_span bitmap);
/* Also deletes the segment's rows of `spans` and `id_lists`. */
void delete_segment(catalog *writer, int64_t segment_id);
void delete_buffered_item(catalog *writer, int64_t sequence);
/* Deletes the rows that map a file's inode and paths to the task. */
void delete_task_keys(catalog *writer, int64_t task_id);
/* Deletes the finished tasks that have no items left, and their keys. */
void delete_empty_tasks(catalog *writer);
