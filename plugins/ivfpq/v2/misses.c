/* Predicts how many results a scan's cost limit excluded, from the errors of the candidates that it
 * kept. The calibrated margins do not apply to a query that is unlike the items.
 *
 * A candidate's gap is how far its estimate is below the limit. Its true cost plus its gap is a
 * sample of the true cost of a row that is estimated at the limit. Those costs are modeled as
 * normal, and the candidates' estimates as the lower tail of another normal distribution. */
#include "v2.h"

/* The integration over the excluded rows, in standard deviations of the error. */
constexpr float STEP = 0.25f;
constexpr int STEP_COUNT = 40;

/* A larger rate comes from tied estimates, not from the density of the rows. */
constexpr float MAX_GROWTH_RATE = 3;

/* The relative error is under 1%, and the result has the same bits on every machine. */
static float approximate_exp(float value) {
    float biased_log2 = fminf(fmaxf(value * (float)M_LOG2E, -100), 100) + 127;
    uint32_t exponent = (uint32_t)biased_log2, bits = exponent << 23;
    float fraction = biased_log2 - (float)exponent;
    return vidx_get_f32((const uint8_t *)&bits) *
           (1 + fraction - 0.34f * fraction * (1 - fraction));
}

/* The probability that a standard normal variable exceeds `z`, within 10% up to z = 8. */
static float approximate_normal_tail(float z) {
    float tail = approximate_exp(-z * z / 2) / (1.65f * fabsf(z) + 0.85f * sqrtf(z * z + 5.5f));
    return z < 0 ? 1 - tail : tail;
}

void ivf2_add_error_samples(ivf2_error_samples *self, const float *estimates, const float *costs,
                            size_t count, float cost_limit) {
    for (size_t i = 0; i < count; i++) {
        double gap = (double)cost_limit - estimates[i], cost_at_limit = costs[i] + gap;
        self->cost_sum += cost_at_limit;
        self->squared_cost_sum += cost_at_limit * cost_at_limit;
        self->gap_sum += gap;
    }
    self->count += count;
}

ivf2_miss_prediction ivf2_predict_misses(const ivf2_error_samples *samples, float kth_cost,
                                         uint64_t row_count, float allowed_misses) {
    double count = (double)samples->count, mean = samples->cost_sum / count,
           variance = (samples->squared_cost_sum - mean * samples->cost_sum) / (count - 1);
    float deviation = (float)sqrt(fmax(variance, 0x1p-60)),
          z_at_limit = (float)(mean - kth_cost) / deviation;
    /* The logarithm of the row density rises at this rate at the limit, with the curvature of a
     * normal tail that holds `count` of `row_count` rows. */
    float growth_rate = fminf(deviation * (float)(count / samples->gap_sum), MAX_GROWTH_RATE),
          curvature = 1 / fmaxf(1.2f * approximate_log2((float)((double)row_count / count)), 1);
    ivf2_miss_prediction prediction = {};
    for (int step = STEP_COUNT; step; step--) {
        float offset = ((float)step - 0.5f) * STEP, growth = growth_rate * offset;
        prediction.miss_count += (float)count * growth_rate * STEP *
                                 approximate_exp(growth - curvature * growth * growth) *
                                 approximate_normal_tail(z_at_limit + offset);
        if (prediction.miss_count > allowed_misses && prediction.required_increase == 0)
            prediction.required_increase = (float)step * STEP * deviation;
    }
    return prediction;
}
