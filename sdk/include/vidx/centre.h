/* An outlier-resistant center and scale for vectors, bit-identical on every machine. The functions
 * keep no state, so they are thread-safe. */
#ifndef VIDX_CENTRE_H
#define VIDX_CENTRE_H

#include <vidx/kernels.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An affine transform. A *point* is a transformed vector: (vector - centre) * scale, where the
 * vector is first normalized under cosine. */
typedef struct vidx_centred {
    float *centre; /* schema->dimension values */
    double scale;  /* maps the median norm to between half of typical_norm and typical_norm */
    float *points; /* [count][dimension]: the sample, without its outliers */
    size_t count;
} vidx_centred;

/* Estimates the transform from a deterministic sample of up to 8,192 of `items`, which must hold at
 * least one vector. The arrays of *result are in host memory. Fails with VIDX_NO_MEMORY. */
VIDX_NODISCARD vidx_status vidx_find_centre(const vidx_context *context, const vidx_items *items,
                                            double typical_norm, vidx_centred *result);

/* Writes the transformed `vector` to `point`; each has schema->dimension values, and they must not
 * overlap. Returns the squared norm of `point`, which may be infinite. */
double vidx_point_of(const vidx_context *context, const float *centre, double scale,
                     const float *vector, float *point);

#ifdef __cplusplus
}
#endif

#endif
