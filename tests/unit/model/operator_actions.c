/* Operator actions on an index's files. Afterwards the index must hold every acknowledged item, or
 * report corruption and then hold them after a repair. */
#include "model.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CATALOG_PATH MODEL_PATH "/catalog.db"
#define WAL_PATH CATALOG_PATH "-wal"

static void read_items(vidx_index *index, item items[static MAX_IDS]) {
    static const float origin[DIMENSION];
    int64_t *ids;
    size_t count;
    char **names;
    memset(items, 0, MAX_IDS * sizeof *items);
    ASSERT_OK(vidx_list_ids(index, &ids, &count));
    ASSERT_OK(vidx_names(index, ids, count, &names));
    for (size_t i = 0; i < count; i++) {
        items[ids[i]] = (item){.is_live = true, .has_name = names[i]};
        CU_ASSERT(!names[i] || strtoll(names[i], nullptr, 10) == ids[i]);
        ASSERT_OK(vidx_get(index, &ids[i], 1, copy_vector, items[ids[i]].vector));
    }
    for (size_t group = 1; group < GROUP_COUNT; group++) {
        search_results results =
            run_search(index, (vidx_queries){.vectors = origin, .count = 1, .dimension = DIMENSION},
                       (vidx_search_options){.k = MAX_IDS, .group = groups[group]});
        for (size_t i = 0; i < results.count; i++)
            items[results.hits[i].id].group = groups[group];
        free_search_results(results);
    }
    free((void *)names);
    free(ids);
}

typedef enum comparison {
    SAME_ITEMS,
    SAME_VECTORS, /* of the expected items; there may be others */
    SAME_IDS,     /* likewise */
    ANY_ITEMS,
} comparison;

static bool matches_item(const item *expected, const item *actual, comparison mode) {
    if (!expected->is_live || mode == ANY_ITEMS)
        return mode != SAME_ITEMS || !actual->is_live;
    bool has_vector = true;
    for (int i = 0; i < DIMENSION; i++)
        has_vector &= actual->vector[i] == expected->vector[i];
    return actual->is_live && (mode == SAME_IDS || has_vector) &&
           (mode != SAME_ITEMS ||
            (actual->has_name == expected->has_name && actual->group == expected->group));
}

/* Returns the actual items, which are valid until the next call. */
static const item *check_items(vidx_index *index, const item *expected, comparison mode) {
    static item actual[MAX_IDS];
    size_t mismatch_count = 0;
    ASSERT_OK(vidx_verify(index));
    read_items(index, actual);
    for (size_t id = 0; id < MAX_IDS; id++)
        mismatch_count += !matches_item(&expected[id], &actual[id], mode);
    if (mismatch_count)
        fprintf(stderr, "%zu items differ in comparison mode %d\n", mismatch_count, mode);
    CU_ASSERT_EQUAL(mismatch_count, 0);
    return actual;
}

static void check_index_at(const char *path, const item *expected) {
    vidx_index *index = open_index(path, nullptr);
    check_items(index, expected, SAME_ITEMS);
    vidx_close(index);
}

static void close_handles(model *self) {
    vidx_close(self->index);
    vidx_close(self->other_handle);
    self->index = self->other_handle = nullptr;
}

/* A child makes acknowledged writes, and is then killed while idle or within a compaction. */
static void kill_writer(model *self, bool is_idle) {
    int pipe_descriptors[2], status = 0;
    uint64_t write_count = draw_below(self, 6), delay_microseconds = draw_below(self, 3000);
    CU_ASSERT_FATAL(pipe(pipe_descriptors) == 0);
    pid_t child = fork();
    if (child == 0) {
        unsigned failure_count = CU_get_number_of_failures();
        while (write_count--)
            apply_random_write(self);
        if (CU_get_number_of_failures() != failure_count || write(pipe_descriptors[1], "", 1) != 1)
            _exit(1);
        while (is_idle ? pause() : vidx_compact(self->index) == VIDX_OK)
            continue;
        _exit(1);
    }
    close(pipe_descriptors[1]);
    vidx_index *index = self->index, *other_handle = self->other_handle;
    CU_ASSERT(read(pipe_descriptors[0], &(char){}, 1) == 1);
    /* The child still has the catalog open, so these leave its WAL. */
    vidx_close(index);
    vidx_close(other_handle);
    usleep(is_idle ? 0 : delay_microseconds);
    CU_ASSERT(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child &&
              WIFSIGNALED(status));
    close(pipe_descriptors[0]);
    self->index = self->other_handle = nullptr;
}

static vidx_status open_and_verify(model *self) {
    if (!self->index)
        VIDX_TRY(vidx_open(MODEL_PATH, VIDX_WRITE, nullptr, &self->index));
    return vidx_verify(self->index);
}

/* An index that opens must have the model's items. After a repair, `mode` applies. */
static void reopen_or_repair(model *self, comparison mode) {
    vidx_status status = open_and_verify(self);
    if (status != VIDX_OK) {
        ASSERT_STATUS(VIDX_CORRUPT, status);
        close_handles(self);
        vidx_repair_report report;
        vidx_config *config =
            create_config("%s", mode == SAME_VECTORS ? self->current_backend->settings : "");
        ASSERT_OK(vidx_repair(MODEL_PATH, config, nullptr, &report));
        vidx_config_free(config);
        bool may_report_losses = mode != SAME_ITEMS || self->has_unknown_files;
        CU_ASSERT(report.was_needed && (may_report_losses || !report.has_losses));
        mode = mode == ANY_ITEMS && !report.has_losses ? SAME_ITEMS : mode;
        mode = mode == SAME_ITEMS && self->has_unknown_files ? SAME_VECTORS : mode;
        vidx_repair_report_free(&report);
        self->repair_count++;
        ASSERT_OK(open_and_verify(self));
    }
    memcpy(self->items, check_items(self->index, self->items, status ? mode : SAME_ITEMS),
           sizeof self->items);
    if (!self->other_handle)
        self->other_handle = open_index(MODEL_PATH, nullptr);
}

