#include "support.h"

#include <errno.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

vidx_config *create_config(const char *settings, ...) {
    char entries[512], *tokenizer_state;
    va_list arguments;
    va_start(arguments, settings);
    vsnprintf(entries, sizeof entries, settings, arguments);
    va_end(arguments);
    vidx_config *config;
    ASSERT_OK(vidx_config_new(&config));
    for (char *entry = strtok_r(entries, " ", &tokenizer_state); entry;
         entry = strtok_r(nullptr, " ", &tokenizer_state)) {
        char *value = strchr(entry, '=');
        *value++ = '\0';
        ASSERT_OK(vidx_config_set(config, entry, value));
    }
    return config;
}

void write_text_file(const char *path, const char *text) {
    FILE *file = fopen(path, "we");
    if (!file)
        abort();
    CU_ASSERT(fputs(text, file) >= 0);
    CU_ASSERT(fclose(file) == 0);
}

static const char *copy_source, *copy_destination;

static int copy_entry(const char *path, const struct stat *, int type, struct FTW *) {
    char copy[256];
    snprintf(copy, sizeof copy, "%s%s", copy_destination, path + strlen(copy_source));
    if (type == FTW_D)
        return mkdir(copy, 0777) != 0 && errno != EEXIST;
    copy_file(path, copy);
    return 0;
}

void copy_file(const char *source, const char *destination) {
    char block[16384];
    FILE *input = fopen(source, "rb"), *output = fopen(destination, "wb");
    CU_ASSERT_FATAL(input && output);
    while (!feof(input)) {
        size_t length = fread(block, 1, sizeof block, input);
        CU_ASSERT_FATAL(!ferror(input) && fwrite(block, 1, length, output) == length);
    }
    CU_ASSERT(fclose(input) == 0);
    CU_ASSERT(fclose(output) == 0);
}

void copy_tree_over(const char *source, const char *destination) {
    copy_source = source;
    copy_destination = destination;
    CU_ASSERT_FATAL(nftw(source, copy_entry, 8, FTW_PHYS) == 0);
}

void copy_tree(const char *source, const char *destination) {
    remove_tree(destination);
    copy_tree_over(source, destination);
}

static vidx_index *open_in_mode(const char *path, vidx_open_mode mode, vidx_config *config) {
    vidx_index *index;
    ASSERT_OK(vidx_open(path, mode, config, &index));
    vidx_config_free(config);
    return index;
}

vidx_index *create_index(const char *path, vidx_config *config) {
    remove_tree(path);
    return open_in_mode(path, VIDX_CREATE, config);
}

vidx_index *open_index(const char *path, vidx_config *config) {
    return open_in_mode(path, VIDX_WRITE, config);
}

static vidx_status append_result(void *user_data, const vidx_answer *result) {
    search_results *results = user_data;
    size_t total = results->count + result->count + 1;
    vidx_hit *hits = realloc(results->hits, total * sizeof *hits);
    uint64_t *queries = realloc(results->query_numbers, total * sizeof *queries);
    results->hits = hits;
    results->query_numbers = queries;
    for (size_t i = 0; i < result->count; i++) {
        results->hits[results->count] = result->hits[i];
        results->query_numbers[results->count++] = result->number;
    }
    return VIDX_OK;
}

search_results run_search(vidx_index *index, vidx_queries queries, vidx_search_options options) {
    search_results results = {};
    queries.size = sizeof queries;
    options.size = sizeof options;
    if (vidx_search(index, &queries, &options, append_result, &results, nullptr) != VIDX_OK) {
        fprintf(stderr, "a search failed: %s\n", vidx_last_error());
        abort();
    }
    return results;
}

bool are_results_equal(search_results a, search_results b) {
    bool are_equal = a.count == b.count;
    for (size_t i = 0; are_equal && i < a.count; i++)
        are_equal =
            a.query_numbers[i] == b.query_numbers[i] && a.hits[i].id == b.hits[i].id &&
            a.hits[i].evidence == b.hits[i].evidence &&
            vidx_get_u64((uint8_t *)&a.hits[i].score) == vidx_get_u64((uint8_t *)&b.hits[i].score);
    return are_equal;
}

void free_search_results(search_results results) {
    free(results.hits);
    free(results.query_numbers);
}

typedef struct info_lookup {
    const char *name;
    uint64_t number;
    bool is_reported;
} info_lookup;

static vidx_status match_property(void *user_data, const char *name, const char *,
                                  uint64_t number) {
    info_lookup *lookup = user_data;
    if (strcmp(name, lookup->name) == 0) {
        lookup->number = number;
        lookup->is_reported = true;
    }
    return VIDX_OK;
}

uint64_t get_info_number(vidx_index *index, const char *name) {
    info_lookup lookup = {name, 0, false};
    ASSERT_OK(vidx_info(index, match_property, &lookup));
    if (!lookup.is_reported)
        fprintf(stderr, "vidx_info reports no property named %s\n", name);
    CU_ASSERT(lookup.is_reported);
    return lookup.number;
}

void set_simd_level(uint64_t level_index) {
    static const char *const levels[] = VIDX_SIMD_NAMES;
    for (size_t i = 0;; i++) {
        vidx_index *index;
        setenv("VIDX_SIMD", levels[i % COUNT_OF(levels)], 1);
        if (vidx_open("absent", VIDX_READ, nullptr, &index) == VIDX_NOT_FOUND && level_index-- == 0)
            return;
    }
}

uint64_t get_seed_count(uint64_t default_count) {
    const char *variable = getenv("VIDX_TEST_SEEDS");
    uint64_t requested_count = variable ? strtoull(variable, nullptr, 10) : 0;
    return requested_count > default_count ? requested_count : default_count;
}

float *generate_vectors(generator *random, size_t count, size_t dimension) {
    float *vectors = calloc(count * dimension + 1, sizeof *vectors);
    for (size_t i = 0; i < count * dimension; i++)
        vectors[i] = random_uniform(random);
    return vectors;
}
