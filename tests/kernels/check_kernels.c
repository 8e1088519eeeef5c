/* Compares the kernels of the SDK and of each plugin, at every SIMD level that this CPU supports,
 * with their scalar references: bit for bit, on seeded inputs. With --time it also measures them.
 * It has no external dependency, so it cross-compiles. */
#include "../../plugins/hn-exact/kernels/kernels.h"
#include "../../plugins/ivfpq/kernels/kernels.h"
#include "../../plugins/orb-lsh/kernels/kernels.h"
#include "../clock.h"
#include "../random.h"

#include <stdio.h>
#include <stdlib.h>
#include <vidx/kernels.h>

constexpr int TRIAL_COUNT = 300;
constexpr int RESULT_BYTES = 1 << 17;
constexpr int MAX_ARRAYS = 16;

/* Arrays are allocated at their exact size, so that a sanitizer sees any overrun. */
typedef struct test_state {
    const vidx_kernels *kernels;
    const hn_kernels *hn;
    const ivf_kernels *ivf;
    const lsh_kernels *lsh;
    generator random;
    int code_limit;
    int repeat_count;
    void *arrays[MAX_ARRAYS];
    size_t array_count, result_bytes;
    uint8_t result[RESULT_BYTES];
    double seconds;
} test_state;

#define TIMED(self, statement)                                                                     \
    do {                                                                                           \
        (self)->seconds -= get_monotonic_seconds();                                                \
        for (int repeat = 0; repeat < (self)->repeat_count; repeat++)                              \
            (statement);                                                                           \
        (self)->seconds += get_monotonic_seconds();                                                \
    } while (0)

static void *generate_bytes(test_state *self, size_t count) {
    uint8_t *bytes = self->arrays[self->array_count++] = calloc(count, 1);
    /* Only inputs of extreme values make the sums saturate. */
    bool is_extreme = random_below(&self->random, 4) == 0;
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)(is_extreme ? 255 * random_below(&self->random, 2)
                                        : random_below(&self->random, 256));
    return bytes;
}

static float *generate_floats(test_state *self, size_t count, int max_exponent) {
    float *floats = generate_bytes(self, count * sizeof *floats);
    int exponent = (int)random_below(&self->random, max_exponent + 140) - 140;
    for (size_t i = 0; i < count; i++)
        floats[i] =
            ldexpf(random_uniform(&self->random), exponent - (int)random_below(&self->random, 8));
    return floats;
}

static int8_t *generate_query_codes(test_state *self, size_t count) {
    int8_t *codes = generate_bytes(self, count);
    for (size_t i = 0; i < count; i++)
        codes[i] = (int8_t)((uint8_t)codes[i] * 2 * self->code_limit / 255 - self->code_limit);
    return codes;
}

static size_t generate_size(test_state *self, size_t max_size) {
    return 1 + random_below(&self->random, max_size);
}

static void record_result(test_state *self, const void *bytes, size_t length) {
    memcpy(self->result + self->result_bytes, bytes, length);
    self->result_bytes += length;
}

static void test_reference_sums(test_state *self) {
    size_t dimension = generate_size(self, 800);
    const float *a = generate_floats(self, dimension, 127),
                *b = generate_floats(self, dimension, 127);
    double sums[4];
    TIMED(self, sums[0] = self->kernels->dot(a, b, dimension));
    TIMED(self, sums[1] = self->kernels->squared_distance(a, b, dimension));
    TIMED(self, sums[2] = self->kernels->dot_and_square(a, b, dimension, &sums[3]));
    record_result(self, sums, sizeof sums);
    for (vidx_metric metric = VIDX_L2; metric <= VIDX_COSINE; metric++) {
        const float *rows[] = {b, a, a, b, b, a};
        double batch_sums[2][6] = {{0}};
        self->kernels->reference_sums(metric, a, rows, generate_size(self, 6), dimension,
                                      batch_sums[0], batch_sums[1]);
        record_result(self, batch_sums, sizeof batch_sums);
    }
}

static void test_quantize(test_state *self) {
    size_t count = generate_size(self, 300);
    const float *values = generate_floats(self, count, 60);
    uint8_t *codes = generate_bytes(self, count);
    int zero_point = VIDX_CODE_ZERO * (int)random_below(&self->random, 2);
    vidx_quantised quantized = {};
    TIMED(self, quantized =
                    self->kernels->quantise(values, count, 0, self->code_limit, zero_point, codes));
    double squared_error = 0;
    for (size_t i = 0; i < count; i++)
        squared_error +=
            pow(values[i] - (double)quantized.step * (int8_t)(codes[i] - zero_point), 2);
    if (sqrt(squared_error) > quantized.error) {
        printf("quantise reports an error bound of %g, expected at least %g\n", quantized.error,
               sqrt(squared_error));
        exit(1);
    }
    record_result(self, &quantized, sizeof quantized);
    record_result(self, codes, count);
}

