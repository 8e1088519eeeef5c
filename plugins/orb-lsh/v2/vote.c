/* Voting: each query feature probes one bucket of each table, and votes for the photos that have a
 * close descriptor there. Votes are integers, so the sums do not depend on their order. */
#include "v2.h"

#include <math.h>

constexpr int FEATURE_BATCH_SIZE = 16;
constexpr int PROBE_BATCH_SIZE = FEATURE_BATCH_SIZE * TABLE_COUNT;
constexpr int MEAN_BUCKET_SIZE = 6;
constexpr int MAX_BUCKET_SIZE = 64;
constexpr int MAX_DISTANCE = 56;
constexpr int MAX_CANDIDATES = PROBE_BATCH_SIZE * MAX_BUCKET_SIZE;
constexpr int ANGLE_BINS = 24;
constexpr int VOTE_UNIT = 1024;
constexpr int VERIFY_RANGE_BYTES = 4096;

/* A query reads buckets of copies until it has exceeded both of these, which bounds its time. */
constexpr size_t MIN_COPY_BUCKETS = 64;
constexpr size_t MAX_COPY_POSTINGS = 1 << 17;

typedef struct range {
    uint32_t first, end;
} range;

typedef struct candidate {
    uint32_t photo; /* its number in the snapshot */
    uint32_t feature;
} candidate;

typedef struct vote {
    uint32_t photo, weight;
    const vidx_keypoint *query_keypoint, *indexed_keypoint;
} vote;

typedef struct photo_state {
    const uint8_t *bytes;
    uint64_t verified_ranges; /* a bit for each of the first 64 ranges, once verified */
    uint32_t feature_count, indexed_count; /* indexed_count is 0 for a deleted photo */
    uint32_t segment, row;
    /* For the current query feature: distance << FEATURE_BITS | feature, or UINT32_MAX. */
    uint32_t best;
    uint32_t histogram_number; /* 1 + its index in `histograms`, or 0 */
} photo_state;

struct lsh2_vote_accumulator {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    uint32_t prefix_bits, max_bucket_size;
    const uint32_t *first_photo;
    photo_state *photos;
    range *ranges; /* [segment][probe] */
    uint32_t (*histograms)[ANGLE_BINS];
    uint32_t *histogram_photos;
    size_t histogram_count;
    uint32_t *copy_votes;   /* the part of each histogram that came from buckets of copies */
    uint32_t *close_photos; /* scratch: the photos whose `best` is set */
    size_t copy_bucket_count, copy_posting_count; /* read for the current query */
    bool is_overfull[PROBE_BATCH_SIZE];
    float weights[MAX_DISTANCE + 1];
    uint32_t keys[TABLE_COUNT][MAX_FEATURES / 2];

    candidate candidates[MAX_CANDIDATES + MAX_BUCKET_SIZE];
    const uint8_t *query_descriptors[MAX_CANDIDATES + MAX_BUCKET_SIZE],
        *indexed_descriptors[MAX_CANDIDATES + MAX_BUCKET_SIZE];
    uint16_t distances[MAX_CANDIDATES];
    vote pending[MAX_CANDIDATES]; /* until their keypoints arrive in the cache */
    size_t pending_count;
};

