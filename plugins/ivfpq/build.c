/* Encodes a segment's rows, and lays them out by list. */
#include "versions.h"

#include <vidx/workers.h>

constexpr int SLOTS_PER_TASK = 4096;

typedef struct builder {
    const vidx_context *context;
    const vidx_items *items;
    const ivf_model *model;
    ivf_encoder_tables tables;
    ivf_segment *segment;
    size_t record_bytes;
    /* For each row. */
    uint32_t *lists;
    float *squared_residuals;
    uint8_t *records, *sq8_codes;
    int8_t *row_codes;
    ivf2_calibration_set calibration_set;
} builder;

static vidx_status init_encoder(void *argument, void *encoder) {
    return ivf_init_encoder(&((const builder *)argument)->tables, encoder);
}

static vidx_status allocate_version_2_arrays(builder *self) {
    const vidx_context *context = self->context;
    size_t count = self->items->count, length = ivf2_get_sq8_section_bytes(self->model, count);
    VIDX_ALLOCATE(context, self->sq8_codes, length);
    VIDX_ALLOCATE(context, self->row_codes, count * self->model->projection.depth);
    VIDX_ALLOCATE(context, self->calibration_set.byte_rows, count);
    VIDX_ALLOCATE(context, self->calibration_set.quantized_squared_norms, count);
    memset(self->sq8_codes + length - VIDX_CODE_ALIGNMENT, 0, VIDX_CODE_ALIGNMENT);
    self->segment->sq8_codes = self->sq8_codes;
    self->calibration_set.list_of_row = self->lists;
    return VIDX_OK;
}

static void store_version_2_rows(const builder *self, const ivf_block *block, size_t first) {
    ivf_copy_rows(block->rows, block->count, self->model->projection.depth, first,
                  self->calibration_set.byte_rows, self->row_codes);
    for (size_t i = 0; i < block->count; i++) {
        self->calibration_set.quantized_squared_norms[first + i] =
            block->transformed[i].quantized_squared_norm;
        ivf2_encode_sq8(block, i,
                        vidx_vectors(self->context, self->items, (uint32_t)(first + i), 1),
                        self->sq8_codes + (first + i) * ivf2_get_sq8_stride(self->model));
    }
}

static vidx_status encode_block(void *argument, size_t task, void *workspace) {
    const builder *self = argument;
    ivf_encoder *encoder = workspace;
    size_t first = task * BLOCK_ROWS, count = vidx_min(BLOCK_ROWS, self->items->count - first);
    ivf_load_block(&encoder->block, self->items, nullptr, first, count, false);
    if (self->sq8_codes)
        store_version_2_rows(self, &encoder->block, first);
    ivf_compute_residuals(encoder);
    ivf_encode_residuals(encoder, self->records + first * self->record_bytes);
    memcpy(self->lists + first, encoder->lists, count * sizeof *self->lists);
    memcpy(self->squared_residuals + first, encoder->squared_residuals,
           count * sizeof *self->squared_residuals);
    return VIDX_OK;
}

/* Lists are tile-aligned, unless they are so short that most of the tiles would be padding. */
static vidx_status assign_slots(const builder *self) {
    uint32_t count = self->items->count, list_count = self->model->centroids.count,
             tile_rows = self->model->tile_rows;
    uint32_t alignment =
                 count / self->model->shape.list_count >= tile_rows + tile_rows / 2 ? tile_rows : 1,
             slot_count = 0, *rows;
    ivf_range *lists;
    VIDX_ALLOCATE(self->context, lists, list_count);
    memset(lists, 0, list_count * sizeof *lists);
    for (uint32_t row = 0; row < count; row++)
        lists[self->lists[row]].end++;
    for (ivf_range *list = lists; list < lists + list_count; list++) {
        uint32_t size = list->end;
        *list = (ivf_range){slot_count, slot_count};
        slot_count += (uint32_t)vidx_round_up(size, alignment);
    }
    slot_count = (uint32_t)vidx_round_up(slot_count, tile_rows);
    VIDX_ALLOCATE(self->context, rows, slot_count);
    memset(rows, 0,
           slot_count * sizeof *rows); /* padding repeats the first row, and is in no list */
    for (uint32_t row = 0; row < count; row++)
        rows[lists[self->lists[row]].end++] = row;
    self->segment->slot_count = slot_count;
    self->segment->lists = lists;
    self->segment->rows = rows;
    return VIDX_OK;
}

static vidx_status fill_tiles(void *argument, size_t task, uint32_t) {
    constexpr int PREFETCH_DISTANCE = 16;
    const builder *self = argument;
    const ivf_segment *segment = self->segment;
    size_t tile_rows = self->model->tile_rows, code_bytes = self->model->code_bytes;
    size_t end = vidx_min((task + 1) * SLOTS_PER_TASK, segment->slot_count);
    uint8_t *tiles = (uint8_t *)segment->tiles;
    for (size_t slot = task * SLOTS_PER_TASK; slot < end; slot++) {
        const uint8_t *record = self->records + segment->rows[slot] * self->record_bytes;
        pq_slot_offsets offsets = pq_get_slot_offsets(slot, tile_rows, code_bytes);
        __builtin_prefetch(self->records +
                           segment->rows[vidx_min(slot + PREFETCH_DISTANCE, end - 1)] *
                               self->record_bytes);
        for (size_t i = 0; i < code_bytes; i++)
            tiles[offsets.code + i * tile_rows] = record[i];
        memcpy(tiles + offsets.header, record + code_bytes, sizeof(uint32_t));
    }
    return VIDX_OK;
}

vidx_status ivf_build(const vidx_context *context, const vidx_items *items, void **built) {
    const ivf_model *model = ivf_get_model(context);
    builder self = {context, items, .model = model};
    VIDX_ALLOCATE(context, self.segment, 1);
    *self.segment = (ivf_segment){.count = items->count};
    *built = self.segment;
    if (!model)
        return VIDX_OK;
    self.record_bytes = model->code_bytes + sizeof(uint32_t);
    VIDX_ALLOCATE(context, self.lists, items->count);
    VIDX_ALLOCATE(context, self.squared_residuals, items->count);
    VIDX_ALLOCATE(context, self.records, items->count * self.record_bytes);
    if (is_version_2(context))
        VIDX_TRY(allocate_version_2_arrays(&self));
    VIDX_TRY(ivf_build_encoder_tables(context, model, &self.tables));
    vidx_workers workers = {context, sizeof(ivf_encoder), init_encoder, &self, nullptr};
    VIDX_TRY(vidx_workers_run(&workers, vidx_divide_up(items->count, BLOCK_ROWS), encode_block));
    self.segment->relative_distortion =
        ivf_compute_clipped_mean(self.squared_residuals, items->count,
                                 model->mean_squared_residual) /
        model->mean_squared_residual;
    VIDX_TRY(assign_slots(&self));
    VIDX_ALLOCATE(context, self.segment->tiles, self.segment->slot_count * self.record_bytes);
    VIDX_TRY(vidx_parallel_for(context, vidx_divide_up(self.segment->slot_count, SLOTS_PER_TASK),
                               fill_tiles, &self));
    if (!is_version_2(context) || items->count < MIN_CALIBRATED_ROWS ||
        (items->count < model->small_segment_rows &&
         ivf_compute_drift(context, self.segment->relative_distortion) == 0))
        return VIDX_OK;
    return ivf2_calibrate(context, items, &self.calibration_set, self.segment);
}

double ivf_get_relative_distortion(const vidx_context *, const void *built) {
    return ((const ivf_segment *)built)->relative_distortion;
}
