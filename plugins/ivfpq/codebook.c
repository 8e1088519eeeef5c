/* Trains the PQ codebooks: k-means (Lloyd's algorithm) for each subvector of the residuals. */
#include "ivf.h"

constexpr int ITERATIONS = 20;
constexpr int MAX_CODEBOOK_SIZE = 256;

typedef struct codebook_trainer {
    const vidx_context *context;
    const ivf_model *model;
    const float *residuals;
    size_t block_count, stride;
    float *codebooks, *sums;
} codebook_trainer;

static vidx_status train_subvector(void *argument, size_t subvector, uint32_t) {
    const codebook_trainer *self = argument;
    const ivf_kernels *kernels = ivf_get_kernels(self->context->simd);
    size_t start = 0, width = self->model->subvector_widths[subvector],
           codebook_size = self->model->codebook_size;
    for (size_t i = 0; i < subvector; i++)
        start += self->model->subvector_widths[i];
    const float *values = self->residuals + start * BLOCK_ROWS;
    float *codebook = self->codebooks + start * codebook_size,
          *sums = self->sums + start * codebook_size;
    uint32_t cluster_sizes[MAX_CODEBOOK_SIZE] = {};
    for (uint64_t iteration = 0;; iteration++) {
        /* An empty cluster, as all are at first, is reseeded with a random residual. */
        for (size_t codeword = 0; codeword < codebook_size; codeword++) {
            size_t row = vidx_scramble(iteration * codebook_size + codeword) %
                         (self->block_count * BLOCK_ROWS);
            for (size_t j = 0; j < width; j++)
                codebook[j * codebook_size + codeword] =
                    cluster_sizes[codeword]
                        ? sums[codeword * width + j] / (float)cluster_sizes[codeword]
                        : values[row / BLOCK_ROWS * self->stride + j * BLOCK_ROWS +
                                 row % BLOCK_ROWS];
        }
        if (iteration == ITERATIONS)
            return VIDX_OK;
        float half_squared_norms[MAX_CODEBOOK_SIZE];
        ivf_compute_half_squared_norms(codebook, width, codebook_size, half_squared_norms);
        memset(cluster_sizes, 0, sizeof cluster_sizes);
        memset(sums, 0, width * codebook_size * sizeof *sums);
        for (const float *block = values; block < values + self->block_count * self->stride;
             block += self->stride) {
            uint8_t codes[BLOCK_ROWS];
            kernels->find_nearest_codewords(block, width, codebook, half_squared_norms,
                                            codebook_size, codes);
            for (size_t row = 0; row < BLOCK_ROWS; row++) {
                cluster_sizes[codes[row]]++;
                for (size_t j = 0; j < width; j++)
                    sums[codes[row] * width + j] += block[j * BLOCK_ROWS + row];
            }
        }
        VIDX_TRY(self->context->host->progress(self->context, 0, 0));
    }
}

vidx_status ivf_train_codebooks(const vidx_context *context, const float *residuals,
                                size_t block_count, size_t stride, ivf_model *model) {
    codebook_trainer self = {context, model, residuals, block_count, .stride = stride};
    size_t float_count = (size_t)model->shape.projected_dimension * model->codebook_size;
    VIDX_ALLOCATE(context, self.codebooks, float_count);
    VIDX_ALLOCATE(context, self.sums, float_count);
    memset(self.codebooks, 0, float_count * sizeof *self.codebooks);
    model->codebooks = self.codebooks;
    return vidx_parallel_for(context, model->shape.subvector_count, train_subvector, &self);
}