/* Closing a copied file drops any POSIX lock on it, and another process then opens the index. */
static void copy_from_writing_process(model *self) {
    int status = 1;
    copy_tree(MODEL_PATH, "copy");
    pid_t child = fork();
    if (child == 0) {
        vidx_index *index;
        vidx_status open_status = vidx_open(MODEL_PATH, VIDX_WRITE, nullptr, &index);
        vidx_close(index);
        _exit(open_status);
    }
    CU_ASSERT(waitpid(child, &status, 0) == child && status == 0);
    check_index_at("copy", self->items);
}

static void create_backup(model *self) {
    if (!self->backed_up_backend)
        remove_tree("backup");
    ASSERT_OK(vidx_backup(self->index, "backup", nullptr));
    memcpy(self->backed_up_items, self->items, sizeof self->items);
    self->backed_up_backend = self->current_backend;
    check_index_at("backup", self->items);
}

static void restore_backup(model *self) {
    if (!self->backed_up_backend)
        return;
    uint64_t method = draw_below(self, 3);
    const backend *latest_backend = self->current_backend;
    if (method == 2)
        kill_writer(self, true);
    close_handles(self);
    (method ? copy_tree_over : copy_tree)("backup", MODEL_PATH);
    memcpy(self->items, self->backed_up_items, sizeof self->items);
    self->current_backend = self->backed_up_backend;
    self->has_old_catalog = false;
    self->has_unknown_files = method != 0;
    reopen_or_repair(self, SAME_IDS);
    if (self->current_backend == latest_backend)
        return;
    /* A repair may have taken the settings from the stale WAL. */
    vidx_config *config = create_config("%s", self->current_backend->settings);
    ASSERT_OK(vidx_rebuild(self->index, config));
    vidx_config_free(config);
}

static void corrupt_file(model *self, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !status.st_size)
        return;
    uint64_t offset = draw_below(self, status.st_size), method = draw_below(self, 3);
    if (method == 0) {
        CU_ASSERT(unlink(path) == 0);
    } else if (method == 1) {
        CU_ASSERT(truncate(path, (off_t)offset) == 0);
    } else {
        FILE *file = fopen(path, "r+b");
        CU_ASSERT_FATAL(file && fseek(file, (long)offset, SEEK_SET) == 0);
        CU_ASSERT(fputs("corrupted bytes", file) >= 0 && fclose(file) == 0);
    }
}

/* A kill within a commit may leave the mirror incomplete, so a repair may then report losses. */
static void corrupt_wal(model *self) {
    bool is_idle = draw_below(self, 4);
    kill_writer(self, is_idle);
    corrupt_file(self, WAL_PATH);
    reopen_or_repair(self, is_idle ? SAME_ITEMS : ANY_ITEMS);
}

static void restore_old_catalog(model *self) {
    uint64_t state = draw_below(self, 3);
    if (!self->has_old_catalog || draw_below(self, 4) == 0) {
        copy_file(CATALOG_PATH, "old.db");
        self->has_old_catalog = true;
        return;
    }
    if (state == 1)
        close_handles(self);
    else if (state == 2)
        kill_writer(self, true);
    copy_file("old.db", CATALOG_PATH);
    reopen_or_repair(self, SAME_ITEMS);
}

static void corrupt_one_copy(model *self) {
    static const char *const paths[] = {CATALOG_PATH, CATALOG_PATH, MODEL_PATH "/mirror.db",
                                        MODEL_PATH "/commit.mark"};
    close_handles(self);
    uint64_t path_index = draw_below(self, COUNT_OF(paths));
    if (access(MODEL_PATH "/mirror.db", F_OK) == 0)
        corrupt_file(self, paths[path_index]);
    /* Only the commit mark identifies the backups of this index. */
    if (path_index == COUNT_OF(paths) - 1)
        self->backed_up_backend = nullptr;
    reopen_or_repair(self, SAME_ITEMS);
    /* A write makes a new mirror, so that the next corruption again has an intact copy. */
    ASSERT_OK(vidx_compact(self->index));
}

/* Only the data files remain, so a repair cannot recover removals, names or buffered items. */
static void delete_catalog_and_mirror(model *self) {
    ASSERT_OK(vidx_compact(self->index));
    if (!get_info_number(self->index, "segments") || self->has_unknown_files)
        return;
    apply_random_write(self);
    if (get_info_number(self->index, "tail"))
        return;
    close_handles(self);
    CU_ASSERT(unlink(CATALOG_PATH) == 0 && unlink(MODEL_PATH "/mirror.db") == 0);
    reopen_or_repair(self, SAME_VECTORS);
}

static void kill_and_reopen(model *self) {
    uint64_t repair_count = self->repair_count;
    kill_writer(self, draw_below(self, 2));
    reopen_or_repair(self, SAME_ITEMS);
    CU_ASSERT_EQUAL(self->repair_count, repair_count);
}

void apply_operator_action(model *self) {
    static void (*const actions[])(model *) = {
        copy_from_writing_process, create_backup,    restore_backup,
        kill_and_reopen,           corrupt_wal,      restore_old_catalog,
        restore_old_catalog,       corrupt_one_copy, delete_catalog_and_mirror};
    uint64_t action = draw_below(self, COUNT_OF(actions));
    unsigned failure_count = CU_get_number_of_failures();
    actions[action](self);
    if (CU_get_number_of_failures() != failure_count)
        fprintf(stderr, "operator action %d failed\n", (int)action);
}
