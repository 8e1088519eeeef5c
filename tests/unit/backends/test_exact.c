/* Seeded property tests: the exact backends give the ids and score bits of flat. */
#include "../support.h"

#include <stdio.h>
#include <stdlib.h>

/* ASan makes these tests far slower. A third of the seeds still covers every dimension twice. */
constexpr uint64_t SEED_DIVISOR = __has_feature(address_sanitizer) ? 3 : 1;

constexpr int QUERY_COUNT = 12;

typedef struct dataset {
    generator random;
    size_t row_count, dimension, query_count;
    float *vectors; /* the rows, then the queries */
} dataset;

static uint64_t draw_below(dataset *self, uint64_t bound) {
    return random_below(&self->random, bound);
}

static float *get_vector(const dataset *self, size_t row) {
    return self->vectors + row * self->dimension;
}

/* Makes some vectors copies of others, exact or with one value changed by 1 ulp. */
static void insert_ties(dataset *self) {
    for (size_t row = 1; row < self->row_count + self->query_count; row++) {
        if (draw_below(self, 3))
            continue;
        float *copy = get_vector(self, row),
              *perturbed_value = copy + draw_below(self, self->dimension);
        memcpy(copy, get_vector(self, draw_below(self, vidx_min(row, 20))),
               self->dimension * sizeof *copy);
        if (draw_below(self, 2))
            *perturbed_value =
                nextafterf(*perturbed_value, draw_below(self, 2) ? INFINITY : -INFINITY);
    }
}

static void compare_searches(dataset *self, vidx_index *indexes[2], const int64_t *ids) {
    vidx_queries queries = {.vectors = get_vector(self, self->row_count),
                            .count = self->query_count,
                            .dimension = (uint32_t)self->dimension};
    int64_t *allowed_ids = calloc(self->row_count, sizeof *allowed_ids);
    size_t allowed_count = 0;
    for (size_t row = 0, selectivity = 1 + draw_below(self, 1 + draw_below(self, 300));
         row < self->row_count; row++)
        if (draw_below(self, selectivity) == 0)
            allowed_ids[allowed_count++] = ids[row];
    const uint64_t k_values[] = {1, 10, 1 + draw_below(self, 2 * self->row_count)};
    for (size_t variant = 0; variant < 5; variant++) {
        vidx_search_options options = {.k = k_values[variant % 3]};
        if (variant == 3)
            options.k = 5;
        if (variant == 4) { /* a radius that is exactly some hit's score */
            search_results nearest = run_search(indexes[0], queries, options);
            options = (vidx_search_options){
                .has_radius = true,
                .radius = nearest.count ? nearest.hits[draw_below(self, nearest.count)].score : 0};
            free_search_results(nearest);
        }
        search_results results[2];
        for (int i = 0; i < 2; i++) {
            if (variant == 3)
                ASSERT_OK(vidx_filter_new(allowed_ids, allowed_count, &options.filter));
            results[i] = run_search(indexes[i], queries, options);
            vidx_filter_free(options.filter);
        }
        CU_ASSERT(are_results_equal(results[0], results[1]));
        free_search_results(results[0]);
        free_search_results(results[1]);
        queries.count = variant % 2 ? self->query_count : 1 + draw_below(self, 2);
    }
    free(allowed_ids);
}

/* Adds the rows to flat at once, and to the candidate in batches of random size, with some
 * removals. */