vidx_status lsh2_create_vote_accumulator(const vidx_context *context, const vidx_snapshot *snapshot,
                                         const uint32_t *first_photo,
                                         lsh2_vote_accumulator **accumulator) {
    lsh2_vote_accumulator *self;
    size_t photo_count = first_photo[snapshot->segment_count];
    VIDX_ALLOCATE(context, self, 1);
    self->context = context;
    self->snapshot = snapshot;
    self->first_photo = first_photo;
    VIDX_ALLOCATE(context, self->ranges, (size_t)snapshot->segment_count * PROBE_BATCH_SIZE);
    VIDX_ALLOCATE(context, self->photos, photo_count);
    VIDX_ALLOCATE(context, self->histograms, photo_count);
    VIDX_ALLOCATE(context, self->histogram_photos, photo_count);
    VIDX_ALLOCATE(context, self->copy_votes, photo_count);
    VIDX_ALLOCATE(context, self->close_photos, photo_count);
    uint64_t posting_count = 0;
    for (uint32_t i = 0; i < snapshot->segment_count; i++) {
        const vidx_segment *segment = snapshot->segments[i];
        const vidx_items *items = segment->items;
        for (uint32_t row = 0; row < items->count; row++) {
            uint32_t indexed_count = vidx_has_row(segment->live, row)
                                         ? lsh2_count_indexed_features(context, items, row)
                                         : 0;
            self->photos[self->first_photo[i] + row] = (photo_state){
                items->payload + items->starts[row] * vidx_unit_bytes(context->schema),
                0,
                (uint32_t)(items->starts[row + 1] - items->starts[row]),
                indexed_count,
                i,
                row,
                UINT32_MAX,
                0};
            posting_count += indexed_count;
        }
    }
    /* The shortest prefix that leaves a few postings in an average bucket. */
    for (self->prefix_bits = 8;
         self->prefix_bits < KEY_BITS && posting_count >> self->prefix_bits > MEAN_BUCKET_SIZE;)
        self->prefix_bits++;
    /* Longer keys make bucket sizes less uniform. */
    self->max_bucket_size = (uint32_t)vidx_max(
        MAX_BUCKET_SIZE / 2,
        MAX_BUCKET_SIZE - vidx_min(MAX_BUCKET_SIZE, 4 * (KEY_BITS - self->prefix_bits)));
    /* Close to exp(-(distance / 32)^2), without libm, whose last bits vary. */
    for (int distance = 0; distance <= MAX_DISTANCE; distance++) {
        float root = 1 - (float)(distance * distance) / (32 * 32 * 16), squared = root * root;
        self->weights[distance] =
            squared * squared * squared * squared * (squared * squared * squared * squared);
    }
    *accumulator = self;
    return VIDX_OK;
}

/* Nearly every cell is short enough for a fixed number of steps, which need no branch. */
static inline uint32_t find_lower_bound(const uint32_t *postings, range cell, uint64_t value) {
    constexpr int SHORT_CELL = 32;
    size_t first = cell.first, end = cell.end;
    if (first == end)
        return cell.first;
    while (end - first >= SHORT_CELL) {
        size_t half = (end - first) / 2, below = -(size_t)(postings[first + half] < value);
        first += half & below;
        end -= (half - 1) & ~below;
    }
#pragma GCC unroll 5
    for (size_t step = SHORT_CELL / 2; step; step /= 2) {
        size_t next = vidx_min(first + step, end);
        first += (next - first) & -(size_t)(postings[next - 1] < value);
    }
    return (uint32_t)first;
}

/* Three passes, so that the cache misses of each overlap. */
static void find_buckets(const lsh2_vote_accumulator *self, const lsh2_segment *segment,
                         const uint32_t *prefixes, size_t probe_count, range *ranges) {
    uint32_t suffix_bits = KEY_BITS - segment->cell_bits,
             feature_ref_bits = segment->row_bits + FEATURE_BITS;
    uint32_t width = UINT32_C(1) << (KEY_BITS - self->prefix_bits);
    for (size_t probe = 0; probe < probe_count; probe++)
        __builtin_prefetch(segment->cell_offsets[probe % TABLE_COUNT] +
                           (prefixes[probe] >> suffix_bits));
    for (size_t probe = 0; probe < probe_count; probe++) {
        const uint32_t *cell_offsets = segment->cell_offsets[probe % TABLE_COUNT];
        ranges[probe] = (range){cell_offsets[prefixes[probe] >> suffix_bits],
                                cell_offsets[((prefixes[probe] + width - 1) >> suffix_bits) + 1]};
        __builtin_prefetch(segment->tables[probe % TABLE_COUNT] + ranges[probe].first);
        __builtin_prefetch(segment->tables[probe % TABLE_COUNT] + ranges[probe].end);
    }
    for (size_t probe = 0; self->prefix_bits > segment->cell_bits && probe < probe_count; probe++) {
        const uint32_t *postings = segment->tables[probe % TABLE_COUNT];
        uint64_t suffix = prefixes[probe] & ((UINT32_C(1) << suffix_bits) - 1);
        ranges[probe] = (range){
            find_lower_bound(postings, ranges[probe], suffix << feature_ref_bits),
            find_lower_bound(postings, ranges[probe], (suffix + width) << feature_ref_bits)};
    }
}

