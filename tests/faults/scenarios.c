#include "scenarios.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

constexpr int DIMENSION = 4;
constexpr int MAX_ROWS = 260;
constexpr int FILE_ROW_COUNT = 20;
constexpr int TEXT_FILE_COUNT = 10;

bool has_reported_not_durable;
static vidx_config *rebuild_config, *single_thread_config;

/* Nothing here allocates, so every allocation that fails is libvidx's. */
static vidx_status add_rows(vidx_index *index, int first, size_t count, const char *group) {
    static float vectors[MAX_ROWS * DIMENSION];
    static char name_buffers[MAX_ROWS][16];
    static const char *names[MAX_ROWS];
    generator random = create_generator((uint64_t)first + count);
    for (size_t i = 0; i < count * DIMENSION; i++)
        vectors[i] = random_uniform(&random);
    for (size_t i = 0; i < count; i++) {
        snprintf(name_buffers[i], sizeof name_buffers[i], "%d", first + (int)i);
        names[i] = name_buffers[i];
    }
    vidx_add_options options = {sizeof options, .replace = true, .names = names,
                                .name_count = count, .group = group};
    vidx_add_report report;
    vidx_status status = vidx_add_vectors(index, vectors, count, DIMENSION, &options, &report);
    has_reported_not_durable = report.published_not_durable;
    return status;
}

static vidx_status add_and_replace(vidx_index *index) {
    return add_rows(index, 8, 6, "late");
}

static vidx_status add_enough_to_train(vidx_index *index) {
    return add_rows(index, 1000, 20, nullptr);
}

static vidx_status add_path(vidx_index *index, const char *path, const vidx_builder *builder) {
    vidx_add_report report;
    vidx_add_options options = {sizeof options, .builder = builder};
    vidx_status status = vidx_add_files(index, &path, 1, &options, &report);
    has_reported_not_durable = report.published_not_durable;
    return status;
}

static vidx_status add_file(vidx_index *index) {
    return add_path(index, "rows.fbin", nullptr);
}

static vidx_status build_synchronously(void *, const char *template_path, const vidx_batch *batch,
                                       const char *output_path) {
    vidx_index *template_index;
    VIDX_TRY(vidx_open(template_path, VIDX_READ, single_thread_config, &template_index));
    vidx_status status = vidx_build_batch(template_index, batch, output_path);
    vidx_close(template_index);
    return status;
}

static vidx_status wait_for_batch(void *, uint64_t) {
    return VIDX_OK;
}

static vidx_status add_with_builder(vidx_index *index) {
    return add_path(index, "rows.fbin",
                    &(vidx_builder){build_synchronously, wait_for_batch, nullptr});
}

static vidx_status split_index(vidx_index *index) {
    vidx_shards *shards;
    VIDX_TRY(vidx_split(index, 2, &shards));
    vidx_shards_free(shards);
    return VIDX_OK;
}

/* Text files use the code path of photos without the image libraries, whose failures vidx does not
 * control. */
static vidx_status add_directory(vidx_index *index) {
    return add_path(index, "texts", nullptr);
}

static vidx_status remove_five_items(vidx_index *index) {
    uint64_t removed_count;
    return vidx_remove(index, &(vidx_selection){.ids = (int64_t[]){0, 2, 3, 4, 9}, .count = 5},
                       &removed_count);
}

static vidx_status rebuild_index(vidx_index *index) {
    return vidx_rebuild(index, rebuild_config);
}

static vidx_status find_pairs(vidx_index *index) {
    uint64_t run;
    return vidx_find_pairs(index, &(vidx_search_options){sizeof(vidx_search_options), .k = 2},
                           &run);
}

static vidx_status create_backup(vidx_index *index) {
    return vidx_backup(index, "backup", nullptr);
}

#define BUFFERED "index.backend=buffer-merge "
#define SMALL_BUFFER BUFFERED "buffer-merge.main=hn-exact buffer-merge.merge_threshold=4"

const scenario scenarios[] = {
    {"a first add", "index.backend=hn-exact", 0, add_and_replace, .commits_in_steps = false},
    {"an add", "index.backend=hn-exact", 12, add_and_replace, .commits_in_steps = false},
    {"an add to the buffer", BUFFERED, 12, add_and_replace, .commits_in_steps = false},
    {"an add that trains", BUFFERED "buffer-merge.merge_threshold=255 ivfpq.nlist=4", 250,
     add_enough_to_train, .commits_in_steps = false},
    {"an add of a file", "index.backend=test-trained", 12, add_file, .commits_in_steps = true},
    {"an add of a directory", "index.backend=test-trained extract.kind=letters", 0, add_directory,
     .commits_in_steps = true},
    {"an add with a builder", "index.backend=hn-exact", 12, add_with_builder,
     .samples_allocations = true},
    {"a split", SMALL_BUFFER, 12, split_index, .samples_allocations = true},
    {"a removal", SMALL_BUFFER, 12, remove_five_items, .commits_in_steps = false},
    {"a compaction", SMALL_BUFFER, 12, vidx_compact, .commits_in_steps = false},
    {"a rebuild", SMALL_BUFFER, 12, rebuild_index, .commits_in_steps = false},
    {"a backup", SMALL_BUFFER, 12, create_backup, .samples_allocations = true},
    {"pairs", SMALL_BUFFER, 12, find_pairs, .commits_in_steps = false},
};

