/* time-orb-lsh INDEX SEGMENT_FILE... prints four times in seconds: a query, one binary search for
 * each of its keys in each segment, and building and serializing a segment. */
#include "../plugins/orb-lsh/v1/v1.h"
#include "support.h"

#include <vidx/kernels.h>

constexpr int QUERY_COUNT = 64;
constexpr int FEATURE_COUNT = 512;
constexpr int KEYS_PER_QUERY = TABLE_COUNT * FEATURE_COUNT;

static uint8_t descriptors[QUERY_COUNT * FEATURE_COUNT * DESCRIPTOR_BYTES];
static uint64_t starts[QUERY_COUNT + 1];
static int64_t ids[QUERY_COUNT];

static vidx_status store_full_set(void *user_data, vidx_item_type, const void *values, size_t rows,
                                  uint32_t dimension) {
    size_t *set_count = user_data;
    if (rows >= FEATURE_COUNT) {
        memcpy(descriptors + starts[*set_count] * dimension, values,
               (size_t)FEATURE_COUNT * dimension);
        starts[*set_count + 1] = starts[*set_count] + FEATURE_COUNT;
        ++*set_count;
    }
    return VIDX_OK;
}

/* A bump allocator's memory, reused for each build as malloc's would be. */
alignas(64) static uint8_t heap[1 << 20];
static size_t heap_used;

static void *allocate(const vidx_context *, size_t count, size_t size) {
    heap_used += vidx_round_up(count * size, 64);
    return heap_used <= sizeof heap ? heap + heap_used - vidx_round_up(count * size, 64) : nullptr;
}

static vidx_status discard_bytes(vidx_writer *, const void *, size_t) {
    return VIDX_OK;
}

static uint64_t read_bucket(const uint8_t *posting) {
    return (uint64_t)vidx_get_u32(posting) << 32 | vidx_get_u32(posting + 4);
}

/* Only the binary searches, one segment at a time so that their first levels stay cached. */
static size_t search_segment(const uint8_t *postings, size_t count,
                             uint32_t keys[TABLE_COUNT][FEATURE_COUNT]) {
    size_t match_count = 0;
    for (uint64_t table = 0; table < TABLE_COUNT; table++) {
        for (size_t feature = 0; feature < FEATURE_COUNT; feature++) {
            uint64_t bucket = table << 32 | keys[table][feature];
            size_t low = 0;
            for (size_t remaining = count; remaining > 1; remaining -= remaining / 2)
                low += read_bucket(postings + (low + remaining / 2) * POSTING_BYTES) <= bucket
                           ? remaining / 2
                           : 0;
            match_count += read_bucket(postings + low * POSTING_BYTES) == bucket;
        }
    }
    return match_count;
}

static double time_binary_searches(const vidx_context *context, const vidx_items *sets,
                                   char **paths, int count) {
    const uint8_t *files[MAX_SEGMENTS];
    size_t length, match_count = 0;
    for (int i = 0; i < count; i++)
        files[i] = map_file(paths[i], &length);
    double start = get_monotonic_seconds();
    for (uint32_t row = 0; row < QUERY_COUNT; row++) {
        uint32_t keys[TABLE_COUNT][FEATURE_COUNT];
        for (uint32_t table = 0; table < TABLE_COUNT; table++)
            lsh1_compute_keys(context, sets, row, table, keys[table]);
        for (int i = 0; i < count; i++)
            match_count +=
                search_segment(files[i] + HEADER_BYTES, vidx_get_u64(files[i] + 24), keys);
    }
    /* Every key matches at least in the query's own segment. */
    if (match_count < (size_t)QUERY_COUNT * KEYS_PER_QUERY)
        exit(1);
    return (get_monotonic_seconds() - start) / QUERY_COUNT;
}

static double time_queries(vidx_index *index) {
    double start = get_monotonic_seconds();
    for (size_t i = 0; i < QUERY_COUNT; i++) {
        vidx_queries query = {.size = sizeof query,
                              .items = &(vidx_selection){.ids = &ids[i], .count = 1}};
        exit_on_error(vidx_search(index, &query, nullptr, discard_result, nullptr, nullptr));
    }
    return (get_monotonic_seconds() - start) / QUERY_COUNT;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 2 + MAX_SEGMENTS)
        return 2;
    vidx_index *index = open_with_one_thread(argv[1]);
    size_t set_count = 0;
    for (int64_t id = 0; set_count < QUERY_COUNT;
         id = (id + 61) % ((int64_t)MAX_SEGMENT_SETS * MAX_SEGMENTS)) {
        ids[set_count] = id;
        exit_on_error(vidx_get(index, &id, 1, store_full_set, &set_count));
    }
    vidx_host host = {.size = sizeof host, .allocate = allocate};
    vidx_schema schema = {sizeof schema, VIDX_FEATURE_SETS, .dimension = DESCRIPTOR_BYTES};
    vidx_value values[PARAMETER_COUNT] = {[MAX_FEATURES_PER_SET] = {.integer = FEATURE_COUNT}};
    vidx_context context = {sizeof context,  1, VIDX_NEON, &host, .schema = &schema,
                            .values = values};
    while (!vidx_simd_supported(context.simd))
        context.simd--;
    vidx_items sets = {sizeof sets, QUERY_COUNT, .starts = starts, .payload = descriptors};

    time_queries(index);
    printf("%g ", time_queries(index));
    printf("%g ", time_binary_searches(&context, &sets, argv + 2, argc - 2));
    double build_seconds = 0, serialize_seconds = 0;
    for (size_t first = 0; first < QUERY_COUNT - MAX_SEGMENT_SETS; first++, heap_used = 0) {
        vidx_items segment = {sizeof segment, MAX_SEGMENT_SETS, .starts = starts + first,
                              .payload = descriptors};
        void *built;
        double start = get_monotonic_seconds();
        exit_on_error(lsh1_build(&context, &segment, &built));
        double middle = get_monotonic_seconds();
        exit_on_error(
            lsh1_serialize(&context, built, &(vidx_writer){sizeof(vidx_writer), discard_bytes}));
        build_seconds += (middle - start) / (QUERY_COUNT - MAX_SEGMENT_SETS);
        serialize_seconds += (get_monotonic_seconds() - middle) / (QUERY_COUNT - MAX_SEGMENT_SETS);
    }
    printf("%g %g\n", build_seconds, serialize_seconds);
    vidx_close(index);
    return 0;
}