static void test_compute_keys(test_state *self) {
    size_t count = generate_size(self, 100);
    const uint8_t *descriptors = generate_bytes(self, 32 * count);
    uint32_t *keys = generate_bytes(self, count * sizeof *keys);
    lsh_bit_selection selection;
    for (int bit = 0; bit < 32; bit++) {
        selection.byte[bit] = (uint8_t)random_below(&self->random, 32);
        selection.mask[bit] = (uint8_t)(1 << random_below(&self->random, 9));
    }
    TIMED(self, self->lsh->compute_keys(descriptors, count, &selection, keys));
    record_result(self, keys, count * sizeof *keys);
}

static void test_tile_distances(test_state *self) {
    size_t tile_count = generate_size(self, 20), pair_count = generate_size(self, 10),
           row_count = tile_count * TILE_ROWS;
    const uint8_t *codes = generate_bytes(self, row_count * 2 * pair_count),
                  *query = generate_bytes(self, 2 * pair_count);
    uint16_t *distances = generate_bytes(self, row_count * sizeof *distances);
    uint16_t *minima = generate_bytes(self, tile_count * sizeof *minima);
    TIMED(self, self->hn->compute_tile_distances(codes, tile_count, pair_count, query, distances,
                                                 minima));
    uint32_t row_mask =
        self->hn->mask_distances(distances, distances[random_below(&self->random, TILE_ROWS)]);
    record_result(self, distances, row_count * sizeof *distances);
    record_result(self, minima, tile_count * sizeof *minima);
    record_result(self, &row_mask, sizeof row_mask);
}

static void test_code_dots(test_state *self) {
    constexpr int STORED_ROWS = 20;
    size_t width = generate_size(self, 6) * VIDX_CODE_ALIGNMENT, count = generate_size(self, 40);
    const uint8_t *codes = generate_bytes(self, STORED_ROWS * width);
    const int8_t *query = generate_query_codes(self, width);
    uint32_t *rows = generate_bytes(self, count * sizeof *rows);
    int32_t *sums = generate_bytes(self, count * sizeof *sums);
    for (size_t i = 0; i < count; i++)
        rows[i] %= STORED_ROWS;
    TIMED(self, self->kernels->code_dots(codes, width, rows, count, query, width, count % 2, sums));
    record_result(self, sums, count * sizeof *sums);
}

static void test_prune_tiles(test_state *self) {
    constexpr int TILES = 3;
    constexpr int QUERIES = 4;
    constexpr int COEFFICIENTS_OFFSET = 12;
    constexpr int CODES_OFFSET = 24;
    hn_level level = {.width = 4 * generate_size(self, 20),
                      .is_first = random_below(&self->random, 2),
                      .coefficients_offset = COEFFICIENTS_OFFSET,
                      .codes_offset = CODES_OFFSET};
    size_t record_bytes = hn_get_record_bytes(&level), stride = CODES_OFFSET + level.width,
           count = generate_size(self, 30);
    uint8_t *records = generate_bytes(self, TILES * record_bytes);
    uint8_t *queries = (uint8_t *)generate_query_codes(self, QUERIES * stride);
    for (size_t tile = 0; tile < TILES; tile++)
        for (size_t offset = (size_t)level.width * TILE_ROWS; offset < record_bytes; offset += 4)
            vidx_put_u32(records + tile * record_bytes + offset,
                         0x3f003f00 | (uint32_t)(random_below(&self->random, 1 << 24) & 0xff00ff));
    for (size_t query = 0; query < QUERIES; query++) {
        for (size_t offset = 0; offset < CODES_OFFSET; offset += 4)
            vidx_put_f32(queries + query * stride + offset, random_uniform(&self->random));
        vidx_put_u32(queries + query * stride + CODES_OFFSET - 4,
                     (uint32_t)random_below(&self->random, 1000));
    }
    level.records = records;
    level.steps = (const float[TILES]){1e-5f, 3e-6f, 1e-7f};
    hn_tile_query *pairs = generate_bytes(self, count * sizeof *pairs);
    float *partials = generate_floats(self, count * TILE_ROWS, 1);
    uint32_t *row_masks = generate_bytes(self, count * sizeof *row_masks);
    for (size_t i = 0; i < count; i++)
        pairs[i] = (hn_tile_query){i && random_below(&self->random, 4) ? pairs[i - 1].tile
                                                                       : pairs[i].tile % TILES,
                                   (uint32_t)(pairs[i].query % QUERIES * stride)};
    size_t result_count = 0;
    TIMED(self,
          result_count = self->hn->prune_tiles(&level, queries, pairs, count, partials, row_masks));
    uint32_t row_mask = vidx_get_u32(generate_bytes(self, sizeof row_mask)), slots[TILE_ROWS];
    float selected_partials[TILE_ROWS];
    size_t selected_count = self->hn->select_rows(
        generate_floats(self, TILE_ROWS, 1), records + (size_t)level.width * TILE_ROWS,
        &(hn_threshold){0, 1, -1}, 64, &row_mask, selected_partials, slots);
    record_result(self, &row_mask, sizeof row_mask);
    record_result(self, selected_partials, selected_count * sizeof *selected_partials);
    record_result(self, slots, selected_count * sizeof *slots);
    record_result(self, pairs, result_count * sizeof *pairs);
    record_result(self, partials, result_count * TILE_ROWS * sizeof *partials);
    record_result(self, row_masks, result_count * sizeof *row_masks);
}

