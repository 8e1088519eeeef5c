/* Geometric verification: finds the mutual nearest features of two photos, and weights each match
 * by its support, the number of nearby matches that agree with it. */
#include "v2.h"

constexpr int FEATURE_BATCH_SIZE = 256;
constexpr int MAX_MATCHES = 384;
/* Hamming distances. Without keypoints to verify a match, the limit is lower. */
constexpr int MAX_DISTANCE = 64;
constexpr int MAX_UNVERIFIED_DISTANCE = 40;
/* Support up to CHANCE_SUPPORT occurs by chance, and has no weight. A match with
 * MIN_VERIFIED_SUPPORT counts as evidence. The weight saturates FULL_SUPPORT above chance. */
constexpr int CHANCE_SUPPORT = 1;
constexpr int MIN_VERIFIED_SUPPORT = 4;
constexpr int FULL_SUPPORT = 8;

static const lsh_consistency_rule consistency_rule = {.min_distance = 0.02F * 0.02F,
                                                      .max_distance = 0.25F * 0.25F,
                                                      .position_tolerance = 0.25F * 0.25F,
                                                      .transform_tolerance = 0.35F * 0.35F};

void lsh2_init_matcher(lsh2_matcher *self, const vidx_context *context) {
    self->kernels = lsh_get_kernels(context->simd);
    memset(self->selections, 0, sizeof self->selections);
    for (uint32_t table = 0; table < TABLE_COUNT; table++)
        lsh2_select_key_bits(&self->selections[table / 2], table, SLOT_BITS, table % 2 * 16);
    /* Uses cos(a + d) = 2 cos(d) cos(a) - cos(a - d), since the last bits vary between libms. */
    const double cos_one_degree = 0.9998476951563913;
    double current = 1, previous = cos_one_degree;
    for (size_t degrees = 0; degrees < 360; degrees++) {
        double next = 2 * cos_one_degree * current - previous;
        self->cosines[degrees] = (float)current;
        previous = current;
        current = next;
    }
}

static void insert_feature(uint16_t *slots, size_t feature) {
    memmove(slots + 1, slots, (SLOTS_PER_KEY - 1) * sizeof *slots);
    slots[0] = (uint16_t)feature;
}

void lsh2_hash_photo(lsh2_matcher *self, vidx_features photo) {
    size_t count = photo.count = vidx_min(photo.count, MAX_FEATURES);
    self->hashed = photo;
    memset(self->slots, 0, sizeof self->slots);
    uint32_t *keys = self->nearest;
    for (size_t table = 0; table < TABLE_COUNT; table += 2) {
        self->kernels->compute_keys(photo.descriptors, count, &self->selections[table / 2], keys);
        /* Odd tables keep the last features and even ones the first, so that full slots do not
         * exclude a feature from every table. */
        for (size_t i = 0; i < count; i++) {
            insert_feature(self->slots[table][(uint16_t)keys[count - 1 - i]], count - 1 - i);
            insert_feature(self->slots[table + 1][keys[i] >> 16], i);
        }
    }
}

/* Lists the mutual nearest neighbors in self->matches, as distance << 32 | hashed feature << 16 |
 * streamed feature. Returns their count. */
