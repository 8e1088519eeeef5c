/* orb-lsh/1 against a brute-force implementation of its definition. */
#include "../support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

constexpr int TABLE_COUNT = 6;
constexpr int SET_COUNT = 45;
constexpr int MAX_FEATURES = 40;
constexpr int MAX_SAMPLED_FEATURES = 30;
constexpr int GROUP_COUNT = 3;
constexpr int DUPLICATE_COUNT = 2;

typedef struct feature_set {
    uint8_t descriptors[MAX_FEATURES][32];
    uint32_t keys[MAX_SAMPLED_FEATURES][TABLE_COUNT];
    int feature_count, sampled_count;
    int64_t id;
    bool is_removed;
} feature_set;

static feature_set sets[SET_COUNT];

static uint32_t compute_reference_key(const uint8_t *descriptor, int table) {
    uint32_t key = 0;
    for (int bit = 0; bit < 24; bit++) {
        int bit_index = (41 * table + 11 * bit) % 256;
        key |= (uint32_t)(descriptor[bit_index / 8] >> bit_index % 8 & 1) << bit;
    }
    return key;
}

static void test_reference_has_the_golden_keys() {
    static const uint32_t golden[TABLE_COUNT] = {0x13bc2d, 0x6b0d70, 0x7a7f83,
                                                 0x6e9312, 0x972c14, 0x294611};
    uint8_t descriptor[32];
    for (int i = 0; i < 32; i++)
        descriptor[i] = (uint8_t)(37 * i + 11);
    for (int table = 0; table < TABLE_COUNT; table++)
        CU_ASSERT_EQUAL(compute_reference_key(descriptor, table), golden[table]);
}

static int count_bucket_postings(int table, uint32_t key) {
    int posting_count = 0;
    for (const feature_set *set = sets; set < sets + SET_COUNT; set++)
        for (int feature = 0; !set->is_removed && feature < set->sampled_count; feature++)
            posting_count += set->keys[feature][table] == key;
    return posting_count;
}

static void compute_reference_evidence(const feature_set *query, int max_postings,
                                       uint32_t evidence[SET_COUNT]) {
    for (int feature = 0; feature < query->sampled_count; feature++) {
        bool collides[SET_COUNT] = {false};
        for (int table = 0; table < TABLE_COUNT; table++) {
            uint32_t key = query->keys[feature][table];
            for (int i = 0, is_bucket_used = count_bucket_postings(table, key) <= max_postings;
                 is_bucket_used && i < SET_COUNT; i++)
                for (int other = 0; other < sets[i].sampled_count; other++)
                    collides[i] |= sets[i].keys[other][table] == key;
        }
        for (int i = 0; i < SET_COUNT; i++)
            evidence[i] += collides[i];
    }
}

static bool is_candidate(int query, int other, const vidx_search_options *options) {
    bool is_same_group = query % GROUP_COUNT == other % GROUP_COUNT;
    bool is_same_source = (query <= DUPLICATE_COUNT && other <= DUPLICATE_COUNT);
    return other != query && !sets[other].is_removed &&
           !(options->exclude_same_source && is_same_source) &&
           (!options->group || other % GROUP_COUNT == *options->group - '0') &&
           (options->scope == VIDX_ANY_GROUP ||
            is_same_group == (options->scope == VIDX_SAME_GROUP));
}

static int compare_hits(const void *left, const void *right) {
    const vidx_hit *a = left, *b = right;
    return a->evidence != b->evidence ? (int)b->evidence - (int)a->evidence
                                      : (a->id > b->id) - (a->id < b->id);
}

static size_t check_query(vidx_index *index, int query, int max_postings,
                          vidx_search_options options) {
    uint32_t evidence[SET_COUNT] = {};
    vidx_hit hits[SET_COUNT];
    uint64_t queries[SET_COUNT];
    search_results expected = {hits, queries, 0};
    compute_reference_evidence(&sets[query], max_postings, evidence);
    for (int i = 0; i < SET_COUNT; i++) {
        queries[i] = (uint64_t)sets[query].id;
        if (is_candidate(query, i, &options) && evidence[i] >= vidx_max(1, options.min_evidence))
            hits[expected.count++] =
                (vidx_hit){.score = (double)evidence[i] / sets[query].sampled_count,
                           .id = sets[i].id,
                           .evidence = evidence[i]};
    }
    qsort(hits, expected.count, sizeof *hits, compare_hits);
    expected.count = vidx_min(expected.count, options.k);
    search_results actual = run_search(
        index, (vidx_queries){.items = &(vidx_selection){.ids = &sets[query].id, .count = 1}},
        options);
    CU_ASSERT(are_results_equal(expected, actual));
    free_search_results(actual);
    return expected.count;
}