static void test_multiply_panel(test_state *self) {
    size_t rows = generate_size(self, 20), depth = generate_size(self, 50);
    bool is_transposed = random_below(&self->random, 2);
    const float *a = generate_floats(self, rows * depth, 50),
                *panel = generate_floats(self, depth * VIDX_PANEL_COLUMNS, 50);
    float *out = generate_bytes(self, rows * VIDX_PANEL_COLUMNS * sizeof *out);
    TIMED(self, self->kernels->multiply_panel(a, rows, is_transposed ? 1 : depth,
                                              is_transposed ? rows : 1, depth, panel, out,
                                              VIDX_PANEL_COLUMNS));
    record_result(self, out, rows * VIDX_PANEL_COLUMNS * sizeof *out);
}

static void test_element_wise(test_state *self) {
    size_t count = generate_size(self, 200);
    const float *values = generate_floats(self, count, 1),
                *origin = generate_floats(self, count, 1);
    float *out = generate_bytes(self, count * sizeof *out);
    TIMED(self, self->kernels->recentre(values, count, 1 / 3.0, origin, 1024, out));
    TIMED(self, self->kernels->add_scaled(out, values, count, 0.3f));
    float max_magnitude = self->kernels->largest(values, 1, count, 0);
    record_result(self, &max_magnitude, sizeof max_magnitude);
    record_result(self, out, count * sizeof *out);
    int32_t distance =
        self->ivf->compute_byte_distance((const uint8_t *)values, (const uint8_t *)origin, count);
    record_result(self, &distance, sizeof distance);
    TIMED(self, self->ivf->widen_bytes((const uint8_t *)values, count, -128, out));
    record_result(self, out, count * sizeof *out);
}

static void test_hamming(test_state *self) {
    constexpr int MAX_COUNT = 100;
    constexpr int CANDIDATES = LSH_CANDIDATE_COUNT;
    constexpr int DESCRIPTOR_BYTES = 32;
    size_t count = generate_size(self, MAX_COUNT);
    const uint8_t *queries = generate_bytes(self, count * DESCRIPTOR_BYTES),
                  *others = generate_bytes(self, count * DESCRIPTOR_BYTES);
    const uint8_t *a[MAX_COUNT], *b[MAX_COUNT];
    uint16_t candidates[MAX_COUNT * CANDIDATES], distances[MAX_COUNT];
    uint32_t nearest[MAX_COUNT];
    for (size_t i = 0; i < count * CANDIDATES; i++) {
        candidates[i] = (uint16_t)random_below(&self->random, count);
        a[i / CANDIDATES] = queries + i / CANDIDATES * DESCRIPTOR_BYTES;
        b[i / CANDIDATES] = others + (size_t)candidates[i] * DESCRIPTOR_BYTES;
    }
    TIMED(self, self->lsh->compute_hamming_distances(a, b, count, distances));
    TIMED(self, self->lsh->find_nearest_candidates(queries, count, candidates, others, nearest));
    record_result(self, distances, count * sizeof *distances);
    record_result(self, nearest, count * sizeof *nearest);
}

static void test_consistent_matches(test_state *self) {
    constexpr int MAX_COUNT = 200;
    size_t count = generate_size(self, MAX_COUNT);
    float columns[6][MAX_COUNT];
    uint32_t support_counts[MAX_COUNT];
    for (size_t i = 0; i < 6 * count; i++)
        columns[i % 6][i / 6] = random_uniform(&self->random);
    lsh_matches matches = {count,      columns[0], columns[1], columns[2],
                           columns[3], columns[4], columns[5]};
    TIMED(self, self->lsh->count_consistent_matches(
                    &matches, &(lsh_consistency_rule){0.01f, 1, 1, 1}, support_counts));
    record_result(self, support_counts, count * sizeof *support_counts);
}

