/* Principal component analysis (PCA), bit-identical on every machine. The functions keep no state,
 * so they are thread-safe. */
#ifndef VIDX_PCA_H
#define VIDX_PCA_H

#include <vidx/kernels.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vidx_pca {
    /* Nearly orthonormal directions, in approximately decreasing order of variance, as panels for
     * multiply_panel: [count / VIDX_PANEL_COLUMNS, rounded up][dimension][VIDX_PANEL_COLUMNS]. */
    float *panels;
    double *shares; /* each direction's fraction of the total variance */
    double defect;  /* the orthogonality error: the Frobenius norm of (Gram matrix - identity) */
} vidx_pca;

/* Finds the `count` leading directions of rows[row_count][dimension], which must be centered, with
 * a sum of squares below 2^120. The arrays of *pca are in host memory. Runs parallel loops. Fails
 * with VIDX_NO_MEMORY, or if the call is cancelled. */
VIDX_NODISCARD vidx_status vidx_find_pca(const vidx_context *context, const float *rows,
                                         size_t row_count, size_t dimension, size_t count,
                                         vidx_pca *pca);

/* Projects rows[row_count][dimension] onto the first `count` directions of `panels`. Row i of the
 * result starts at out[i * out_stride], and needs capacity for `count` floats rounded up to
 * VIDX_PANEL_COLUMNS. */
void vidx_project(const vidx_kernels *kernels, const float *panels, size_t dimension, size_t count,
                  const float *rows, size_t row_count, float *out, size_t out_stride);

#ifdef __cplusplus
}
#endif

#endif
