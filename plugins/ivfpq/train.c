/* Trains a model: the transform, the projection, the centroids and the PQ codebooks. */
#include "versions.h"

#include <vidx/centre.h>
#include <vidx/workers.h>

constexpr int MIN_ROWS = 2048;
constexpr int MIN_ROWS_WITH_NLIST = 256;
constexpr int MIN_ROWS_PER_LIST = 4;
constexpr int MIN_ROWS_PER_AUTO_LIST = 24;
constexpr int SAMPLE_ROWS_PER_LIST = 160;
constexpr int MIN_SAMPLE_ROWS = 65536;
constexpr int MAX_SAMPLE_BYTES = 1 << 29;
constexpr int ROWS_PER_CODEWORD = 256;
constexpr int MIN_CODEBOOK_ROWS = 16384;
constexpr int MAX_CODEBOOK_INPUT_FLOATS = 1 << 25;
constexpr int MIN_VALIDATION_ROWS = 256;
constexpr int MAX_VALIDATION_ROWS = 2048;

constexpr int SMALL_SEGMENT_DIVISOR = 8;
constexpr int MAX_SMALL_SEGMENT_ROWS = 16384;

uint64_t ivf_get_min_training_rows(const vidx_context *context) {
    const vidx_value *nlist = &context->values[NLIST];
    return nlist->automatic ? MIN_ROWS
                            : vidx_max(MIN_ROWS_WITH_NLIST, MIN_ROWS_PER_LIST * nlist->integer);
}

static uint32_t choose_list_count(const vidx_context *context, uint64_t rows) {
    if (!context->values[NLIST].automatic)
        return (uint32_t)context->values[NLIST].integer;
    uint64_t max_count = vidx_min(MAX_LISTS, rows / MIN_ROWS_PER_AUTO_LIST),
             list_count = VIDX_BYTE_PANEL;
    if (is_version_2(context))
        return (uint32_t)vidx_round_up(
            vidx_min(max_count / 2, ivf2_choose_list_count(rows, context->schema->dimension)),
            VIDX_BYTE_PANEL);
    while (list_count * list_count < 16 * rows && 2 * list_count <= max_count)
        list_count *= 2;
    return (uint32_t)list_count;
}

typedef struct trainer {
    const vidx_context *context;
    const vidx_items *sample;
    ivf_model model;
    ivf_encoder_tables tables;
    uint32_t *training_rows, *validation_rows; /* rows of the sample */
    size_t training_count, validation_count;
    /* The input rows and the outputs of the current pass. */
    const uint32_t *rows;
    size_t count;
    vidx_byte_row *centroid_space_rows;
    int8_t *centroid_space_codes;
    float *residuals, *squared_residuals;
} trainer;

/* Validation rows are chosen by index and not by value, so that they duplicate training rows as
 * often as later rows will. */
static vidx_status split_sample(trainer *self) {
    const vidx_context *context = self->context;
    uint32_t count = self->sample->count, holdout_budget = count / 8;
    size_t max_validation_count = vidx_min(
        MAX_VALIDATION_ROWS, vidx_max(count / 32, vidx_min(count / 8, MIN_VALIDATION_ROWS)));
    VIDX_ALLOCATE(context, self->training_rows, count);
    VIDX_ALLOCATE(context, self->validation_rows, max_validation_count);
    for (uint32_t row = 0; row < count; row++) {
        if (self->validation_count < max_validation_count &&
            row == vidx_sample_position(count, max_validation_count, self->validation_count))
            self->validation_rows[self->validation_count++] = row;
        else if (holdout_budget &&
                 ivf_is_held_out(context, vidx_vectors(context, self->sample, row, 1)))
            holdout_budget--; /* duplicates of one row must not exhaust the training set */
        else
            self->training_rows[self->training_count++] = row;
    }
    return VIDX_OK;
}

static vidx_status init_block(void *argument, void *block) {
    const trainer *self = argument;
    return ivf_allocate_block(self->context, &self->model, BLOCK_ROWS, block);
}

static vidx_status store_centroid_space_rows(void *argument, size_t task, void *workspace) {
    const trainer *self = argument;
    ivf_block *block = workspace;
    size_t first = task * BLOCK_ROWS, depth = self->model.centroids.depth;
    ivf_load_block(block, self->sample, self->training_rows, first,
                   vidx_min(BLOCK_ROWS, self->training_count - first), false);
    ivf_copy_rows(block->centroid_space_rows, block->count, depth, first, self->centroid_space_rows,
                  self->centroid_space_codes);
    return VIDX_OK;
}

static vidx_status train_centroids(trainer *self) {
    const vidx_context *context = self->context;
    VIDX_ALLOCATE(context, self->centroid_space_rows, self->training_count);
    VIDX_ALLOCATE(context, self->centroid_space_codes,
                  self->training_count * self->model.centroids.depth);
    vidx_workers workers = {context, sizeof(ivf_block), init_block, self, nullptr};
    VIDX_TRY(vidx_workers_run(&workers, vidx_divide_up(self->training_count, BLOCK_ROWS),
                              store_centroid_space_rows));
    VIDX_TRY(ivf_allocate_columns(context, &self->model.centroids, INFINITY));
    VIDX_TRY(ivf_train_centroids(context, self->centroid_space_rows, self->training_count,
                                 &self->model));
    return ivf_build_encoder_tables(context, &self->model, &self->tables);
}

static vidx_status init_encoder(void *argument, void *encoder) {
    return ivf_init_encoder(&((const trainer *)argument)->tables, encoder);
}