static void check_against_flat(dataset *self, const char *metric, const char *settings,
                               uint64_t seed) {
    unsigned failure_count = CU_get_number_of_failures();
    set_simd_level(draw_below(self, 6));
    vidx_index *indexes[2] = {
        create_index("flat", create_config("index.backend=flat index.metric=%s", metric)),
        create_index("candidate",
                     create_config("index.metric=%s index.maintenance=manual index.threads=%d %s",
                                   metric, 1 + (int)draw_below(self, 3), settings))};
    int64_t *ids = calloc(self->row_count, sizeof *ids);
    for (size_t row = 0; row < self->row_count; row++)
        ids[row] = seed % 2 ? (int64_t)row : (int64_t)(vidx_scramble(row) >> 1);
    for (int i = 0; i < 2; i++) {
        for (size_t first = 0, count; first < self->row_count; first += count) {
            count = i && draw_below(self, 2)
                        ? 1 + draw_below(self, 1 + draw_below(self, self->row_count - first))
                        : self->row_count - first;
            vidx_add_options options = {
                .size = sizeof options, .ids = ids + first, .id_count = count};
            ASSERT_OK(vidx_add_vectors(indexes[i], get_vector(self, first), count,
                                       (uint32_t)self->dimension, &options, nullptr));
        }
        uint64_t removed_count;
        ASSERT_OK(vidx_remove(
            indexes[i], &(vidx_selection){.ids = ids, .count = seed % 3 ? 0 : self->row_count / 3},
            &removed_count));
    }
    compare_searches(self, indexes, ids);
    ASSERT_OK(vidx_verify(indexes[1]));
    if (CU_get_number_of_failures() != failure_count)
        fprintf(stderr, "seed %d differs: %zu x %zu, %s\n", (int)seed, self->row_count,
                self->dimension, metric);
    vidx_close(indexes[0]);
    vidx_close(indexes[1]);
    free(ids);
    free(self->vectors);
}

static void scale_to_squared_norm(float *values, size_t count, double squared_norm) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(values[i] * sqrt(squared_norm / sum));
}

static void test_hn_exact_1_equals_flat() {
    static const size_t dimensions[] = {2, 3, 17, 64, 100, 128, 785};
    for (uint64_t seed = 0; seed < get_seed_count(42 / SEED_DIVISOR); seed++) {
        dataset self = {create_generator(seed), 0, dimensions[seed % COUNT_OF(dimensions)],
                        QUERY_COUNT, nullptr};
        self.row_count = 1 + draw_below(&self, self.dimension > 200 ? 300 : 3000);
        size_t major_dims = seed % 4 < 2 ? 8u << seed % 4 : 1 + draw_below(&self, 40);
        major_dims = vidx_min(major_dims, self.dimension - 1);
        double alpha = 1.0 / (2 << draw_below(&self, 6));
        self.vectors = generate_vectors(&self.random, self.row_count + QUERY_COUNT, self.dimension);
        /* A shared minor part makes the bound tight, and a narrow cone makes the scores close. */
        bool is_bound_tight = draw_below(&self, 3) == 0, has_close_scores = draw_below(&self, 2),
             has_norm_error = draw_below(&self, 2);
        for (size_t row = 0; row < self.row_count + QUERY_COUNT; row++) {
            float *vector = get_vector(&self, row);
            if (is_bound_tight && row)
                memcpy(vector + major_dims, self.vectors + major_dims,
                       (self.dimension - major_dims) * sizeof *vector);
            vector[0] += has_close_scores ? 50 : 0;
            scale_to_squared_norm(vector, major_dims,
                                  (1 - alpha) *
                                      (1 + has_norm_error * 0.0019 * random_uniform(&self.random)));
            scale_to_squared_norm(vector + major_dims, self.dimension - major_dims,
                                  alpha *
                                      (1 + has_norm_error * 0.0019 * random_uniform(&self.random)));
        }
        insert_ties(&self);
        char settings[128];
        snprintf(settings, sizeof settings,
                 "index.backend=hn-exact/1 hn-exact.major_dims=%zu hn-exact.alpha=%g", major_dims,
                 alpha);
        check_against_flat(&self, "ip", settings, seed);
    }
}

/* The variance decays over the dimensions at a random rate, so that every kind of per-segment
 * transform is selected. */
static void generate_clusters(dataset *self) {
    size_t total = self->row_count + self->query_count, cluster_count = 1 + draw_below(self, 40),
           dimension = self->dimension;
    double decay = (double[]){0, 1, 1, 3}[draw_below(self, 4)],
           cluster_radius = (double[]){1, 0.3, 1e-3}[draw_below(self, 3)];
    float *centers = generate_vectors(&self->random, cluster_count, dimension);
    self->vectors = generate_vectors(&self->random, total, dimension);
    for (size_t j = 0; j < dimension; j++) {
        double scale = pow((double)(1 + j * 7 % dimension), -decay);
        for (size_t row = 0; row < total; row++)
            get_vector(self, row)[j] =
                (float)(scale * (centers[row % cluster_count * dimension + j] +
                                 cluster_radius * get_vector(self, row)[j]));
    }
    free(centers);
}

