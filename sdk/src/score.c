#include <math.h>
#include <vidx/kernels.h>

vidx_scorer vidx_scorer_for(const vidx_context *context, const float *query) {
    vidx_scorer scorer = {vidx_kernels_at(context->simd), query, 0, context->schema->dimension,
                          context->schema->metric};
    if (scorer.metric == VIDX_COSINE)
        scorer.squared_norm = scorer.kernels->dot(query, query, scorer.dimension);
    return scorer;
}

static double compute_cosine(const vidx_scorer *scorer, double dot, double squared_norm) {
    return dot /
           sqrt(scorer->squared_norm * squared_norm); /* a float32's fourth power fits in float64 */
}

double vidx_score(const vidx_scorer *scorer, const float *item) {
    const vidx_kernels *kernels = scorer->kernels;
    if (scorer->metric == VIDX_L2)
        return kernels->squared_distance(scorer->query, item, scorer->dimension);
    if (scorer->metric == VIDX_IP)
        return kernels->dot(scorer->query, item, scorer->dimension);
    double squared_norm,
        dot = kernels->dot_and_square(scorer->query, item, scorer->dimension, &squared_norm);
    return compute_cosine(scorer, dot, squared_norm);
}

void vidx_score_many(const vidx_scorer *scorer, const float *const *items, size_t count,
                     double *scores) {
    double squared_norms[VIDX_SCORES_AT_ONCE];
    scorer->kernels->reference_sums(scorer->metric, scorer->query, items, count, scorer->dimension,
                                    scores, squared_norms);
    for (size_t i = 0; scorer->metric == VIDX_COSINE && i < count; i++)
        scores[i] = compute_cosine(scorer, scores[i], squared_norms[i]);
}
