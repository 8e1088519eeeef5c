/* Assigns projections to lists, and product-quantizes their residuals.
 *
 * For an item c + r in the list of centroid c, with decoded residual d, the cost for a query q is
 * estimated as
 *
 *   |q - c|^2 + bias - 2 s q.d
 *
 * where s is the row scale. The last term comes from one lookup table per query, shared by all
 * lists. In version 1, s is 1 and the bias is |d|^2 + 2 c.d, which makes the cost |q - c - d|^2.
 * Version 2 encodes the direction of r, chooses s so that s d - r is orthogonal to r, and has the
 * bias |r|^2 + 2 s c.d. Its error is then 2 (q - c).(r - s d), which is smallest for the queries
 * nearest the item. */
#include "ivf.h"

void ivf_compute_half_squared_norms(const float *codebook, size_t width, size_t codebook_size,
                                    float *half_squared_norms) {
    memset(half_squared_norms, 0, codebook_size * sizeof *half_squared_norms);
    for (size_t j = 0; j < width; j++, codebook += codebook_size)
        for (size_t codeword = 0; codeword < codebook_size; codeword++)
            half_squared_norms[codeword] += codebook[codeword] * codebook[codeword] / 2;
}

float ivf_compute_clipped_mean(const float *squared_residuals, size_t count, float mean_estimate) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += fminf(squared_residuals[i], 8 * mean_estimate);
    return fmaxf((float)(sum / (double)count), 0x1p-16f);
}

vidx_status ivf_build_encoder_tables(const vidx_context *context, const ivf_model *model,
                                     ivf_encoder_tables *tables) {
    const vidx_byte_columns *centroids = &model->centroids;
    *tables = (ivf_encoder_tables){context, .model = model};
    VIDX_ALLOCATE(context, tables->centroids, (size_t)centroids->count * centroids->depth);
    VIDX_ALLOCATE(context, tables->half_squared_norms,
                  (size_t)model->shape.subvector_count * model->codebook_size);
    for (size_t list = 0; list < centroids->count; list++)
        ivf_get_column(centroids, list, -2, tables->centroids + list * centroids->depth);
    for (size_t subvector = 0, start = 0; subvector < model->shape.subvector_count;
         start += model->subvector_widths[subvector++])
        ivf_compute_half_squared_norms(
            model->codebooks + start * model->codebook_size, model->subvector_widths[subvector],
            model->codebook_size, tables->half_squared_norms + subvector * model->codebook_size);
    return VIDX_OK;
}

vidx_status ivf_init_encoder(const ivf_encoder_tables *tables, ivf_encoder *self) {
    const vidx_context *context = tables->context;
    const ivf_model *model = tables->model;
    self->tables = tables;
    VIDX_ALLOCATE(context, self->residuals, (size_t)model->shape.projected_dimension * BLOCK_ROWS);
    VIDX_ALLOCATE(context, self->costs, (size_t)CHUNK_ROWS * model->centroids.count);
    VIDX_ALLOCATE(context, self->decoded, model->shape.projected_dimension);
    VIDX_ALLOCATE(context, self->codes, (size_t)model->shape.subvector_count * BLOCK_ROWS);
    memset(self->residuals, 0, sizeof(float) * model->shape.projected_dimension * BLOCK_ROWS);
    memset(self->decoded, 0, sizeof(float) * model->shape.projected_dimension);
    return ivf_allocate_block(context, model, BLOCK_ROWS, &self->block);
}

static const float *get_centroid(const ivf_encoder *self, size_t row) {
    return self->tables->centroids +
           (size_t)self->lists[row] * self->tables->model->centroids.depth;
}

/* Overwrites each projection with its residual. */
void ivf_compute_residuals(ivf_encoder *self) {
    const ivf_block *block = &self->block;
    const ivf_model *model = block->model;
    size_t width = model->shape.projected_dimension;
    ivf_find_nearest_columns(block->context->simd, &model->centroids, block->centroid_space_rows,
                             block->count, self->costs, self->lists);
    for (size_t row = 0; row < block->count; row++) {
        float *residual = block->transformed[row].projected;
        block->kernels->add_scaled(residual, get_centroid(self, row),
                                   model->shape.centroid_dimension, -1);
        float squared_norm = (float)block->kernels->dot(residual, residual, width);
        float factor = is_version_2(block->context) ? 1 / sqrtf(squared_norm + 0x1p-60f) : 1;
        self->squared_residuals[row] = squared_norm + block->transformed[row].projection_loss;
        for (size_t j = 0; j < width; j++)
            self->residuals[j * BLOCK_ROWS + row] = residual[j] * factor;
    }
}