static void test_byte_products(test_state *self) {
    uint32_t count = generate_size(self, 3) * VIDX_BYTE_PANEL, depth = 4 * generate_size(self, 30);
    size_t row_count = generate_size(self, 9);
    vidx_byte_columns columns = {generate_bytes(self, (size_t)count * depth), .count = count,
                                 .depth = depth};
    columns.steps = generate_floats(self, count, 1);
    columns.biases = generate_floats(self, count, 1);
    self->code_limit = VIDX_ROW_CODE_LIMIT;
    const int8_t *codes = generate_query_codes(self, row_count * depth);
    vidx_byte_row rows[9];
    for (size_t i = 0; i < row_count; i++)
        rows[i] = (vidx_byte_row){codes + i * depth, random_uniform(&self->random), -77};
    float *out = generate_bytes(self, row_count * count * sizeof *out), minima[VIDX_BYTE_PANEL];
    uint32_t *indices = generate_bytes(self, (count + VIDX_SPARE_LANES) * sizeof *indices);
    size_t result_count = 0;
    TIMED(self, self->kernels->byte_products(&columns, rows, row_count, out));
    TIMED(self, self->ivf->find_lane_minima(out, count, minima));
    TIMED(self, result_count = self->kernels->places_between(out, count, out[0], out[1], indices));
    record_result(self, out, row_count * count * sizeof *out);
    record_result(self, minima, sizeof minima);
    record_result(self, indices, result_count * sizeof *indices);
    size_t value_count = generate_size(self, count - VIDX_SPARE_LANES),
           k = generate_size(self, value_count);
    out[0] = INFINITY;
    out[value_count / 2] = out[value_count / 3];
    float kth_smallest = 0;
    TIMED(self, kth_smallest = self->kernels->kth_least(out, value_count, k));
    record_result(self, &kth_smallest, sizeof kth_smallest);
}

static void test_selection(test_state *self) {
    size_t count = generate_size(self, 200), capacity = count + VIDX_SPARE_LANES, result_count = 0;
    size_t padded_count = vidx_round_up(count, VIDX_RANKED_TOGETHER);
    float *values = generate_floats(self, capacity, 1), limit = values[count / 2];
    uint32_t *tags = generate_bytes(self, capacity * sizeof *tags),
             *ranks = generate_bytes(self, padded_count * sizeof *ranks);
    const int32_t *rank_values = generate_bytes(self, padded_count * sizeof *rank_values);
    TIMED(self, self->kernels->count_below(rank_values, count, ranks));
    record_result(self, ranks, count * sizeof *ranks);
    values[count / 3] = NAN;
    TIMED(self, result_count = self->kernels->keep_within(values, count % 2 ? tags : nullptr, count,
                                                          limit, values, tags));
    record_result(self, values, result_count * sizeof *values);
    record_result(self, tags, result_count * sizeof *tags);
}

static void test_codebooks(test_state *self) {
    size_t codeword_count = random_below(&self->random, 2) ? 16 : 256,
           width = generate_size(self, 9);
    const float *values = generate_floats(self, width * PQ8_TILE_ROWS, 1);
    const float *codebook = generate_floats(self, width * codeword_count, 1);
    const float *half_squared_norms = generate_floats(self, codeword_count, -100);
    uint8_t codes[PQ8_TILE_ROWS];
    float *tables = generate_bytes(self, 3 * codeword_count * sizeof *tables);
    const uint32_t widths[] = {width / 2, 0, width - width / 2};
    TIMED(self, self->ivf->find_nearest_codewords(values, width, codebook, half_squared_norms,
                                                  codeword_count, codes));
    TIMED(self,
          self->ivf->compute_lookup_tables(values, codebook, widths, 3, codeword_count, tables));
    record_result(self, codes, sizeof codes);
    record_result(self, tables, 3 * codeword_count * sizeof *tables);
}