enum {
    PLAIN,
    OFFSET,
    TINY,
    HUGE_SCALE,
    OUTLIERS,
    MIXED_SCALES,
    INTEGERS,
    MOSTLY_DUPLICATES,
    SHIFTED_QUERIES,
    DISTORTION_COUNT
};

static void distort_vectors(dataset *self, uint64_t distortion) {
    for (size_t row = 0; row < self->row_count + self->query_count; row++) {
        float *vector = get_vector(self, row), factor = 1, shift = distortion == OFFSET ? 10000 : 0;
        if (distortion == TINY || distortion == HUGE_SCALE)
            factor = distortion == TINY ? 1e-41f : 1.5e38f;
        if ((distortion == OUTLIERS &&
             (draw_below(self, 200) == 0 || row == self->row_count + 1)) ||
            distortion == MIXED_SCALES)
            factor = ldexpf(1, (int)draw_below(self, 240) - 120);
        if (distortion == SHIFTED_QUERIES && row >= self->row_count)
            shift = 3 * random_uniform(&self->random);
        bool is_zero = true;
        for (size_t j = 0; j < self->dimension; j++) {
            vector[j] = distortion == INTEGERS ? roundf(3 * vector[j]) : vector[j] * factor + shift;
            if (distortion == MOSTLY_DUPLICATES && row % 97)
                vector[j] = self->vectors[j];
            is_zero &= fabsf(vector[j]) < 1e-44f;
        }
        vector[0] = is_zero ? 1e-43f : vector[0]; /* cosine rejects zero vectors */
    }
}

static void check_distortions(const char *settings, bool is_large) {
    static const size_t dimensions[] = {1, 3, 33, 64, 100, 128, 130, 200, 385, 785, 17};
    static const char *const metrics[] = {"l2", "ip", "cosine"};
    for (uint64_t seed = 0; seed < get_seed_count(81 / SEED_DIVISOR); seed++) {
        dataset self = {create_generator(seed), 0, dimensions[seed % COUNT_OF(dimensions)],
                        QUERY_COUNT, nullptr};
        self.row_count = is_large && draw_below(&self, 3)
                             ? 4200 + draw_below(&self, self.dimension > 200 ? 500 : 5000)
                             : 1 + draw_below(&self, is_large ? 1500 : 600);
        generate_clusters(&self);
        distort_vectors(&self, seed / 3 % DISTORTION_COUNT);
        insert_ties(&self);
        check_against_flat(&self, metrics[seed % 3], settings, vidx_scramble(seed) >> 40);
    }
}

static void test_hn_exact_2_equals_flat() {
    check_distortions("index.backend=hn-exact/2", true);
}

static void test_buffer_merge_equals_flat() {
    check_distortions(
        "index.backend=buffer-merge buffer-merge.main=flat buffer-merge.merge_threshold=400",
        false);
}

/* Large enough for threads to share one query. */
static void test_hn_exact_2_equals_flat_when_threads_share_a_query() {
    for (uint64_t seed = 0; seed < 3; seed++) {
        dataset self = {create_generator(seed), 140000, 64, 2, nullptr};
        generate_clusters(&self);
        insert_ties(&self);
        check_against_flat(&self, seed ? "l2" : "ip", "index.backend=hn-exact/2 index.threads=3",
                           3 * seed + 1);
    }
}

CU_TestInfo exact_tests[] = {
    {"hn-exact/2 equals flat", test_hn_exact_2_equals_flat},
    {"hn-exact/2 equals flat when threads share a query",
     test_hn_exact_2_equals_flat_when_threads_share_a_query},
    {"hn-exact/1 equals flat", test_hn_exact_1_equals_flat},
    {"buffer-merge equals flat", test_buffer_merge_equals_flat},
    CU_TEST_INFO_NULL,
};