static void decode_residual(const ivf_encoder *self, size_t row) {
    const ivf_model *model = self->tables->model;
    const float *codebook = model->codebooks;
    float *decoded = self->decoded;
    for (size_t subvector = 0; subvector < model->shape.subvector_count; subvector++) {
        size_t codeword = self->codes[subvector * BLOCK_ROWS + row];
        for (size_t remaining = model->subvector_widths[subvector]; remaining;
             remaining--, codebook += model->codebook_size)
            *decoded++ = codebook[codeword];
    }
}

static uint32_t encode_row_scale(float row_scale) {
    float clamped = fminf(fmaxf(row_scale, pq_get_row_scale(0)), pq_get_row_scale(PQ_SCALE_MASK));
    return (vidx_get_u32((const uint8_t *)&clamped) - PQ_MIN_SCALE_BITS +
            (1 << (PQ_SCALE_SHIFT - 1))) >>
           PQ_SCALE_SHIFT;
}

static uint32_t compute_row_header(const ivf_encoder *self, size_t row) {
    const ivf_block *block = &self->block;
    const vidx_kernels *kernels = block->kernels;
    const ivf_shape *shape = &block->model->shape;
    const ivf_transformed_vector *transformed = &block->transformed[row];
    decode_residual(self, row);
    double cross_term =
        2 * kernels->dot(get_centroid(self, row), self->decoded, shape->centroid_dimension);
    if (!is_version_2(block->context)) {
        float bias =
            (float)(kernels->dot(self->decoded, self->decoded, shape->projected_dimension) +
                    cross_term);
        return is_inner_product(block->context) ? 0 : vidx_get_u32((const uint8_t *)&bias);
    }
    /* The denominator has a minimum, or a poorly quantized direction would have an unbounded
     * scale. */
    double squared_norm,
        decoded_product = kernels->dot_and_square(self->decoded, transformed->projected,
                                                  shape->projected_dimension, &squared_norm);
    uint32_t row_scale = encode_row_scale(
        (float)(squared_norm / fmax(decoded_product, sqrt(squared_norm) / 4 + 0x1p-60)));
    float bias =
        is_inner_product(block->context)
            ? 0
            : (float)(self->squared_residuals[row] + pq_get_row_scale(row_scale) * cross_term);
    return (vidx_get_u32((const uint8_t *)&bias) & ~PQ_SCALE_MASK) | row_scale;
}

void ivf_encode_residuals(ivf_encoder *self, uint8_t *records) {
    const ivf_model *model = self->tables->model;
    size_t codebook_size = model->codebook_size;
    for (size_t subvector = 0, start = 0; subvector < model->shape.subvector_count;
         start += model->subvector_widths[subvector++])
        ivf_get_kernels(self->block.context->simd)
            ->find_nearest_codewords(self->residuals + start * BLOCK_ROWS,
                                     model->subvector_widths[subvector],
                                     model->codebooks + start * codebook_size,
                                     self->tables->half_squared_norms + subvector * codebook_size,
                                     codebook_size, self->codes + subvector * BLOCK_ROWS);
    for (size_t row = 0; row < self->block.count;
         row++, records += model->code_bytes + sizeof(uint32_t)) {
        const uint8_t *codes = self->codes + row;
        for (size_t i = 0; i < model->code_bytes; i++) {
            size_t low_subvector = i / 4 * 8 + i % 4;
            records[i] = codebook_size == 16
                             ? (uint8_t)(codes[low_subvector * BLOCK_ROWS] |
                                         codes[(low_subvector + 4) * BLOCK_ROWS] << 4)
                             : codes[i * BLOCK_ROWS];
        }
        vidx_put_u32(records + model->code_bytes, compute_row_header(self, row));
    }
}
