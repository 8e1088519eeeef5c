/* The table `tasks`, which records each vector file that was added, so that a later add can find
 * the file's items by the task_id of their row ranges. docs/formats.md describes the rows. */
#pragma once

#include "formats/vectors.h"
#include "write/transaction.h"

/* The ids and names of an input's rows. */
typedef struct row_keys {
    uint64_t count;
    int64_t first_id;
    const int64_t *ids;       /* or null for consecutive ids from first_id */
    const char *const *names; /* or null */
} row_keys;

static inline int64_t get_row_id(const row_keys *items, uint64_t row) {
    return items->ids ? items->ids[row] : items->first_id + (int64_t)row;
}

/* A value of the column `input`. */
typedef struct task_key {
    char text[sizeof "task:" + 2 * sizeof(digest)];
} task_key;

/* The ways to recognize a file whose content or path has changed, in order of precedence. */
enum { INODE_KEY, RELATIVE_PATH_KEY, ABSOLUTE_PATH_KEY, FILE_KEY_COUNT };

typedef struct file_task {
    const vector_input *input;
    row_keys rows; /* the count, and any ids and names, of all of the file's rows */
    const char *group;
    digest *block_hashes;
    digest content_hash; /* of the values, ids, names and group */
    task_key key, file_keys[FILE_KEY_COUNT];
    /* An earlier input of the same add that is the same file, or null. */
    const struct file_task *duplicate_of;

    /* The catalog's row. `id` is 0 if there is none. */
    int64_t id;
    int64_t first_id; /* NO_ID unless the task's items were the file's first `cursor` rows */
    uint64_t total, cursor;
    bool has_same_content, has_current_keys;
} file_task;

/* Validates and hashes the file. `input`, `rows` and `group` must be set. */
vidx_status identify_file(const write_transaction *transaction, file_task *file);

/* Within a transaction: looks up each file's task. No two files get the same task. */
vidx_status find_file_tasks(catalog *writer, file_task *files, size_t file_count);

/* Within a write transaction: stores the file's row, with `cursor` of its rows in the index, and
 * sets file->id. */
void record_file_task(catalog *writer, file_task *file, int64_t first_id, uint64_t cursor);