static vidx_status store_residuals(void *argument, size_t task, void *workspace) {
    const trainer *self = argument;
    ivf_encoder *encoder = workspace;
    size_t first = task * BLOCK_ROWS,
           float_count = (size_t)self->model.shape.projected_dimension * BLOCK_ROWS;
    ivf_load_block(&encoder->block, self->sample, self->rows, first,
                   vidx_min(BLOCK_ROWS, self->count - first), false);
    ivf_compute_residuals(encoder);
    memcpy(self->residuals + task * float_count, encoder->residuals, float_count * sizeof(float));
    memcpy(self->squared_residuals + first, encoder->squared_residuals,
           encoder->block.count * sizeof(float));
    return VIDX_OK;
}

/* Computes the residuals of `count` rows, evenly spaced in `source_rows`. */
static vidx_status compute_residuals(trainer *self, const uint32_t *source_rows,
                                     size_t source_count, size_t count) {
    const vidx_context *context = self->context;
    uint32_t *rows;
    VIDX_ALLOCATE(context, rows, count);
    VIDX_ALLOCATE(context, self->squared_residuals, count);
    VIDX_ALLOCATE(context, self->residuals,
                  vidx_round_up(count, BLOCK_ROWS) * self->model.shape.projected_dimension);
    for (size_t i = 0; i < count; i++)
        rows[i] = source_rows[vidx_sample_position(source_count, count, i)];
    self->rows = rows;
    self->count = count;
    vidx_workers workers = {context, sizeof(ivf_encoder), init_encoder, self, nullptr};
    return vidx_workers_run(&workers, vidx_divide_up(count, BLOCK_ROWS), store_residuals);
}

/* The clipped mean depends on its own estimate, so this iterates to the fixed point. */
static vidx_status measure_validation_residuals(trainer *self) {
    VIDX_TRY(compute_residuals(self, self->validation_rows, self->validation_count,
                               self->validation_count));
    self->model.mean_squared_residual = 1; /* the scale of the transformed vectors */
    for (int round = 0; round < 64; round++)
        self->model.mean_squared_residual = ivf_compute_clipped_mean(
            self->squared_residuals, self->count, self->model.mean_squared_residual);
    return VIDX_OK;
}

static vidx_status split_subvectors_evenly(const vidx_context *context, ivf_model *model) {
    const vidx_value *setting = &context->values[CODE_BYTES];
    uint32_t *subvector_widths, dimension = model->dimension;
    uint32_t subvector_count =
        (uint32_t)(setting->automatic ? vidx_min(64, vidx_divide_up(dimension, 4))
                                      : (uint64_t)setting->integer);
    VIDX_ALLOCATE(context, subvector_widths, subvector_count);
    for (uint32_t subvector = 0; subvector < subvector_count; subvector++)
        subvector_widths[subvector] =
            dimension / subvector_count + (subvector < dimension % subvector_count);
    model->subvector_widths = subvector_widths;
    model->shape.subvector_count = subvector_count;
    return VIDX_OK;
}

static vidx_status train_codebooks(trainer *self) {
    const vidx_context *context = self->context;
    ivf_model *model = &self->model;
    size_t target_rows =
        vidx_min(vidx_max(MIN_CODEBOOK_ROWS, (size_t)ROWS_PER_CODEWORD * model->codebook_size),
                 MAX_CODEBOOK_INPUT_FLOATS / model->shape.projected_dimension);
    size_t block_count = vidx_min(target_rows, self->training_count) / BLOCK_ROWS,
           stride = (size_t)model->shape.projected_dimension * BLOCK_ROWS;
    VIDX_TRY(compute_residuals(self, self->training_rows, self->training_count,
                               block_count * BLOCK_ROWS));
    VIDX_TRY(is_version_2(context)
                 ? ivf2_allocate_subvectors(context, self->residuals, block_count, model)
                 : split_subvectors_evenly(context, model));
    ivf_derive_sizes(context, model);
    return ivf_train_codebooks(context, self->residuals, block_count, stride, model);
}

vidx_status ivf_train(const vidx_context *context, vidx_sampler *sampler, vidx_writer *writer) {
    if (sampler->total < ivf_get_min_training_rows(context))
        return VIDX_OK;
    uint32_t dimension = context->schema->dimension,
             list_count = choose_list_count(context, sampler->total);
    uint64_t target_rows =
        vidx_min(vidx_max(MIN_SAMPLE_ROWS, (uint64_t)SAMPLE_ROWS_PER_LIST * list_count),
                 MAX_SAMPLE_BYTES / vidx_unit_bytes(context->schema));
    trainer self = {context, .model.shape = {dimension, dimension, list_count, 0}};
    vidx_centred centered;
    VIDX_TRY(sampler->draw(
        sampler, (uint32_t)vidx_max(target_rows, (uint64_t)MIN_ROWS_PER_LIST * list_count),
        &self.sample));
    VIDX_TRY(split_sample(&self));
    VIDX_TRY(vidx_find_centre(context, self.sample, 1, &centered));
    self.model.center = centered.centre;
    self.model.scale = centered.scale;
    self.model.byte_origin =
        is_version_2(context) ? ivf2_detect_byte_origin(context, self.sample) : NOT_BYTES;
    self.model.small_segment_rows =
        is_version_2(context) ? (uint32_t)vidx_min(sampler->largest_segment / SMALL_SEGMENT_DIVISOR,
                                                   MAX_SMALL_SEGMENT_ROWS)
                              : 0;
    ivf_derive_sizes(context, &self.model);
    if (is_version_2(context))
        VIDX_TRY(ivf2_train_projection(context, &centered, &self.model));
    VIDX_TRY(train_centroids(&self));
    VIDX_TRY(measure_validation_residuals(&self));
    VIDX_TRY(train_codebooks(&self));
    return ivf_write_model(&self.model, writer);
}
