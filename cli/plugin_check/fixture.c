/* The conformance check's data, indexes and searches. */
#include "output/matrix.h"
#include "plugin_check/check.h"

#include <math.h>
#include <sys/stat.h>

constexpr int CLUSTER_COUNT = 40;
constexpr int DUPLICATE_PERIOD = 4;
constexpr int FEATURE_COUNT = 64;
constexpr int DESCRIPTOR_BYTES = 32;

fixture_spec get_default_spec(const tested_backend *backend, const char *metric) {
    bool has_vectors = backend->item_type == VIDX_VECTORS;
    return (fixture_spec){.metric = metric,
                          .item_count = has_vectors ? 6000 : 120,
                          .dimension = 48,
                          .add_count = 2,
                          .thread_count = 2};
}

static float draw_uniform(uint64_t seed) {
    return (float)(vidx_scramble(seed) >> 40) * 0x1p-23f - 1;
}

/* One row in DUPLICATE_PERIOD duplicates one of a few other rows. */
static uint64_t get_row_seed(const fixture_spec *spec, uint64_t row) {
    return row % DUPLICATE_PERIOD == 1
               ? vidx_scramble(row) % (spec->item_count / 16 + 1) * DUPLICATE_PERIOD
               : row;
}

static void scale_to_norm(float *values, size_t count, double squared_norm) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(values[i] * sqrt(squared_norm / sum));
}

static vidx_status add_vectors(const fixture *data, uint32_t first,
                               const vidx_add_options *options) {
    constexpr int MAJOR_DIMENSION = 16;
    const fixture_spec *spec = &data->spec;
    size_t dimension = spec->dimension;
    float *vectors, *vector;
    vector = ALLOCATE(vectors, options->id_count * dimension);
    for (size_t row = first; row < first + options->id_count; row++, vector += dimension) {
        uint64_t seed = get_row_seed(spec, row), cluster = vidx_scramble(seed) % CLUSTER_COUNT;
        for (size_t j = 0; j < dimension; j++)
            vector[j] = spec->offset + (draw_uniform(cluster << 20 | j) +
                                        draw_uniform((seed + CLUSTER_COUNT) << 20 | j)) /
                                           sqrtf(1 + (float)j);
        if (spec->is_hierarchical) {
            scale_to_norm(vector, MAJOR_DIMENSION, 7.0 / 8);
            scale_to_norm(vector + MAJOR_DIMENSION, dimension - MAJOR_DIMENSION, 1.0 / 8);
        }
    }
    return vidx_add_vectors(data->index, vectors, options->id_count, spec->dimension, options,
                            nullptr);
}

/* Sets with nearby seeds share landmarks, with a few bits flipped. The set of seed 3 is empty. */
static vidx_status write_feature_set(const char *path, uint64_t seed) {
    uint64_t descriptors[FEATURE_COUNT][DESCRIPTOR_BYTES / sizeof(uint64_t)];
    size_t count = seed == 3 ? 0 : FEATURE_COUNT;
    for (uint64_t feature = 0; feature < count; feature++) {
        uint64_t landmark = seed * 4 + vidx_scramble(seed << 20 | feature) % 200,
                 noise = vidx_scramble(landmark << 20 | seed);
        for (uint64_t word = 0; word < COUNT_OF(*descriptors); word++, noise >>= 6)
            descriptors[feature][word] = vidx_scramble(landmark * 4 + word) ^ UINT64_C(1)
                                                                                  << noise % 64;
    }
    return save_npy(path, &(matrix){false, count, DESCRIPTOR_BYTES, descriptors});
}

static vidx_status add_feature_sets(const fixture *data, uint32_t first,
                                    const vidx_add_options *options) {
    const char **paths, *directory = format_string("%s-sets", data->path);
    ALLOCATE(paths, options->id_count);
    mkdir(directory, 0777);
    for (size_t i = 0; i < options->id_count; i++) {
        paths[i] = format_string("%s/%zu.npy", directory, first + i);
        TRY(write_feature_set(paths[i], get_row_seed(&data->spec, first + i)));
    }
    return vidx_add_files(data->index, paths, options->id_count, options, nullptr);
}