static const vidx_items *get_photo_items(const lsh2_vote_accumulator *self,
                                         const photo_state *photo) {
    return self->snapshot->segments[photo->segment]->items;
}

static void verify_range(const lsh2_vote_accumulator *self, photo_state *photo,
                         uint64_t range_index) {
    uint64_t start = range_index * VERIFY_RANGE_BYTES,
             end = photo->feature_count * vidx_unit_bytes(self->context->schema);
    vidx_payload(self->context, get_photo_items(self, photo),
                 (uint64_t)(photo->bytes - get_photo_items(self, photo)->payload) + start,
                 vidx_min(VERIFY_RANGE_BYTES, end - start));
    photo->verified_ranges |= range_index < 64 ? UINT64_C(1) << range_index : 0;
}

/* Returns a descriptor or keypoint. Only the ranges that are read have their hashes verified. */
static inline const uint8_t *get_feature_bytes(const lsh2_vote_accumulator *self,
                                               photo_state *photo, uint64_t offset) {
    uint64_t range_index = offset / VERIFY_RANGE_BYTES;
    if (__builtin_expect(range_index >= 64 || !(photo->verified_ranges >> range_index & 1), 0))
        verify_range(self, photo, range_index);
    return photo->bytes + offset;
}

/* Iterates over the part of a bucket that is in one segment. */
typedef struct posting_iterator {
    const uint32_t *next, *end;
    const photo_state *photos; /* of the segment */
    uint32_t first_photo, row_count, row_mask;
} posting_iterator;

static inline posting_iterator iterate_postings(const lsh2_vote_accumulator *self,
                                                uint32_t segment_index, size_t probe) {
    const vidx_segment *segment = self->snapshot->segments[segment_index];
    const lsh2_segment *tables = segment->file->state;
    const uint32_t *postings = tables->tables[probe % TABLE_COUNT];
    range bucket = self->ranges[segment_index * PROBE_BATCH_SIZE + probe];
    uint32_t first_photo = self->first_photo[segment_index];
    return (posting_iterator){postings + bucket.first,    postings + bucket.end,
                              self->photos + first_photo, first_photo,
                              segment->items->count,      (UINT32_C(1) << tables->row_bits) - 1};
}

/* Skips deleted and invalid postings. Returns false at the end. */
static inline bool read_next_posting(posting_iterator *iterator, candidate *result) {
    while (iterator->next < iterator->end) {
        uint32_t posting = *iterator->next++, row = posting >> FEATURE_BITS & iterator->row_mask;
        *result = (candidate){iterator->first_photo + row, posting % MAX_FEATURES};
        if (row < iterator->row_count && result->feature < iterator->photos[row].indexed_count)
            return true;
    }
    return false;
}

static inline void set_candidate(lsh2_vote_accumulator *self, size_t index,
                                 const uint8_t *descriptor, candidate posting) {
    self->candidates[index] = posting;
    self->query_descriptors[index] = descriptor;
    self->indexed_descriptors[index] = get_feature_bytes(
        self, &self->photos[posting.photo], (uint64_t)posting.feature * DESCRIPTOR_BYTES);
    __builtin_prefetch(self->indexed_descriptors[index]);
}

/* Appends a bucket's live postings to the `count` candidates, unless it has over max_bucket_size,
 * which makes it uninformative. Returns the new count. */
