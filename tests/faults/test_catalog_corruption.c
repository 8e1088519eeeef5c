/* Flips one bit in each used byte of the catalog, and truncates the catalog. */
#include "scenarios.h"

#include <stdio.h>
#include <stdlib.h>

/* The kinds of read. The outcome of each is a hash, or 0 after an error. */
enum {
    READ_RESULTS,
    READ_GROUP_RESULTS,
    READ_PAIRS,
    READ_VECTORS,
    READ_NAMES,
    READ_IDS,
    READ_KIND_COUNT
};

constexpr int ROW_COUNT = 12;
constexpr int DIMENSION = 2;
constexpr int PAGE_BYTES = 4096;
constexpr int MAX_CATALOG_BYTES = 20 * PAGE_BYTES;

static void hash_number(uint64_t *hash, uint64_t number) {
    *hash = vidx_scramble(*hash ^ number);
}

static vidx_status hash_result(void *hash, const vidx_answer *result) {
    for (size_t i = 0; i < result->count; i++)
        hash_bytes(hash, &result->hits[i], offsetof(vidx_hit, segment));
    hash_number(hash, result->count);
    return VIDX_OK;
}

static vidx_status hash_pair(void *hash, const vidx_pair *pair) {
    hash_bytes(hash, pair, offsetof(vidx_pair, convincing));
    return VIDX_OK;
}

static vidx_status hash_read(vidx_index *index, int read_kind, uint64_t *hash) {
    static const int64_t ids[] = {0, 2, 3, 9, 11, 12, 13};
    vidx_queries origin = {sizeof origin, DIMENSION, (float[DIMENSION]){}, .count = 1};
    vidx_search_options options = {sizeof options, .k = 99,
                                   .group = read_kind == READ_GROUP_RESULTS ? "g" : nullptr};
    uint64_t run;
    char **names;
    if (read_kind <= READ_GROUP_RESULTS)
        return vidx_search(index, &origin, &options, hash_result, hash, nullptr);
    if (read_kind == READ_VECTORS)
        return vidx_get(index, ids, COUNT_OF(ids), hash_item_data, hash);
    if (read_kind == READ_IDS) {
        int64_t id;
        vidx_status status = vidx_ids(index, (const char *[]){"9"}, 1, &id);
        hash_number(hash, status == VIDX_OK ? (uint64_t)id : UINT64_MAX);
        return status == VIDX_NOT_FOUND ? VIDX_OK : status;
    }
    if (read_kind == READ_PAIRS) {
        options.k = 1;
        VIDX_TRY(vidx_find_pairs(index, &options, &run));
        return vidx_list_pairs(index, run, hash_pair, hash);
    }
    VIDX_TRY(vidx_names(index, ids, COUNT_OF(ids), &names));
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        hash_bytes(hash, names[i], names[i] ? strlen(names[i]) + 1 : 0);
    free(names);
    return VIDX_OK;
}