/* Descriptors are noisy copies of a few landmarks, some far more common than others. */
static void generate_feature_set(generator *random, feature_set *self) {
    *self = (feature_set){.feature_count = (int)random_below(random, MAX_FEATURES + 1)};
    self->sampled_count = (int)vidx_min(self->feature_count, MAX_SAMPLED_FEATURES);
    for (int feature = 0; feature < self->feature_count; feature++) {
        uint8_t *descriptor = self->descriptors[feature];
        generator landmark = create_generator(random_below(random, 1 + random_below(random, 150)));
        for (int i = 0; i < 32; i++)
            descriptor[i] = (uint8_t)random_below(&landmark, 256);
        for (uint64_t flip_count = random_below(random, 16); flip_count--;)
            descriptor[random_below(random, 32)] ^= 1 << random_below(random, 8);
        for (int table = 0; feature < MAX_SAMPLED_FEATURES && table < TABLE_COUNT; table++)
            self->keys[feature][table] = compute_reference_key(descriptor, table);
    }
}

/* Trailing spaces in the header make the file's hash differ without changing its descriptors. */
static void add_feature_set(vidx_index *index, int set_index, int padding_length) {
    const feature_set *self = &sets[set_index];
    char path[32], header[256], group[] = {(char)('0' + set_index % GROUP_COUNT), '\0'};
    snprintf(path, sizeof path, "sets/%d.npy", set_index);
    int length = snprintf(header, sizeof header,
                          "{'descr': '|u1', 'fortran_order': False, 'shape': (%d, 32)}%*s\n",
                          self->feature_count, padding_length, "");
    FILE *file = fopen(path, "wb");
    CU_ASSERT_FATAL(file != nullptr);
    fprintf(file, "\x93NUMPY\1%c%c%c%s", 0, length, 0, header);
    fwrite(self->descriptors, 32, self->feature_count, file);
    fclose(file);
    vidx_add_options options = {
        .size = sizeof options, .ids = &self->id, .id_count = 1, .group = group};
    ASSERT_OK(vidx_add_files(index, (const char *[]){path}, 1, &options, nullptr));
}

static void test_backend_equals_the_reference() {
    mkdir("sets", 0777);
    for (uint64_t seed = 0; seed < 4; seed++) {
        generator random = create_generator(seed);
        int max_postings = seed % 2 ? 5 : 256;
        set_simd_level(seed);
        vidx_index *index = create_index(
            "orb", create_config("index.backend=orb-lsh/1 orb-lsh.max_features_per_set=%d "
                                 "orb-lsh.max_bucket_postings=%d",
                                 MAX_SAMPLED_FEATURES, max_postings));
        for (int i = 0; i < SET_COUNT; i++) {
            if (i && i <= DUPLICATE_COUNT)
                sets[i] = sets[0];
            else
                generate_feature_set(&random, &sets[i]);
            sets[i].id = seed < 2 ? i : (int64_t)(vidx_scramble(i) >> 1);
            add_feature_set(index, i, i <= DUPLICATE_COUNT ? 0 : i);
        }
        for (int i = 7; i < SET_COUNT; i += 7) {
            uint64_t removed_count;
            ASSERT_OK(vidx_remove(index, &(vidx_selection){.ids = &sets[i].id, .count = 1},
                                  &removed_count));
            sets[i].is_removed = true;
        }
        const vidx_search_options variants[] = {{.k = 256},
                                                {.k = 3},
                                                {.k = 2, .exclude_same_source = true},
                                                {.k = 9, .min_evidence = 3},
                                                {.k = 9, .group = "1"},
                                                {.k = 9, .scope = VIDX_SAME_GROUP},
                                                {.k = 9, .scope = VIDX_OTHER_GROUPS, .group = "2"}};
        size_t hit_count = 0;
        for (int query = 0; query < SET_COUNT; query++)
            for (size_t i = 0; !sets[query].is_removed && i < COUNT_OF(variants); i++)
                hit_count += check_query(index, query, max_postings, variants[i]);
        CU_ASSERT(hit_count > 500);
        ASSERT_OK(vidx_verify(index));
        vidx_close(index);
    }
}

CU_TestInfo orb_lsh_tests[] = {
    {"the reference has the golden keys", test_reference_has_the_golden_keys},
    {"orb-lsh/1 equals the reference", test_backend_equals_the_reference},
    CU_TEST_INFO_NULL,
};