static size_t append_bucket(lsh2_vote_accumulator *self, size_t probe, const uint8_t *descriptor,
                            size_t count) {
    const vidx_snapshot *snapshot = self->snapshot;
    size_t initial_count = count, min_live_count = 0;
    for (uint32_t i = 0; i < snapshot->segment_count; i++) {
        range bucket = self->ranges[i * PROBE_BATCH_SIZE + probe];
        min_live_count += snapshot->segments[i]->live ? 0 : bucket.end - bucket.first;
    }
    self->is_overfull[probe] = true;
    if (min_live_count > self->max_bucket_size)
        return initial_count;
    for (uint32_t i = 0; i < snapshot->segment_count; i++) {
        posting_iterator iterator = iterate_postings(self, i, probe);
        for (candidate posting; read_next_posting(&iterator, &posting);) {
            if (count - initial_count == self->max_bucket_size)
                return initial_count;
            set_candidate(self, count++, descriptor, posting);
        }
    }
    self->is_overfull[probe] = false;
    return count;
}

static uint32_t *get_histogram(lsh2_vote_accumulator *self, uint32_t photo_number) {
    photo_state *photo = &self->photos[photo_number];
    if (!photo->histogram_number) {
        memset(self->histograms[self->histogram_count], 0, sizeof *self->histograms);
        self->histogram_photos[self->histogram_count] = photo_number;
        self->copy_votes[self->histogram_count] = 0;
        photo->histogram_number = (uint32_t)++self->histogram_count;
    }

    return self->histograms[photo->histogram_number - 1];
}

/* Updates each photo's `best` from candidates `first` to `end`. Appends the new photos to the
 * `count` in close_photos, and returns their total. */
static inline uint32_t find_closest_features(lsh2_vote_accumulator *self, size_t first, size_t end,
                                             uint32_t count) {
    uint32_t *photos = self->close_photos;
    for (size_t i = first; i < end; i++) {
        if (self->distances[i] > MAX_DISTANCE)
            continue;
        photo_state *photo = &self->photos[self->candidates[i].photo];
        if (photo->best == UINT32_MAX)
            photos[count++] = self->candidates[i].photo;
        photo->best = (uint32_t)vidx_min(photo->best, (uint32_t)self->distances[i] << FEATURE_BITS |
                                                          self->candidates[i].feature);
    }
    return count;
}

/* Creates the vote for the photo's `best` feature, and resets `best`. */
static inline vote create_vote(lsh2_vote_accumulator *self, uint32_t photo_number,
                               const vidx_keypoint *keypoint, float scale) {
    photo_state *photo = &self->photos[photo_number];
    vote result = {photo_number, (uint32_t)(scale * self->weights[photo->best >> FEATURE_BITS]),
                   keypoint, nullptr};
    if (keypoint)
        result.indexed_keypoint = (const vidx_keypoint *)get_feature_bytes(
            self, photo,
            (uint64_t)photo->feature_count * DESCRIPTOR_BYTES +
                photo->best % MAX_FEATURES * sizeof *keypoint);
    __builtin_prefetch(result.indexed_keypoint);
    photo->best = UINT32_MAX;
    return result;
}

/* A feature gives each photo one vote, for its closest descriptor. If its weights sum to more than
 * 1, they are divided by the square root of that sum, which discounts ambiguous features. */
static void cast_votes(lsh2_vote_accumulator *self, const vidx_keypoint *keypoint, size_t first,
                       size_t end) {
    const uint32_t *photos = self->close_photos;
    uint32_t count = find_closest_features(self, first, end, 0), total = 0;
    for (uint32_t i = 0; i < count; i++)
        total +=
            (uint32_t)(VOTE_UNIT * self->weights[self->photos[photos[i]].best >> FEATURE_BITS]);
    float scale = VOTE_UNIT / sqrtf((float)vidx_max(total, VOTE_UNIT) / VOTE_UNIT);
    for (uint32_t i = 0; i < count; i++)
        self->pending[self->pending_count++] = create_vote(self, photos[i], keypoint, scale);
}