/* Every table gets a row. */
static void create_test_index() {
    generator random = create_generator(0);
    float *vectors = generate_vectors(&random, ROW_COUNT + 2, DIMENSION);
    const char *names[] = {"0", "2", "1", "3",  "4",  "5",  "6",
                           "7", "8", "9", "10", "11", "12", "13"};
    int64_t ids[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ids[i] = strtol(names[i], nullptr, 10);
    vidx_index *index =
        create_index("work", create_config("index.backend=buffer-merge index.threads=1 "
                                           "buffer-merge.main=flat "
                                           "buffer-merge.merge_threshold=6"));
    uint64_t number;
    write_fbin("row.fbin", vectors, 1, DIMENSION);
    for (size_t first = 0, count = ROW_COUNT; first < ROW_COUNT + 2; first += count, count = 2) {
        vidx_add_options options = {sizeof options,      .ids = ids + first,
                                    .id_count = count,   .names = names + first,
                                    .name_count = count, .group = first ? "g" : "h"};
        ASSERT_OK(vidx_add_vectors(index, vectors + first * DIMENSION, count, DIMENSION, &options,
                                   nullptr));
        ASSERT_OK(vidx_remove(
            index, &(vidx_selection){.ids = (int64_t[]){first ? 5 : 6}, .count = 1}, &number));
    }
    ASSERT_OK(vidx_add_files(index, (const char *[]){"row.fbin"}, 1, nullptr, nullptr));
    ASSERT_OK(vidx_find_pairs(index, &(vidx_search_options){sizeof(vidx_search_options), .k = 1},
                              &number));
    vidx_close(index);
    free(vectors);
}

/* Installs `bytes` as the catalog, and sets `hashes` for each kind of read. Returns whether
 * vidx_verify passed. */
static bool read_with_catalog(const uint8_t *bytes, size_t length, uint64_t *hashes) {
    FILE *file = fopen("work/catalog.db", "wb");
    CU_ASSERT_FATAL(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
    remove("work/catalog.db-wal");
    vidx_index *index;
    vidx_status open_status = vidx_open("work", VIDX_WRITE, nullptr, &index);
    vidx_status verify_status = open_status == VIDX_OK ? vidx_verify(index) : open_status;
    bool names_catalog = verify_status == VIDX_OK || strstr(vidx_last_error(), "catalog.db");
    if (!names_catalog)
        fprintf(stderr, "%s\n", vidx_last_error());
    CU_ASSERT(names_catalog);
    for (int read_kind = READ_KIND_COUNT; read_kind--;) {
        hashes[read_kind] = 1;
        if (open_status != VIDX_OK || hash_read(index, read_kind, &hashes[read_kind]) != VIDX_OK)
            hashes[read_kind] = 0;
    }
    vidx_close(index);
    return verify_status == VIDX_OK;
}

static bool is_in_use(const uint8_t *bytes, size_t offset) {
    return offset % PAGE_BYTES < 16 || bytes[offset] || bytes[offset - 1];
}

static void test_no_bit_flip_gives_a_wrong_result() {
    static uint8_t bytes[MAX_CATALOG_BYTES];
    uint64_t expected[READ_KIND_COUNT] = {}, actual[READ_KIND_COUNT];
    size_t trial_count = 0, detected_count = 0;
    create_test_index();
    FILE *file = fopen("work/catalog.db", "rb");
    CU_ASSERT_FATAL(file != nullptr);
    size_t length = fread(bytes, 1, sizeof bytes, file);
    CU_ASSERT_FATAL(feof(file) && fclose(file) == 0 && read_with_catalog(bytes, length, expected));
    /* Eight rounds flip every bit, and more would repeat them. */
    for (uint64_t round = 0; round < get_seed_count(1) && round < 8; round++) {
        for (size_t offset = 0; offset < length; offset++) {
            if (!is_in_use(bytes, offset))
                continue;
            uint8_t bit = (uint8_t)(1 << (offset + round) % 8);
            bytes[offset] ^= bit;
            bool is_verified = read_with_catalog(bytes, length, actual);
            bytes[offset] ^= bit;
            for (int read_kind = 0; read_kind < READ_KIND_COUNT; read_kind++) {
                bool is_correct = actual[read_kind] == expected[read_kind] ||
                                  (!actual[read_kind] && !is_verified);
                if (!is_correct)
                    fprintf(stderr, "byte %zu ^ %d: read kind %d %s\n", offset, bit, read_kind,
                            actual[read_kind] ? "is wrong" : "fails, and verify passes");
                CU_ASSERT(is_correct);
            }
            trial_count++;
            detected_count += !is_verified;
        }
    }
    printf("%zu flips, %zu detected, ", trial_count, detected_count);
    for (size_t truncated_length = 0; truncated_length < length;
         truncated_length += PAGE_BYTES / 2 - 1) {
        CU_ASSERT_FALSE(read_with_catalog(bytes, truncated_length, actual));
        for (int read_kind = 0; read_kind < READ_KIND_COUNT; read_kind++)
            CU_ASSERT(!actual[read_kind] || actual[read_kind] == expected[read_kind]);
    }
}

CU_TestInfo catalog_tests[] = {
    {"no flipped bit or truncation gives a wrong result", test_no_bit_flip_gives_a_wrong_result},
    CU_TEST_INFO_NULL,
};