const size_t scenario_count = COUNT_OF(scenarios);

void hash_bytes(uint64_t *hash, const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++)
        *hash = vidx_scramble(*hash ^ ((const uint8_t *)bytes)[i]);
}

vidx_status hash_item_data(void *hash, vidx_item_type type, const void *values, size_t row_count,
                           uint32_t dimension) {
    hash_bytes(hash, values, row_count * dimension * (type == VIDX_VECTORS ? sizeof(float) : 1));
    return VIDX_OK;
}

static vidx_status hash_backend_name(void *hash, const char *name, const char *text, uint64_t) {
    if (strcmp(name, "backend") == 0)
        hash_bytes(hash, text, strlen(text));
    return VIDX_OK;
}

static content_digest compute_content_digest(vidx_index *index) {
    content_digest digest = {};
    int64_t *ids;
    char **names;
    ASSERT_OK(vidx_list_ids(index, &ids, &digest.count));
    ASSERT_OK(vidx_names(index, ids, digest.count, &names));
    ASSERT_OK(vidx_get(index, ids, digest.count, hash_item_data, &digest.hash));
    ASSERT_OK(vidx_info(index, hash_backend_name, &digest.hash));
    hash_bytes(&digest.hash, ids, digest.count * sizeof *ids);
    for (size_t i = 0; i < digest.count; i++)
        hash_bytes(&digest.hash, names[i], names[i] ? strlen(names[i]) + 1 : 0);
    search_results late_group = run_search(
        index, (vidx_queries){.items = &(vidx_selection){.ids = ids, .count = digest.count != 0}},
        (vidx_search_options){.k = MAX_ROWS, .group = "late"});
    for (size_t i = 0; i < late_group.count; i++)
        hash_bytes(&digest.hash, &late_group.hits[i].id, sizeof(int64_t));
    free_search_results(late_group);
    free(names);
    free(ids);
    return digest;
}

vidx_index *open_new_copy(int thread_count) {
    copy_tree("start", "work");
    remove_tree("backup");
    return open_index("work", create_config("index.threads=%d", thread_count));
}

void write_fbin(const char *path, const float *vectors, uint32_t row_count, uint32_t dimension) {
    FILE *file = fopen(path, "wb");
    CU_ASSERT_FATAL(file != nullptr);
    fwrite((uint32_t[]){row_count, dimension}, sizeof(uint32_t), 2, file);
    fwrite(vectors, sizeof(float), (size_t)row_count * dimension, file);
    CU_ASSERT(fclose(file) == 0);
}

static void write_inputs() {
    generator random = create_generator(1);
    float *vectors = generate_vectors(&random, FILE_ROW_COUNT, DIMENSION);
    write_fbin("rows.fbin", vectors, FILE_ROW_COUNT, DIMENSION);
    free(vectors);
    mkdir("texts", 0777);
    for (int i = 0; i < TEXT_FILE_COUNT; i++) {
        char path[] = "texts/a.txt";
        path[6] = (char)('a' + i);
        FILE *file = fopen(path, "w");
        CU_ASSERT_FATAL(file && fputs(path, file) >= 0 && fclose(file) == 0);
    }
}

fixture create_fixture(const scenario *test_scenario) {
    fixture test_fixture = {.scenario = test_scenario};
    if (!rebuild_config) {
        rebuild_config = create_config("index.backend=test-trained");
        single_thread_config = create_config("index.threads=1");
    }
    write_inputs();
    vidx_index *index =
        create_index("start", create_config("index.threads=1 %s", test_scenario->settings));
    if (test_scenario->row_count) {
        uint64_t removed_count;
        ASSERT_OK(add_rows(index, 0, test_scenario->row_count - 4, nullptr));
        ASSERT_OK(add_rows(index, (int)test_scenario->row_count - 4, 4, "late"));
        ASSERT_OK(vidx_remove(index, &(vidx_selection){.ids = (int64_t[]){1, 10}, .count = 2},
                              &removed_count));
    }
    test_fixture.before = compute_content_digest(index);
    vidx_close(index);
    index = open_new_copy(1);
    ASSERT_OK(test_scenario->run_operation(index));
    test_fixture.after = compute_content_digest(index);
    vidx_close(index);
    return test_fixture;
}

const char *check_recovery(const fixture *test_fixture, vidx_index *index, bool is_acknowledged) {
    if (vidx_verify(index) != VIDX_OK)
        return vidx_last_error();
    content_digest current = compute_content_digest(index);
    bool is_partially_committed = test_fixture->scenario->commits_in_steps &&
                                  current.count > test_fixture->before.count &&
                                  current.count < test_fixture->after.count;
    if (current.hash != test_fixture->after.hash && is_acknowledged)
        return "the index lacks an acknowledged write";
    if (current.hash != test_fixture->after.hash && current.hash != test_fixture->before.hash &&
        !is_partially_committed)
        return "the index has neither the old nor the new content";
    if (test_fixture->scenario->run_operation(index) != VIDX_OK)
        return vidx_last_error();
    return compute_content_digest(index).hash == test_fixture->after.hash
               ? nullptr
               : "repeating the operation gave different content";
}
