/* A backend's segment and model, with a valid hash. */
#include "fuzz.h"

#include <sys/stat.h>

typedef struct index_spec {
    const char *backend, *metric, *key, *value;
    uint32_t row_count, dimension;
} index_spec;

/* The smallest indexes that have each of a backend's layouts. */
static const index_spec index_specs[] = {
    {"flat/1", "l2", nullptr, nullptr, 40, 3},
    {"hn-exact/1", "ip", "hn-exact.normalize", "true", 70, 21},
    {"hn-exact/2", "l2", nullptr, nullptr, 70, 5},
    {"hn-exact/2", "ip", nullptr, nullptr, 40, 70},
    {"hn-exact/2", "cosine", nullptr, nullptr, 40, 300},
    {"hn-exact/2", "l2", nullptr, nullptr, 4100, 40},
    {"ivfpq/1", "l2", "ivfpq.nlist", "4", 260, 6},
    {"ivfpq/1", "ip", "ivfpq.nlist", "9", 260, 17},
    {"ivfpq/1", "cosine", nullptr, nullptr, 20, 3},
    {"ivfpq/2", "l2", "ivfpq.nlist", "4", 260, 6},
    {"ivfpq/2", "ip", "ivfpq.nlist", "9", 260, 70},
    {"ivfpq/2", "cosine", nullptr, nullptr, 20, 3},
    {"buffer-merge/1", "cosine", "ivfpq.nlist", "4", 260, 9},
    {"orb-lsh/1", "evidence", nullptr, nullptr, 5, 32},
    {"orb-lsh/2", "evidence", nullptr, nullptr, 5, 32},
};

static vidx_index *indexes[COUNT_OF(index_specs)];
static size_t index_count;

/* The sets overlap, so that they match each other. */
static void add_feature_sets(vidx_index *index, const index_spec *spec,
                             const uint8_t *descriptors) {
    constexpr size_t HEADER_BYTES = 128;
    constexpr size_t FEATURE_COUNT = 12;
    uint8_t file[HEADER_BYTES + FEATURE_COUNT * 32] =
        "\x93NUMPY\x01\x00\x76\x00{'descr': '|u1', 'fortran_order': False, 'shape': (12, 32)}";
    REQUIRE(mkdir("sets", 0777) == 0);
    for (size_t row = 0; row < spec->row_count; row++) {
        char path[32];
        snprintf(path, sizeof path, "sets/%zu.npy", row);
        memcpy(file + HEADER_BYTES, descriptors + row * 2 * 32, sizeof file - HEADER_BYTES);
        write_file(path, file, sizeof file);
    }
    REQUIRE(vidx_add_files(index, (const char *[]){"sets"}, 1, nullptr, nullptr) == VIDX_OK);
}

static vidx_index *create_index(const index_spec *spec) {
    char path[32];
    vidx_config *config;
    vidx_index *index;
    snprintf(path, sizeof path, "%zu", index_count);
    REQUIRE(vidx_config_new(&config) == VIDX_OK &&
            vidx_config_set(config, "index.backend", spec->backend) == VIDX_OK &&
            vidx_config_set(config, "index.metric", spec->metric) == VIDX_OK &&
            vidx_config_set(config, "index.threads", "1") == VIDX_OK &&
            (!spec->key || vidx_config_set(config, spec->key, spec->value) == VIDX_OK) &&
            vidx_open(path, VIDX_CREATE, config, &index) == VIDX_OK);
    vidx_config_free(config);
    size_t count = (size_t)spec->row_count * spec->dimension;
    generator random = create_generator(count);
    float *values = calloc(2 * count, sizeof *values);
    REQUIRE(values);
    for (size_t i = 0; i < 2 * count; i++)
        values[i] = random_uniform(&random) / (float)(1 + i % spec->dimension);
    if (strcmp(spec->metric, "evidence") == 0)
        add_feature_sets(index, spec, (const uint8_t *)values);
    else
        REQUIRE(vidx_add_vectors(index, values, spec->row_count, spec->dimension, nullptr,
                                 nullptr) == VIDX_OK);
    free(values);
    REQUIRE(vidx_compact(index) == VIDX_OK);
    uint64_t removed_count;
    if (index_count % 2)
        REQUIRE(vidx_remove(index, &(vidx_selection){.ids = (int64_t[]){1, 30}, .count = 2},
                            &removed_count) == VIDX_OK);
    return index;
}

void prepare_backend_target(const char *name) {
    for (size_t i = 0; i < COUNT_OF(index_specs); i++) {
        if (strcmp(index_specs[i].backend, name) == 0) {
            indexes[index_count] = create_index(&index_specs[i]);
            index_count++;
        }
    }
    REQUIRE(index_count);
}

static void edit_file(void *input, uint8_t *bytes, size_t *length) {
    apply_edits(input, bytes, length);
}

void fuzz_backend(const fuzz_input *input) {
    bool edits_model = input->variant % 2;
    vidx_damage_outcome outcome;
    REQUIRE(vidx_try_damage(indexes[input->variant / 2 % index_count], edits_model, edit_file,
                            (void *)input, &outcome) == VIDX_OK);
    /* Only the hash can verify a model's values, since the training sample is not stored. */
    REQUIRE(outcome != VIDX_ACCEPTED_WRONGLY || edits_model);
}