/* Votes are binned by the rotation between the two keypoints. */
static inline void accumulate_vote(lsh2_vote_accumulator *self, vote new_vote) {
    uint32_t rotation = new_vote.query_keypoint
                            ? truncate_degrees(new_vote.indexed_keypoint->angle) + 360 -
                                  truncate_degrees(new_vote.query_keypoint->angle)
                            : 0;
    get_histogram(self, new_vote.photo)[rotation % 360 * ANGLE_BINS / 360] += new_vote.weight;
}

static void accumulate_pending_votes(lsh2_vote_accumulator *self) {
    for (size_t i = 0; i < self->pending_count; i++)
        accumulate_vote(self, self->pending[i]);
    self->pending_count = 0;
}

/* Whether an overfull bucket is filled by copies of a few photos, and not by a common descriptor.
 * Features are ordered by response, so a feature has nearly the same relative index in every copy,
 * whereas those of unrelated photos are uniform. This reads no descriptor, usually stops early, and
 * does not depend on the order of the postings. */
static bool is_copy_bucket(const lsh2_vote_accumulator *self, size_t probe) {
    uint64_t occupied_bins = 0;
    uint32_t bin_count = 0;
    for (uint32_t i = 0; i < self->snapshot->segment_count; i++) {
        posting_iterator iterator = iterate_postings(self, i, probe);
        for (candidate posting; read_next_posting(&iterator, &posting);) {
            uint32_t bin = 64 * posting.feature / self->photos[posting.photo].indexed_count;
            bin_count += !(occupied_bins >> bin & 1);
            occupied_bins |= UINT64_C(1) << bin;
            if (bin_count > self->max_bucket_size / 2)
                return false;
        }
    }
    return true;
}

/* find_closest_features for a bucket of any size. It overwrites the candidates. */
static uint32_t scan_copy_bucket(lsh2_vote_accumulator *self, size_t probe,
                                 const uint8_t *descriptor) {
    constexpr size_t CHUNK_SIZE = 256;
    uint32_t photo_count = 0;
    for (uint32_t i = 0; i < self->snapshot->segment_count; i++) {
        posting_iterator iterator = iterate_postings(self, i, probe);
        while (iterator.next < iterator.end) {
            size_t count = 0;
            for (candidate posting; count < CHUNK_SIZE && read_next_posting(&iterator, &posting);)
                set_candidate(self, count++, descriptor, posting);
            lsh_get_kernels(self->context->simd)
                ->compute_hamming_distances(self->query_descriptors, self->indexed_descriptors,
                                            count, self->distances);
            photo_count = find_closest_features(self, 0, count, photo_count);
            self->copy_posting_count += count;
        }
    }
    self->copy_bucket_count++;
    return photo_count;
}

/* Casts a feature's votes in the first of its buckets of copies that has a close descriptor; the
 * other tables would list the same copies. Each gets a full vote, as it would if it were unique. */
static void cast_copy_votes(lsh2_vote_accumulator *self, size_t first_probe,
                            const uint8_t *descriptor, const vidx_keypoint *keypoint) {
    if (self->copy_bucket_count >= MIN_COPY_BUCKETS &&
        self->copy_posting_count >= MAX_COPY_POSTINGS)
        return;
    uint32_t photo_count = 0;
    for (size_t probe = first_probe; !photo_count && probe < first_probe + TABLE_COUNT; probe++)
        if (self->is_overfull[probe] && is_copy_bucket(self, probe))
            photo_count = scan_copy_bucket(self, probe, descriptor);
    for (uint32_t i = 0; i < photo_count; i++) {
        vote new_vote = create_vote(self, self->close_photos[i], keypoint, VOTE_UNIT);
        accumulate_vote(self, new_vote);
        self->copy_votes[self->photos[new_vote.photo].histogram_number - 1] += new_vote.weight;
    }
}

static bool has_mostly_copy_votes(const lsh2_vote_accumulator *self, size_t histogram_index) {
    uint64_t total = 0;
    for (size_t bin = 0; bin < ANGLE_BINS; bin++)
        total += self->histograms[histogram_index][bin];
    return self->copy_votes[histogram_index] > total / 2;
}

