/* Computes recall, and tests which differences are significant. */
#include "compare/compare.h"

#include <math.h>
#include <vidx/topk.h>

/* A significant ratio is outside [1 / NOISE_BAND, NOISE_BAND]. The band covers effects that last
 * for an entire run, such as the placement of an index's pages in memory. */
constexpr double NOISE_BAND = 1.05;
/* A truth file may have been ranked in float32. */
constexpr double FILE_TIE_TOLERANCE = 1e-6;

const variant_state *get_baseline(const comparison *self) {
    FOR_EACH (variant, self->variants, self->variant_count)
        if (!variant->failure)
            return variant;
    return nullptr;
}

id_set create_id_set(size_t capacity) {
    id_set set = {};
    ALLOCATE(set.ids, capacity);
    ALLOCATE(set.is_matched, capacity);
    return set;
}

void id_set_fill(id_set *self, const int64_t *ids, size_t count) {
    self->count = count;
    memset(self->is_matched, false, count * sizeof *self->is_matched);
    qsort(memcpy(self->ids, ids, count * sizeof *ids), count, sizeof *ids, vidx_compare_ids);
}

bool id_set_take(id_set *self, int64_t id) {
    const int64_t *entry = bsearch(&id, self->ids, self->count, sizeof id, vidx_compare_ids);
    if (!entry || self->is_matched[entry - self->ids])
        return false;
    return self->is_matched[entry - self->ids] = true;
}

/* Sets *is_tie if the exact score of `id` equals that of `last_id`, the last true neighbor. The
 * backend's own scores may be estimates, so they are not used. */
static vidx_status check_tie(const comparison *self, vidx_index *source, size_t query, int64_t id,
                             int64_t last_id, bool *is_tie) {
    double scores[2];
    vidx_status status = vidx_score_items(source, self->vectors + query * self->dimension,
                                          self->dimension, (int64_t[]){id, last_id}, 2, scores);
    *is_tie =
        status == VIDX_OK && fabs(scores[0] - scores[1]) <=
                                 (self->truth_path ? FILE_TIE_TOLERANCE : 0) * fabs(scores[1]);
    /* A backend may return an id that does not exist. */
    return status == VIDX_NOT_FOUND || status == VIDX_BAD_INPUT ? VIDX_OK : status;
}

/* A query's recall is its count of correct hits divided by min(k, count of true neighbors). */
static vidx_status compute_recalls(const comparison *self, vidx_index *source,
                                   variant_state *variant, bool *is_correct) {
    id_set hits = create_id_set(self->k),
           neighbors = create_id_set(self->has_photos ? self->item_count : self->k);
    for (size_t query = 0; query < self->query_count; query++, is_correct += self->k) {
        const int64_t *ids = variant->runs[0].ids + query * self->k,
                      *truth = self->truth + self->truth_offsets[query];
        size_t true_count = self->truth_offsets[query + 1] - self->truth_offsets[query],
               correct_count = 0;
        id_set_fill(&hits, ids, variant->runs[0].counts[query]);
        id_set_fill(&neighbors, truth, true_count);
        for (size_t i = 0; true_count && i < variant->runs[0].counts[query]; i++) {
            is_correct[i] = id_set_take(&neighbors, ids[i]);
            if (!is_correct[i] && !self->has_photos)
                TRY(check_tie(self, source, query, ids[i], truth[true_count - 1], &is_correct[i]));
            is_correct[i] &= id_set_take(&hits, ids[i]); /* not a duplicate */
            correct_count += is_correct[i];
        }
        size_t max_correct = vidx_min(true_count, self->k);
        variant->recalls[query] =
            max_correct ? (double)vidx_min(correct_count, max_correct) / (double)max_correct : NAN;
    }
    return VIDX_OK;
}

/* Student's t for a two-sided 99% interval: a table, and then the Cornish-Fisher series. */
static double get_t_quantile(size_t degrees_of_freedom) {
    static const double table[] = {63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250};
    double n = (double)degrees_of_freedom;
    return degrees_of_freedom <= COUNT_OF(table)
               ? table[degrees_of_freedom - 1]
               : 2.5758 + 4.917 / n + 8.84 / (n * n) + 14 / (n * n * n);
}

