/* PCA by orthogonal (subspace) iteration on the covariance matrix. The leading subspaces capture
 * nearly as much variance as the exact ones long before the individual directions converge, which
 * is sufficient for search. */
#include <math.h>
#include <vidx/pca.h>

constexpr int COLUMNS = VIDX_PANEL_COLUMNS;
constexpr int ITERATIONS = 8;

typedef struct pca_solver {
    const vidx_kernels *kernels;
    size_t dimension, padded_dimension, row_count, count;
    float *sample;                /* as panels */
    float *covariance;            /* as panels */
    float *directions, *products; /* one row of padded_dimension values for each direction */
} pca_solver;

static void pack_panels(const float *rows, size_t row_count, size_t columns, size_t row_stride,
                        size_t column_stride, float *panels) {
    for (size_t first = 0; first < columns; first += COLUMNS)
        for (size_t i = 0; i < row_count; i++)
            for (size_t j = first; j < first + COLUMNS; j++)
                *panels++ = j < columns ? rows[i * row_stride + j * column_stride] : 0;
}

/* Computes one column of blocks down to the diagonal, and fills in their transposes. */
static vidx_status compute_covariance_panel(void *argument, size_t task, uint32_t) {
    const pca_solver *self = argument;
    size_t column = self->padded_dimension / COLUMNS - 1 - task,
           panel_floats = self->row_count * COLUMNS;
    for (size_t row = 0; row <= column; row++) {
        float *block =
            self->covariance + (column * self->padded_dimension + row * COLUMNS) * COLUMNS;
        self->kernels->multiply_panel(self->sample + row * panel_floats, COLUMNS, 1, COLUMNS,
                                      self->row_count, self->sample + column * panel_floats, block,
                                      COLUMNS);
        if (row != column)
            pack_panels(block, COLUMNS, COLUMNS, 1, COLUMNS,
                        self->covariance +
                            (row * self->padded_dimension + column * COLUMNS) * COLUMNS);
    }
    return VIDX_OK;
}

static vidx_status multiply_by_covariance(void *argument, size_t panel, uint32_t) {
    const pca_solver *self = argument;
    self->kernels->multiply_panel(self->directions, self->count, self->padded_dimension, 1,
                                  self->dimension,
                                  self->covariance + panel * self->padded_dimension * COLUMNS,
                                  self->products + panel * COLUMNS, self->padded_dimension);
    return VIDX_OK;
}

static void orthonormalize(const pca_solver *self) {
    const vidx_kernels *kernels = self->kernels;
    for (size_t i = 0; i < self->count; i++) {
        float *direction = self->directions + i * self->padded_dimension;
        for (const float *previous = self->directions; previous < direction;
             previous += self->padded_dimension)
            kernels->add_scaled(direction, previous, self->padded_dimension,
                                -(float)kernels->dot(direction, previous, self->padded_dimension));
        double norm = sqrt(kernels->dot(direction, direction, self->padded_dimension));
        for (size_t j = 0; norm > 0 && j < self->dimension; j++)
            direction[j] = (float)(direction[j] / norm);
    }
}

static double compute_orthogonality_error(const pca_solver *self) {
    double sum = 0;
    for (size_t i = 0; i < self->count; i++) {
        for (size_t j = 0; j <= i; j++) {
            double error = self->kernels->dot(self->directions + i * self->padded_dimension,
                                              self->directions + j * self->padded_dimension,
                                              self->padded_dimension) -
                           (i == j);
            sum += (i == j ? 1 : 2) * error * error;
        }
    }
    return sqrt(sum);
}

vidx_status vidx_find_pca(const vidx_context *context, const float *rows, size_t row_count,
                          size_t dimension, size_t count, vidx_pca *pca) {
    size_t padded_dimension = vidx_round_up(dimension, COLUMNS),
           panel_count = padded_dimension / COLUMNS;
    pca_solver self = {vidx_kernels_at(context->simd), dimension, padded_dimension, row_count,
                       .count = count};
    VIDX_ALLOCATE(context, self.sample, row_count * padded_dimension);
    VIDX_ALLOCATE(context, self.covariance, padded_dimension * padded_dimension);
    VIDX_ALLOCATE(context, self.directions, count * padded_dimension);
    VIDX_ALLOCATE(context, self.products, count * padded_dimension);
    VIDX_ALLOCATE(context, pca->panels, vidx_round_up(count, COLUMNS) * dimension);
    VIDX_ALLOCATE(context, pca->shares, count);
    pack_panels(rows, row_count, dimension, dimension, 1, self.sample);
    VIDX_TRY(vidx_parallel_for(context, panel_count, compute_covariance_panel, &self));
    double total_variance = 0x1p-100;
    for (size_t i = 0; i < dimension; i++)
        total_variance +=
            self.covariance[(i / COLUMNS * padded_dimension + i) * COLUMNS + i % COLUMNS];

    for (size_t i = 0; i < count * padded_dimension; i++)
        self.directions[i] =
            i % padded_dimension < dimension ? (float)(vidx_scramble(i) >> 40) * 0x1p-23f - 1 : 0;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        VIDX_TRY(vidx_parallel_for(context, panel_count, multiply_by_covariance, &self));
        /* Adding a small multiple of each direction keeps those with zero variance from vanishing.
         */
        for (size_t i = 0; i < count * padded_dimension; i++)
            self.directions[i] =
                (float)(self.products[i] / total_variance + self.directions[i] * 1e-5);
        orthonormalize(&self);
    }
    orthonormalize(&self); /* a second pass removes the rounding error */
    VIDX_TRY(vidx_parallel_for(context, panel_count, multiply_by_covariance, &self));
    for (size_t i = 0; i < count; i++)
        pca->shares[i] = self.kernels->dot(self.directions + i * padded_dimension,
                                           self.products + i * padded_dimension, padded_dimension) /
                         total_variance;
    pca->defect = compute_orthogonality_error(&self);
    pack_panels(self.directions, dimension, count, 1, padded_dimension, pca->panels);
    return VIDX_OK;
}

void vidx_project(const vidx_kernels *kernels, const float *panels, size_t dimension, size_t count,
                  const float *rows, size_t row_count, float *out, size_t out_stride) {
    for (size_t first = 0; first < count; first += COLUMNS)
        kernels->multiply_panel(rows, row_count, dimension, 1, dimension,
                                panels + first * dimension, out + first, out_stride);
}
