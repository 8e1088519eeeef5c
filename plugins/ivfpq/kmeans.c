/* Trains the centroids: k-means (Lloyd's algorithm) on 8-bit rows, whose products are exact at
 * every SIMD level. */
#include "ivf.h"

#include <vidx/workers.h>

constexpr int ITERATIONS = 12;
constexpr int FINAL_ITERATIONS = 3;
constexpr int ROWS_PER_TASK = 256;
/* Except in the final iterations, a list under 1/RESEED_DIVISOR of the mean size is reseeded. */
constexpr int RESEED_DIVISOR = 6;

typedef struct kmeans_state {
    const vidx_context *context;
    const vidx_kernels *kernels;
    const ivf_model *model;
    const vidx_byte_row *rows;
    size_t count;
    uint32_t *nearest, *sizes;
    float *sums;
} kmeans_state;

static vidx_status init_workspace(void *argument, void *workspace) {
    const kmeans_state *self = argument;
    VIDX_ALLOCATE(self->context, *(float **)workspace,
                  (size_t)CHUNK_ROWS * self->model->centroids.count);
    return VIDX_OK;
}

static vidx_status assign_rows(void *argument, size_t task, void *workspace) {
    const kmeans_state *self = argument;
    size_t first = task * ROWS_PER_TASK;
    ivf_find_nearest_columns(self->context->simd, &self->model->centroids, self->rows + first,
                             vidx_min(ROWS_PER_TASK, self->count - first), *(float **)workspace,
                             self->nearest + first);
    return VIDX_OK;
}

static void add_row(const kmeans_state *self, size_t row, uint32_t list) {
    size_t width = self->model->shape.centroid_dimension;
    float *restrict sums = self->sums + list * width, step = self->rows[row].step;
    const int8_t *restrict codes = self->rows[row].codes;
    for (size_t j = 0; j < width; j++)
        sums[j] += step * (float)codes[j];
    self->sizes[list]++;
}

static void clear_lists(const kmeans_state *self, size_t first, size_t count) {
    size_t width = self->model->shape.centroid_dimension;
    memset(self->sums + first * width, 0, count * width * sizeof *self->sums);
    memset(self->sizes + first, 0, count * sizeof *self->sizes);
}

static void update_centroids(const kmeans_state *self) {
    const vidx_byte_columns *centroids = &self->model->centroids;
    size_t width = self->model->shape.centroid_dimension;
    for (size_t list = 0; list < self->model->shape.list_count; list++) {
        float *mean = self->sums + list * width;
        for (size_t j = 0; j < width; j++)
            mean[j] /= (float)vidx_max(self->sizes[list], 1);
        float squared_norm = ivf_set_column(self->kernels, centroids, list, mean, width, -2);
        ((float *)centroids->biases)[list] = self->sizes[list] ? squared_norm : INFINITY;
    }
}

vidx_status ivf_train_centroids(const vidx_context *context, const vidx_byte_row *rows,
                                size_t count, const ivf_model *model) {
    kmeans_state self = {context, vidx_kernels_at(context->simd), model, rows, .count = count};
    uint32_t list_count = model->shape.list_count;
    VIDX_ALLOCATE(context, self.nearest, count);
    VIDX_ALLOCATE(context, self.sizes, list_count);
    VIDX_ALLOCATE(context, self.sums, (size_t)list_count * model->shape.centroid_dimension);
    clear_lists(&self, 0, list_count);
    for (uint32_t list = 0; list < list_count; list++)
        add_row(&self, vidx_sample_position(count, list_count, list), list);
    vidx_workers workers = {context, sizeof(float *), init_workspace, &self, nullptr};
    for (uint64_t iteration = 0; iteration < ITERATIONS; iteration++) {
        update_centroids(&self);
        VIDX_TRY(vidx_workers_run(&workers, vidx_divide_up(count, ROWS_PER_TASK), assign_rows));
        clear_lists(&self, 0, list_count);
        for (size_t row = 0; row < count; row++)
            add_row(&self, row, self.nearest[row]);
        /* A random row is most likely in an oversized list, which the new centroid then splits. */
        for (uint32_t list = 0; iteration < ITERATIONS - FINAL_ITERATIONS && list < list_count;
             list++) {
            if ((uint64_t)self.sizes[list] * RESEED_DIVISOR * list_count < count) {
                clear_lists(&self, list, 1);
                add_row(&self, (vidx_scramble(iteration * list_count + list) >> 32) * count >> 32,
                        list);
            }
        }
    }
    update_centroids(&self);
    return VIDX_OK;
}