/* True votes agree on the rotation, and chance ones are uniform. Returns the largest sum of two
 * adjacent bins, minus its expectation under a uniform distribution. */
static double compute_peak_above_chance(const uint32_t *histogram) {
    uint64_t total = 0, peak = 0;
    for (size_t bin = 0; bin < ANGLE_BINS; bin++) {
        total += histogram[bin];
        peak = vidx_max(peak, (uint64_t)histogram[bin] + histogram[(bin + 1) % ANGLE_BINS]);
    }
    return ((double)peak - 2.0 * (double)total / ANGLE_BINS) / VOTE_UNIT;
}

void lsh2_collect_votes(lsh2_vote_accumulator *self, vidx_features query, vidx_topk *unique_hits,
                        vidx_topk *copy_hits) {
    const vidx_context *context = self->context;
    const vidx_snapshot *snapshot = self->snapshot;
    /* A vote needs its feature in both photos. Indexed features cost only space, so twice as many
     * are indexed as vote. */
    size_t feature_count =
        vidx_min(query.count, vidx_divide_up(context->values[INDEXED_FEATURES].integer, 2));
    self->histogram_count = self->pending_count = self->copy_bucket_count =
        self->copy_posting_count = 0;
    for (uint32_t table = 0; table < TABLE_COUNT; table++)
        lsh2_compute_keys(context, query.descriptors, feature_count, table, self->keys[table]);
    for (size_t first = 0; first < feature_count; first += FEATURE_BATCH_SIZE) {
        size_t batch_size = vidx_min(FEATURE_BATCH_SIZE, feature_count - first),
               ends[FEATURE_BATCH_SIZE] = {}, count = 0;
        uint32_t prefixes[PROBE_BATCH_SIZE], dropped_bits = KEY_BITS - self->prefix_bits;
        for (size_t probe = 0; probe < batch_size * TABLE_COUNT; probe++)
            prefixes[probe] = self->keys[probe % TABLE_COUNT][first + probe / TABLE_COUNT] >>
                              dropped_bits << dropped_bits;
        for (uint32_t i = 0; i < snapshot->segment_count; i++)
            find_buckets(self, snapshot->segments[i]->file->state, prefixes,
                         batch_size * TABLE_COUNT, self->ranges + i * PROBE_BATCH_SIZE);
        for (size_t probe = 0; probe < batch_size * TABLE_COUNT; probe++)
            ends[probe / TABLE_COUNT] = count = append_bucket(
                self, probe, query.descriptors + (first + probe / TABLE_COUNT) * DESCRIPTOR_BYTES,
                count);
        accumulate_pending_votes(self);
        lsh_get_kernels(context->simd)
            ->compute_hamming_distances(self->query_descriptors, self->indexed_descriptors, count,
                                        self->distances);
        for (size_t i = 0; i < batch_size; i++)
            cast_votes(self, query.keypoints ? &query.keypoints[first + i] : nullptr,
                       i ? ends[i - 1] : 0, ends[i]);
        for (size_t i = 0; i < batch_size; i++)
            cast_copy_votes(self, i * TABLE_COUNT,
                            query.descriptors + (first + i) * DESCRIPTOR_BYTES,
                            query.keypoints ? &query.keypoints[first + i] : nullptr);
    }
    accumulate_pending_votes(self);
    for (size_t i = 0; i < self->histogram_count; i++) {
        photo_state *photo = &self->photos[self->histogram_photos[i]];
        const vidx_segment *segment = snapshot->segments[photo->segment];
        photo->histogram_number = 0;
        if (vidx_has_row(segment->allow, photo->row))
            vidx_topk_offer(has_mostly_copy_votes(self, i) ? copy_hits : unique_hits,
                            compute_peak_above_chance(self->histograms[i]) / (double)feature_count,
                            segment, photo->segment, photo->row);
    }
}
