#include "ingest/file_tasks.h"

#include "base/paths.h"
#include "catalog/tables.h"

#include <fcntl.h>
#include <sys/stat.h>

static vidx_status hash_content(const file_task *file, uint64_t row_count, digest *hash) {
    const row_keys *rows = &file->rows;
    TRY(hash_leading_rows(file->input, file->block_hashes, row_count, hash));
    hasher state = hash_start();
    hash_add(&state, hash, sizeof *hash);
    hash_add_string(&state, file->group ? file->group : "");
    hash_add_string(&state, rows->ids ? "ids" : "");
    if (rows->ids)
        hash_add(&state, rows->ids, row_count * sizeof *rows->ids);
    for (uint64_t row = 0; rows->names && row < row_count; row++)
        hash_add_string(&state, rows->names[row]);
    *hash = hash_finish(&state);
    return VIDX_OK;
}

static task_key finish_key(const char prefix[static sizeof "task"], hasher *state) {
    task_key key;
    digest hash = hash_finish(state);
    snprintf(key.text, sizeof key.text, "%.4s:%s", prefix, format_digest(&hash).text);
    return key;
}

/* The key includes the group and the presence of ids and names, since those change the items. */
static task_key make_file_key(const file_task *file, uint8_t key_type, const void *bytes,
                              size_t length) {
    hasher state = hash_start();
    const uint8_t header[] = {key_type, file->rows.ids != nullptr, file->rows.names != nullptr};
    hash_add(&state, header, sizeof header);
    hash_add_string(&state, file->group ? file->group : "");
    hash_add(&state, bytes, length);
    if (*file->input->file.selected_name)
        hash_add_string(&state, file->input->file.selected_name);
    return finish_key("file", &state);
}

/* Inode numbers are reused, so the key includes the creation time. Device numbers change between
 * boots, so it leaves them out. */
static vidx_status make_inode_key(file_task *file) {
    const char *path = file->input->file.path;
    struct statx status;
    if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME | STATX_MTIME, &status) != 0)
        return fail_io("%s", path);
    struct statx_timestamp time =
        status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_mtime;
    const uint64_t fields[] = {status.stx_ino, (uint64_t)time.tv_sec, time.tv_nsec};
    file->file_keys[INODE_KEY] = make_file_key(file, INODE_KEY, fields, sizeof fields);
    return VIDX_OK;
}

vidx_status identify_file(const write_transaction *transaction, file_task *file) {
    SCOPED_ARENA(scope);
    NEW(transaction->arena, file->block_hashes, count_vector_blocks(file->input));
    TRY(vector_input_validate(transaction->call, &transaction->instance, file->input,
                              file->block_hashes));
    TRY(hash_content(file, file->rows.count, &file->content_hash));
    char *absolute;
    const char *relative;
    TRY(resolve_path(&scope, file->input->file.path, &absolute));
    TRY(make_relative_path(&scope, transaction->index->path, absolute, &relative));
    file->file_keys[RELATIVE_PATH_KEY] =
        make_file_key(file, RELATIVE_PATH_KEY, relative, strlen(relative));
    file->file_keys[ABSOLUTE_PATH_KEY] =
        make_file_key(file, ABSOLUTE_PATH_KEY, absolute, strlen(absolute));
    hasher state = hash_start();
    hash_add(&state, &file->content_hash, sizeof file->content_hash);
    /* Ids or names identify the items. Otherwise only the path distinguishes equal files. */
    if (!file->rows.ids && !file->rows.names)
        hash_add_string(&state, relative);
    if (*file->input->file.selected_name)
        hash_add_string(&state, file->input->file.selected_name);
    file->key = finish_key("task", &state);
    return make_inode_key(file);
}

typedef struct task_lookup {
    catalog *catalog;
    const file_task *first_file; /* of the add */
    uint64_t *legacy_totals;     /* distinct and descending */
    size_t legacy_total_count;
} task_lookup;

/* Assigns `file` the task that `cursor` selects, unless an earlier file of the add has it. */
static bool assign_task(const task_lookup *lookup, file_task *file, row_cursor cursor) {
    tasks_row row;
    if (!catalog_fetch(cursor, &row))
        return false;
    for (const file_task *other = lookup->first_file; other < file; other++)
        if (other->id == row.id)
            return false;
    file->id = row.id;
    file->first_id = row.first_id;
    file->total = (uint64_t)row.total;
    file->cursor = (uint64_t)row.cursor;
    return true;
}

/* Version 0.1.0 recorded only the content hash, so its task goes to the first file that has or
 * starts with that content. */
static vidx_status assign_legacy_task(const task_lookup *lookup, file_task *file) {
    for (size_t i = 0; i < lookup->legacy_total_count && !file->id; i++) {
        uint64_t total = lookup->legacy_totals[i];
        if (total > file->rows.count)
            continue;
        digest hash;
        TRY(hash_content(file, total, &hash));
        file->has_same_content =
            assign_task(lookup, file,
                        select_task_by_input(lookup->catalog, format_digest(&hash).text)) &&
            total == file->rows.count;
    }
    return VIDX_OK;
}

static vidx_status find_file_task(const task_lookup *lookup, file_task *file) {
    for (const file_task *other = lookup->first_file; other < file; other++) {
        if (digest_equal(&other->content_hash, &file->content_hash) &&
            strcmp(other->file_keys[INODE_KEY].text, file->file_keys[INODE_KEY].text) == 0) {
            file->duplicate_of = other;
            return VIDX_OK;
        }
    }
    file->has_current_keys = file->has_same_content =
        assign_task(lookup, file, select_task_by_input(lookup->catalog, file->key.text));
    FOR_EACH (file_key, file->file_keys, FILE_KEY_COUNT) {
        tasks_row key;
        int64_t id = catalog_fetch(select_task_by_input(lookup->catalog, file_key->text), &key)
                         ? key.first_id
                         : 0;
        file->has_current_keys &= id == file->id;
        if (id && !file->id)
            assign_task(lookup, file, select_task(lookup->catalog, id));
    }
    return assign_legacy_task(lookup, file);
}

vidx_status find_file_tasks(catalog *writer, file_task *files, size_t file_count) {
    SCOPED_ARENA(scope);
    task_lookup lookup = {.catalog = writer, .first_file = files};
    row_cursor cursor = select_unprefixed_tasks(writer);
    for (tasks_row row; catalog_fetch(cursor, &row);)
        APPEND(&scope, lookup.legacy_totals, lookup.legacy_total_count, (uint64_t)row.total);
    FOR_EACH (file, files, file_count)
        TRY(find_file_task(&lookup, file));
    return VIDX_OK;
}

void record_file_task(catalog *writer, file_task *file, int64_t first_id, uint64_t cursor) {
    bool is_new = !file->id;
    if (is_new)
        file->id = allocate_row_id(writer, TABLE_tasks);
    catalog_insert(writer, &(tasks_row){file->id, file->key.text, first_id,
                                        (int64_t)file->rows.count, (int64_t)cursor});
    if (file->has_current_keys && !is_new)
        return;
    if (!is_new) /* another file may later have the old path */
        delete_task_keys(writer, file->id);
    int64_t key_id = allocate_row_id(writer, TABLE_tasks);
    FOR_EACH (file_key, file->file_keys, FILE_KEY_COUNT)
        catalog_insert(writer, &(tasks_row){key_id++, file_key->text, .first_id = file->id});
    file->has_current_keys = true;
}