static size_t find_mutual_matches(lsh2_matcher *self, vidx_features streamed) {
    for (size_t first = 0; first < streamed.count; first += FEATURE_BATCH_SIZE) {
        size_t count = vidx_min(FEATURE_BATCH_SIZE, streamed.count - first);
        const uint8_t *descriptors = streamed.descriptors + first * DESCRIPTOR_BYTES;
        uint16_t candidates[FEATURE_BATCH_SIZE][TABLE_COUNT][SLOTS_PER_KEY];
        uint32_t keys[FEATURE_BATCH_SIZE];
        for (uint32_t table = 0; table < TABLE_COUNT; table += 2) {
            self->kernels->compute_keys(descriptors, count, &self->selections[table / 2], keys);
            for (size_t i = 0; i < count; i++) {
                memcpy(candidates[i][table], self->slots[table][(uint16_t)keys[i]],
                       sizeof **candidates);
                memcpy(candidates[i][table + 1], self->slots[table + 1][keys[i] >> 16],
                       sizeof **candidates);
            }
        }
        self->kernels->find_nearest_candidates(descriptors, count, candidates[0][0],
                                               self->hashed.descriptors, self->nearest + first);
    }
    memset(self->reverse_nearest, 0xff, self->hashed.count * sizeof *self->reverse_nearest);
    for (uint32_t i = 0; i < streamed.count; i++) {
        uint32_t *reverse_match = &self->reverse_nearest[(uint16_t)self->nearest[i]];
        *reverse_match = (uint32_t)vidx_min(*reverse_match, self->nearest[i] >> 16 << 16 | i);
    }
    size_t count = 0;
    for (uint64_t feature = 0; feature < self->hashed.count; feature++) {
        uint32_t reverse_match = self->reverse_nearest[feature];
        self->matches[count] =
            (uint64_t)(reverse_match >> 16) << 32 | feature << 16 | (uint16_t)reverse_match;
        count += reverse_match >> 16 <= MAX_DISTANCE;
    }
    return count;
}

static uint64_t get_cell_bit(float x, float y) {
    uint32_t column = (uint32_t)(8 * (x > 0 && x < 1 ? x : 0)),
             row = (uint32_t)(8 * (y > 0 && y < 1 ? y : 0));
    return UINT64_C(1) << (8 * row + column);
}

lsh2_overlap lsh2_match_photo(lsh2_matcher *self, vidx_features streamed) {
    streamed.count = vidx_min(streamed.count, MAX_FEATURES);
    size_t mutual_count = find_mutual_matches(self, streamed),
           count = vidx_min(mutual_count, MAX_MATCHES);
    lsh2_overlap overlap = {};
    if (!streamed.keypoints) {
        for (size_t i = 0; i < mutual_count; i++)
            overlap.evidence += self->matches[i] >> 32 <= MAX_UNVERIFIED_DISTANCE;
        overlap.weight = overlap.evidence;
        return overlap;
    }
    if (count < mutual_count)
        vidx_select_least(self->matches, mutual_count, count);
    float x[MAX_MATCHES], y[MAX_MATCHES], other_x[MAX_MATCHES], other_y[MAX_MATCHES],
        real[MAX_MATCHES], imaginary[MAX_MATCHES];
    for (size_t i = 0; i < count; i++) {
        vidx_keypoint hashed_keypoint = self->hashed.keypoints[(uint16_t)(self->matches[i] >> 16)];
        vidx_keypoint streamed_keypoint = streamed.keypoints[(uint16_t)self->matches[i]];
        uint32_t rotation = truncate_degrees(streamed_keypoint.angle) + 360 -
                            truncate_degrees(hashed_keypoint.angle);
        float scale = streamed_keypoint.diameter / hashed_keypoint.diameter;
        x[i] = hashed_keypoint.x;
        y[i] = hashed_keypoint.y;
        other_x[i] = streamed_keypoint.x;
        other_y[i] = streamed_keypoint.y;
        real[i] = scale * self->cosines[rotation % 360];
        imaginary[i] = scale * self->cosines[(rotation + 270) % 360];
    }
    uint32_t supports[MAX_MATCHES];
    self->kernels->count_consistent_matches(
        &(lsh_matches){count, x, y, other_x, other_y, real, imaginary}, &consistency_rule,
        supports);
    uint32_t weight = 0;
    for (size_t i = 0; i < count; i++) {
        weight += (uint32_t)vidx_min(vidx_max(supports[i], CHANCE_SUPPORT) - CHANCE_SUPPORT,
                                     FULL_SUPPORT);
        uint64_t verified_mask = -(uint64_t)(supports[i] >= MIN_VERIFIED_SUPPORT);
        overlap.evidence += verified_mask & 1;
        overlap.hashed_cells |= verified_mask & get_cell_bit(x[i], y[i]);
        overlap.streamed_cells |= verified_mask & get_cell_bit(other_x[i], other_y[i]);
    }
    overlap.weight = (double)weight / FULL_SUPPORT;
    return overlap;
}