/* Returns the mean of paired differences, with its confidence interval. Skips NaN. */
static paired_difference estimate_difference(const double *values, const double *baseline,
                                             size_t count, bool as_ratio) {
    double mean = 0, sum_of_squares = 0;
    size_t sample_count = 0;
    for (size_t i = 0; i < count; i++) {
        double value = as_ratio ? log(values[i] / (baseline ? baseline[i] : 1))
                                : values[i] - (baseline ? baseline[i] : 0);
        if (isnan(value))
            continue;
        double delta = value - mean;
        mean += delta / (double)++sample_count;
        sum_of_squares += delta * (value - mean);
    }
    double margin =
        sample_count > 1
            ? get_t_quantile(sample_count - 1) *
                  sqrt(sum_of_squares / (double)(sample_count - 1) / (double)sample_count)
            : INFINITY;
    if (as_ratio)
        return (paired_difference){sample_count > 0, exp(mean), exp(mean - margin),
                                   exp(mean + margin), 0};
    return (paired_difference){sample_count > 0, sample_count ? mean : NAN, fmax(mean - margin, -1),
                               fmin(mean + margin, 1), 0};
}

static paired_difference compare_measurement(const comparison *self, measurement kind,
                                             const variant_state *variant,
                                             const variant_state *baseline) {
    paired_difference result =
        kind == RECALL
            ? estimate_difference(variant->recalls, baseline ? baseline->recalls : nullptr,
                                  self->query_count, false)
            : estimate_difference(variant->samples[kind],
                                  baseline ? baseline->samples[kind] : nullptr,
                                  kind == BUILD_TIME ? self->build_count : self->round_count, true);
    int direction = kind == RECALL ? (result.low > 0) - (result.high < 0)
                                   : (result.low > NOISE_BAND) - (result.high < 1 / NOISE_BAND);
    result.direction = kind == RECALL || kind == SPEED ? direction : -direction;
    return result;
}

/* Whether `variant` is significantly better in recall or speed, and worse in neither. */
static bool dominates(const comparison *self, const variant_state *variant,
                      const variant_state *other) {
    int recall = compare_measurement(self, RECALL, variant, other).direction,
        speed = compare_measurement(self, SPEED, variant, other).direction;
    return recall >= 0 && speed >= 0 && recall + speed > 0;
}

/* A side wins if each variant of every other side is dominated by one of its own. */
static bool is_winning_side(const comparison *self, char side) {
    bool has_other_side = false;
    FOR_EACH (other, self->variants, self->variant_count) {
        if (other->side == side || other->failure)
            continue;
        bool is_dominated = false;
        FOR_EACH (variant, self->variants, self->variant_count)
            is_dominated |=
                variant->side == side && !variant->failure && dominates(self, variant, other);
        if (!is_dominated)
            return false;
        has_other_side = true;
    }
    return has_other_side;
}

vidx_status score_variants(comparison *self) {
    SCOPED_INDEX(source);
    TRY(vidx_open(get_source_path(self, 0), VIDX_READ, nullptr, &source));
    ALLOCATE(self->is_correct, self->variant_count);
    for (size_t i = 0; i < self->variant_count; i++) {
        variant_state *variant = &self->variants[i];
        ALLOCATE(variant->recalls, self->query_count);
        ALLOCATE(self->is_correct[i], self->query_count * self->k);
        for (size_t query = 0; query < self->query_count; query++)
            variant->recalls[query] = NAN;
        if (self->truth && !variant->failure)
            TRY(compute_recalls(self, source, variant, self->is_correct[i]));
    }
    const variant_state *baseline = get_baseline(self);
    FOR_EACH (variant, self->variants, self->variant_count) {
        for (measurement kind = RECALL; kind < MEASUREMENT_COUNT && !variant->failure; kind++) {
            variant->values[kind] = compare_measurement(self, kind, variant, nullptr).estimate;
            if (variant != baseline)
                variant->differences[kind] = compare_measurement(self, kind, variant, baseline);
        }
        if (!self->winner && self->truth && is_winning_side(self, variant->side))
            self->winner = variant;
    }
    return VIDX_OK;
}
