/* Included last by scalar.c and vector.c, so that no level can omit a kernel. The kernels here are
 * plain C, which the compiler vectorizes for each level. */

static inline uint32_t compute_hamming_distance(const uint8_t *a, const uint8_t *b) {
    uint32_t bits = 0;
    for (size_t offset = 0; offset < 32; offset += sizeof(uint64_t))
        bits += (uint32_t)__builtin_popcountll(vidx_get_u64(a + offset) ^ vidx_get_u64(b + offset));
    return bits;
}

#if VECTOR_BYTES != 64 /* narrower vectors are no faster than the scalar bit count */
static inline uint32_t find_nearest_candidate(const uint8_t *descriptor, const uint16_t *candidates,
                                              const uint8_t *others) {
    uint32_t best = UINT32_MAX;
    for (size_t j = 0; j < LSH_CANDIDATE_COUNT; j++) {
        uint32_t packed = compute_hamming_distance(descriptor, others + (size_t)32 * candidates[j])
                              << 16 |
                          candidates[j];
        best = packed < best ? packed : best;
    }
    return best;
}
#endif

static void find_nearest_candidates(const uint8_t *restrict descriptors, size_t count,
                                    const uint16_t *restrict candidates,
                                    const uint8_t *restrict others, uint32_t *restrict nearest) {
    for (size_t i = 0; i < count; i++)
        nearest[i] = find_nearest_candidate(descriptors + 32 * i,
                                            candidates + LSH_CANDIDATE_COUNT * i, others);
}

static void compute_hamming_distances(const uint8_t *const *a, const uint8_t *const *b,
                                      size_t count, uint16_t *distances) {
    constexpr int PREFETCH_DISTANCE = 24;
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(b[vidx_min(i + PREFETCH_DISTANCE, count - 1)]);
        __builtin_prefetch(b[vidx_min(i + PREFETCH_DISTANCE, count - 1)] + 31);
        distances[i] = (uint16_t)compute_hamming_distance(a[i], b[i]);
    }
}

static void count_consistent_matches(const lsh_matches *matches, const lsh_consistency_rule *rule,
                                     uint32_t *support_counts) {
    const lsh_matches m = *matches;
    const lsh_consistency_rule limits = *rule;
    for (size_t i = 0; i < m.count; i++) {
        float real = m.real[i], imaginary = m.imaginary[i],
              squared_scale = real * real + imaginary * imaginary;
        float x = m.x[i], y = m.y[i], other_x = m.other_x[i], other_y = m.other_y[i];
        float position_tolerance = limits.position_tolerance * squared_scale,
              transform_tolerance = limits.transform_tolerance * squared_scale;
        uint32_t support = 0;
        for (size_t j = 0; j < m.count; j++) {
            float dx = m.x[j] - x, dy = m.y[j] - y, squared_distance = dx * dx + dy * dy;
            float error_x = m.other_x[j] - other_x - (real * dx - imaginary * dy);
            float error_y = m.other_y[j] - other_y - (imaginary * dx + real * dy);
            float real_difference = m.real[j] - real,
                  imaginary_difference = m.imaginary[j] - imaginary;
            support +=
                (squared_distance >= limits.min_distance) &
                (squared_distance <= limits.max_distance) &
                (error_x * error_x + error_y * error_y <= position_tolerance * squared_distance) &
                (real_difference * real_difference + imaginary_difference * imaginary_difference <=
                 transform_tolerance);
        }
        support_counts[i] = support;
    }
}

const lsh_kernels KERNEL_TABLE(lsh) = {
    .compute_keys = compute_keys,
    .find_nearest_candidates = find_nearest_candidates,
    .compute_hamming_distances = compute_hamming_distances,
    .count_consistent_matches = count_consistent_matches,
};