static vidx_status open_fixture(const tested_backend *backend, const fixture *data,
                                uint32_t thread_count, vidx_open_mode mode, vidx_index **index) {
    const invocation *call = backend->call;
    const char *other_backend = data->spec.backend;
    vidx_config *config;
    TRY(vidx_config_new(&config));
    if (!other_backend)
        TRY(apply_settings(call, config));
    TRY(vidx_config_set(config, "index.backend", other_backend ? other_backend : backend->name));
    TRY(vidx_config_set(config, "index.metric", data->spec.metric));
    TRY(vidx_config_set(config, "index.threads", format_string("%u", thread_count)));
    return vidx_open(data->path, mode, config, index);
}

vidx_status reopen_fixture(const tested_backend *backend, const fixture *data,
                           uint32_t thread_count, vidx_index **index) {
    return open_fixture(backend, data, thread_count, VIDX_READ, index);
}

static vidx_status fill_fixture(const tested_backend *backend, fixture_spec spec, fixture *data) {
    static unsigned serial;
    *data = (fixture){.path = format_string("%s/%u", backend->scratch_directory, serial++),
                      .spec = spec};
    ALLOCATE(data->ids, spec.item_count);
    for (uint32_t row = 0; row < spec.item_count; row++)
        data->ids[row] = (int64_t)(vidx_scramble(row) >> 33 << 32 | row);
    TRY(open_fixture(backend, data, spec.thread_count, VIDX_CREATE, &data->index));
    /* The first add has most of the items, so that a backend has enough to train on. */
    for (uint32_t add = 0, first = 0; add < spec.add_count; add++) {
        uint32_t end =
            spec.item_count - spec.item_count / 8 * (spec.add_count - 1 - add) / spec.add_count;
        vidx_add_options options = {
            .size = sizeof options, .ids = data->ids + first, .id_count = end - first};
        TRY((backend->item_type == VIDX_VECTORS ? add_vectors : add_feature_sets)(data, first,
                                                                                  &options));
        first = end;
    }
    return VIDX_OK;
}

/* Some backends accept only unit vectors, or only hierarchically normalized ones. The retry's
 * vectors satisfy both. */
vidx_status create_fixture(const tested_backend *backend, fixture_spec spec, fixture *data) {
    vidx_status status = fill_fixture(backend, spec, data);
    if (status != VIDX_BAD_INPUT || backend->item_type != VIDX_VECTORS || spec.dimension <= 16)
        return status;
    spec.is_hierarchical = true;
    return fill_fixture(backend, spec, data);
}

static vidx_status append_result(void *user_data, const vidx_answer *result) {
    result_list *list = user_data;
    vidx_hit *hits = allocate_zeroed(result->count, sizeof *hits);
    if (result->count)
        memcpy(hits, result->hits, result->count * sizeof *hits);
    list->results[list->count++] = (vidx_answer){result->number, nullptr, hits, result->count};
    return VIDX_OK;
}

vidx_status query_items(vidx_index *index, const int64_t *ids, size_t count,
                        vidx_search_options options, result_list *list) {
    vidx_queries queries = {.size = sizeof queries,
                            .items = &(vidx_selection){.ids = ids, .count = count}};
    options.size = sizeof options;
    list->count = 0;
    ALLOCATE(list->results, count);
    return vidx_search(index, &queries, &options, append_result, list, nullptr);
}

vidx_status expect_same_hits(const result_list *expected, const result_list *actual,
                             const char *context) {
    for (size_t query = 0; query < expected->count; query++) {
        const vidx_answer *a = &expected->results[query], *b = &actual->results[query];
        for (size_t i = 0; i < a->count && i < b->count; i++)
            if (a->hits[i].id != b->hits[i].id || a->hits[i].score != b->hits[i].score)
                return fail(VIDX_BAD_PLUGIN,
                            "%s: rank %zu is id %" PRId64 " (%.17g), expected id %" PRId64
                            " (%.17g)",
                            context, i + 1, b->hits[i].id, b->hits[i].score, a->hits[i].id,
                            a->hits[i].score);
        if (a->count != b->count)
            return fail(VIDX_BAD_PLUGIN, "%s: a list has %zu results, expected %zu", context,
                        b->count, a->count);
    }
    return VIDX_OK;
}