static void test_scan(test_state *self, bool is_pq4) {
    constexpr int SLOTS = 192;
    constexpr int RANGES = 3;
    uint32_t subvector_count = is_pq4 ? 8 * generate_size(self, 48) : generate_size(self, 256);
    size_t tile_rows = is_pq4 ? PQ4_TILE_ROWS : PQ8_TILE_ROWS,
           code_bytes = is_pq4 ? subvector_count / 2 : subvector_count;
    size_t entry_count = (size_t)subvector_count * (is_pq4 ? 16 : 256);
    uint8_t *tiles = generate_bytes(self, SLOTS * (code_bytes + 4)),
            *tables = generate_bytes(self, entry_count);
    for (size_t i = 0; is_pq4 && i < entry_count; i++)
        tables[i] /= 2;
    for (size_t slot = 0; slot < SLOTS; slot++)
        vidx_put_f32(tiles + pq_get_slot_offsets(slot, tile_rows, code_bytes).header,
                     random_uniform(&self->random));
    pq_scan scan = {
        tiles, tables, subvector_count, generate_size(self, 17), 64 * (int32_t)subvector_count,
        1e-5f, 0.5f};
    pq_slot_range ranges[RANGES];
    for (size_t i = 0; i < RANGES; i++) {
        uint32_t end = generate_size(self, SLOTS);
        ranges[i] = (pq_slot_range){random_below(&self->random, end), end, (float)i / 8};
    }
    float costs[RANGES * SLOTS + VIDX_SPARE_LANES];
    uint32_t slots[RANGES * SLOTS + VIDX_SPARE_LANES];
    size_t result_count = 0;
    TIMED(self, result_count = (is_pq4 ? self->ivf->scan_pq4
                                       : self->ivf->scan_pq8)(&scan, ranges, RANGES, costs, slots));
    record_result(self, costs, result_count * sizeof *costs);
    record_result(self, slots, result_count * sizeof *slots);
}

static void test_scan_pq4(test_state *self) {
    test_scan(self, true);
}

static void test_scan_pq8(test_state *self) {
    test_scan(self, false);
}

static const struct {
    const char *name;
    void (*run)(test_state *);
} tests[] = {
    {"reference sums", test_reference_sums},
    {"quantise", test_quantize},
    {"compute_keys", test_compute_keys},
    {"tile_distances", test_tile_distances},
    {"code_dots", test_code_dots},
    {"prune_tiles", test_prune_tiles},
    {"multiply_panel", test_multiply_panel},
    {"element-wise", test_element_wise},
    {"hamming", test_hamming},
    {"consistency", test_consistent_matches},
    {"byte_products", test_byte_products},
    {"selection", test_selection},
    {"codebooks", test_codebooks},
    {"scan_pq4", test_scan_pq4},
    {"scan_pq8", test_scan_pq8},
};

static bool matches_scalar(void (*test)(test_state *), vidx_simd level, int repeat_count,
                           double *speedup) {
    static test_state runs[2];
    runs[0].seconds = runs[1].seconds = 0;
    for (uint64_t seed = 0; seed < TRIAL_COUNT; seed++) {
        for (test_state *current = runs; current < runs + 2; current++) {
            vidx_simd run_level = current == runs ? VIDX_SCALAR : level;
            current->kernels = vidx_kernels_at(run_level);
            current->hn = hn_get_kernels(run_level);
            current->ivf = ivf_get_kernels(run_level);
            current->lsh = lsh_get_kernels(run_level);
            current->code_limit = vidx_kernels_at(level)->query_code_limit;
            current->random = create_generator(seed);
            current->repeat_count = repeat_count;
            current->result_bytes = 0;
            test(current);
            while (current->array_count)
                free(current->arrays[--current->array_count]);
        }
        if (runs[0].result_bytes != runs[1].result_bytes ||
            memcmp(runs[0].result, runs[1].result, runs[0].result_bytes) != 0)
            return false;
    }
    *speedup = runs[0].seconds / runs[1].seconds;
    return true;
}

int main(int argc, char **argv) {
    static const char *const names[] = VIDX_SIMD_NAMES;
    bool is_timing = argc > 1 && strcmp(argv[1], "--time") == 0;
    int passed_count = 0, failed_count = 0;
    for (vidx_simd level = VIDX_AVX2; level <= VIDX_NEON; level++) {
        for (size_t i = 0; vidx_simd_supported(level) && i < sizeof tests / sizeof *tests; i++) {
            double speedup = 0;
            bool is_identical = matches_scalar(tests[i].run, level, is_timing ? 100 : 1, &speedup);
            printf("%-10s %-16s %s", names[level], tests[i].name, is_identical ? "ok" : "DIFFERS");
            if (is_timing)
                printf("  %.1fx scalar", speedup);
            putchar('\n');
            ++*(is_identical ? &passed_count : &failed_count);
        }
    }
    printf("kernels: %d passed, %d failed\n", passed_count, failed_count);
    constexpr int EXIT_SKIPPED = 77;
    return failed_count ? 1 : passed_count ? 0 : EXIT_SKIPPED;
}
