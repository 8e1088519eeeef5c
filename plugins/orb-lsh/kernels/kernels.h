/* The SIMD kernels of orb-lsh. Every level gives the same bits as the scalar reference. */
#pragma once

#include <vidx/bytes.h>

constexpr int LSH_CANDIDATE_COUNT = 16;

/* The bits of a 256-bit descriptor that form a key: key bit b is set if descriptor[byte[b]] &
 * mask[b] is nonzero. Unused key bits have a zero mask. */
typedef struct lsh_bit_selection {
    uint8_t byte[32];
    uint8_t mask[32];
} lsh_bit_selection;

/* Feature matches between two images. Each has a keypoint in both images, and the rotation and
 * scaling between their neighborhoods, as the complex number that maps a displacement in the first
 * image to the displacement in the second. */
typedef struct lsh_matches {
    size_t count;
    const float *x, *y, *other_x, *other_y, *real, *imaginary;
} lsh_matches;

/* Match j is consistent with match i if their distance in the first image is from min_distance to
 * max_distance; if i's rotation and scaling predict j's second keypoint to within
 * position_tolerance of that distance; and if j's rotation and scaling are within the relative
 * transform_tolerance of i's. All four values are squared. */
typedef struct lsh_consistency_rule {
    float min_distance, max_distance, position_tolerance, transform_tolerance;
} lsh_consistency_rule;

typedef struct lsh_kernels {
    /* keys[i] = the selected bits of descriptor i. */
    void (*compute_keys)(const uint8_t *descriptors, size_t count,
                         const lsh_bit_selection *selection, uint32_t *keys);
    /* nearest[i] = the minimum of (Hamming distance << 16 | candidate) over the LSH_CANDIDATE_COUNT
     * candidates of descriptor i, which are indices into `others`. */
    void (*find_nearest_candidates)(const uint8_t *descriptors, size_t count,
                                    const uint16_t *candidates, const uint8_t *others,
                                    uint32_t *nearest);
    /* distances[i] = the Hamming distance between the 256-bit descriptors a[i] and b[i]. Prefetches
     * the descriptors of `b`. */
    void (*compute_hamming_distances)(const uint8_t *const *a, const uint8_t *const *b,
                                      size_t count, uint16_t *distances);
    /* support_counts[i] = the number of other matches that are consistent with match i. */
    void (*count_consistent_matches)(const lsh_matches *matches, const lsh_consistency_rule *rule,
                                     uint32_t *support_counts);
} lsh_kernels;

/* Returns the scalar kernels for a level that this build lacks. */
const lsh_kernels *lsh_get_kernels(vidx_simd level);
