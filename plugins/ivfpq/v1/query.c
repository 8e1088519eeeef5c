/* Asymmetric distance computation: a code's score is the sum of its entries in the query's float32
 * lookup tables. A prefilter with 8-bit tables discards only codes that cannot enter the top k. */
#include "v1.h"

#include <vidx/workers.h>

constexpr int FIRST_BATCH_SLOTS = 64;
constexpr int MAX_UNFILTERED_SLOTS = 128;
constexpr int MAX_BATCH_SLOTS = 2048;
constexpr int MAX_RANGES = 16;
constexpr int LIST_BATCH_SIZE = 64;

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    const ivf_model *model;
    size_t batch_size;
    int64_t probe_count;
} search_context;

typedef struct query_state {
    const search_context *search;
    ivf_block block;
    ivf_list_iterator list_iterator;
    vidx_topk best;
    vidx_byte_row rows[2 * CHUNK_ROWS];
    int8_t *codes;
    float *costs, *tables;
    uint8_t *byte_tables;
    const ivf_transformed_vector *transformed;
    pq_scan scan;
    float error_bound;
    uint64_t evaluated_count;
    /* Pending slot ranges, which are scanned together. */
    pq_slot_range slot_ranges[MAX_RANGES];
    size_t range_count, pending_slots, batch_slots;
    float estimates[MAX_BATCH_SLOTS + VIDX_SPARE_LANES];
    uint32_t slots[MAX_BATCH_SLOTS + VIDX_SPARE_LANES];
} query_state;

static vidx_status init_workspace(void *argument, void *workspace) {
    const search_context *search = argument;
    const vidx_context *context = search->context;
    const ivf_model *model = search->model;
    query_state *self = workspace;
    self->search = search;
    self->range_count = self->pending_slots = 0;
    vidx_topk_start(&self->best, context, search->query);
    VIDX_TRY(ivf_allocate_block(context, model, search->batch_size, &self->block));
    VIDX_ALLOCATE(context, self->codes, search->batch_size * self->block.code_stride);
    VIDX_ALLOCATE(context, self->costs, 2 * search->batch_size * model->query_centroids.count);
    VIDX_ALLOCATE(context, self->tables,
                  (size_t)model->shape.subvector_count * model->codebook_size);
    VIDX_ALLOCATE(context, self->byte_tables,
                  (size_t)model->shape.subvector_count * model->codebook_size);
    return ivf_init_list_iterator(context, search->snapshot, &self->list_iterator);
}

/* Each query is quantized as two rows, so that the costs are about as accurate as in float32. */
static void compute_list_costs(query_state *self) {
    const ivf_block *block = &self->block;
    const vidx_byte_columns *centroids = &block->model->query_centroids;
    for (size_t i = 0; i < block->count; i++) {
        self->rows[2 * i] = block->rows[i];
        ivf_quantize_row_error(block->kernels, block->transformed[i].values,
                               block->model->dimension, &block->rows[i],
                               self->codes + i * block->code_stride, &self->rows[2 * i + 1]);
    }
    block->kernels->byte_products(centroids, self->rows, 2 * block->count, self->costs);
    for (size_t i = 0; i < block->count; i++) {
        float *restrict costs = self->costs + 2 * i * centroids->count;
        const float *restrict error_costs = costs + centroids->count, *restrict biases =
                                                                          centroids->biases;
        for (size_t list = 0; list < centroids->count; list++)
            costs[list] += biases[list] < INFINITY ? error_costs[list] - biases[list] : 0;
    }
}

static void quantize_tables(query_state *self) {
    const ivf_model *model = self->search->model;
    const vidx_kernels *kernels = self->block.kernels;
    uint32_t subvector_count = model->shape.subvector_count;
    float step = kernels
                     ->quantise(self->tables, (size_t)subvector_count * model->codebook_size, 0,
                                INT8_MAX, VIDX_CODE_ZERO, self->byte_tables)
                     .step;
    self->scan = (pq_scan){.tables = self->byte_tables,
                           .subvector_count = subvector_count,
                           .zero_point = VIDX_CODE_ZERO * (int32_t)subvector_count,
                           .scale = -2 * step};
    /* Each entry has an error of up to half a step. */
    self->error_bound = 1.01f * step * (float)subvector_count;
}

/* The largest prefilter estimate with which a code could still enter the top k. */
static float get_estimate_limit(const query_state *self) {
    float cost =
        ivf_score_to_cost(&self->transformed->score_mapping, self->best.sign * self->best.limit);
    return cost + self->error_bound +
           0x1p-19f * (fabsf(cost) + self->transformed->squared_norm + 1);
}

static double score_slot(const query_state *self, uint32_t slot, float base) {
    const ivf_model *model = self->search->model;
    pq_slot_offsets offsets = pq_get_slot_offsets(slot, PQ8_TILE_ROWS, model->code_bytes);
    const uint8_t *codes = self->scan.tiles + offsets.code;
    const float *table = self->tables;
    float even = 0, odd = 0;
    size_t subvector = 0;
    for (; subvector + 2 <= model->code_bytes; subvector += 2, table += 512) {
        even += table[codes[subvector * PQ8_TILE_ROWS]];
        odd += table[256 + codes[(subvector + 1) * PQ8_TILE_ROWS]];
    }
    even += subvector < model->code_bytes ? table[codes[subvector * PQ8_TILE_ROWS]] : 0;
    float cost = vidx_get_f32(self->scan.tiles + offsets.header) + base - 2 * (even + odd);
    return self->transformed->score_mapping.offset +
           self->transformed->score_mapping.factor *
               (is_inner_product(self->search->context) ? cost : fmaxf(cost, 0));
}

/* Lists the pending slots that pass the prefilter. Up to MAX_UNFILTERED_SLOTS all pass, since
 * scoring them costs less than building the 8-bit tables. */
static size_t prefilter_pending_ranges(query_state *self, const uint8_t *tiles) {
    if (!self->scan.tables && self->evaluated_count + self->pending_slots > MAX_UNFILTERED_SLOTS)
        quantize_tables(self);
    self->scan.tiles = tiles;
    self->scan.limit = get_estimate_limit(self);
    if (self->scan.tables)
        return ivf_get_kernels(self->block.context->simd)
            ->scan_pq8(&self->scan, self->slot_ranges, self->range_count, self->estimates,
                       self->slots);
    size_t count = 0;
    for (const pq_slot_range *slot_range = self->slot_ranges;
         slot_range < self->slot_ranges + self->range_count; slot_range++) {
        for (uint32_t slot = slot_range->first; slot < slot_range->end; slot++) {
            self->estimates[count] = -INFINITY;
            self->slots[count++] = slot;
        }
    }
    return count;
}

static void scan_pending_ranges(query_state *self, uint32_t segment_index) {
    const vidx_segment *segment = self->search->snapshot->segments[segment_index];
    const ivf_segment *index = segment->file->state;
    size_t candidate_count = prefilter_pending_ranges(self, index->tiles);
    const pq_slot_range *slot_range = self->slot_ranges;
    for (size_t i = 0; i < candidate_count; i++) {
        uint32_t slot = self->slots[i];
        while (slot < slot_range->first || slot >= slot_range->end)
            slot_range++;
        if (self->estimates[i] > self->scan.limit ||
            !vidx_has_row(segment->allow, index->rows[slot]))
            continue;
        double previous_limit = self->best.limit;
        vidx_topk_offer(&self->best, score_slot(self, slot, slot_range->base), segment,
                        segment_index, index->rows[slot]);
        self->evaluated_count++;
        if (self->best.limit != previous_limit)
            self->scan.limit = get_estimate_limit(self);
    }
    self->range_count = self->pending_slots = 0;
    self->batch_slots = vidx_min(MAX_BATCH_SLOTS, 2 * self->batch_slots);
}

/* The first batches are small, so that a top-k limit is known early. */
static void scan_lists(query_state *self, uint32_t segment_index, const uint64_t *keys,
                       size_t count) {
    const ivf_segment *index = self->search->snapshot->segments[segment_index]->file->state;
    for (size_t i = 0; i < count; i++) {
        float base = vidx_key_value(keys[i]) + self->transformed->cost_offset;
        for (ivf_range remaining = index->lists[(uint32_t)keys[i]];
             remaining.first < remaining.end;) {
            uint32_t slot_count =
                (uint32_t)vidx_min(remaining.end - remaining.first, self->batch_slots);
            if (self->range_count == MAX_RANGES ||
                self->pending_slots + slot_count > self->batch_slots)
                scan_pending_ranges(self, segment_index);
            self->slot_ranges[self->range_count++] =
                (pq_slot_range){remaining.first, remaining.first + slot_count, base};
            self->pending_slots += slot_count;
            remaining.first += slot_count;
        }
    }
    scan_pending_ranges(self, segment_index);
}

static void search_lists(query_state *self, const float *costs) {
    const search_context *search = self->search;
    const vidx_snapshot *snapshot = search->snapshot;
    const ivf_model *model = search->model;
    ivf_get_kernels(self->block.context->simd)
        ->compute_lookup_tables(self->transformed->values, model->codebooks,
                                model->subvector_widths, model->shape.subvector_count,
                                model->codebook_size, self->tables);
    self->scan.tables = nullptr;
    self->error_bound = 0;
    ivf_reset_list_iterator(&self->list_iterator, costs, search->probe_count);
    self->batch_slots = FIRST_BATCH_SLOTS;
    self->evaluated_count = 0;
    const uint64_t *keys;
    for (size_t count; (count = ivf_get_next_probes(&self->list_iterator, LIST_BATCH_SIZE,
                                                    isfinite(self->best.limit), &keys));)
        for (uint32_t segment_index = 0; segment_index < snapshot->segment_count; segment_index++)
            if (snapshot->segments[segment_index]->allowed)
                scan_lists(self, segment_index, keys, count);
    search->context->host->count(search->context, vidx_allowed_items(snapshot),
                                 self->evaluated_count);
}

static vidx_status search_batch(void *argument, size_t task, void *workspace) {
    const search_context *search = argument;
    const vidx_items *queries = search->query->items;
    query_state *self = workspace;
    size_t first = task * search->batch_size;
    ivf_load_block(&self->block, queries, nullptr, first,
                   vidx_min(search->batch_size, queries->count - first), true);
    compute_list_costs(self);
    for (size_t i = 0; i < self->block.count; i++) {
        uint32_t row = (uint32_t)(first + i);
        self->transformed = &self->block.transformed[i];
        if (self->transformed->score_mapping.is_out_of_range)
            ivf_search_exact(search->context, search->snapshot,
                             vidx_vectors(search->context, queries, row, 1), &self->best);
        else
            search_lists(self, self->costs + 2 * i * search->model->query_centroids.count);
        VIDX_TRY(vidx_topk_emit(&self->best, row));
    }
    return VIDX_OK;
}

vidx_status ivf1_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query) {
    if (ivf_prefers_exact_search(context, snapshot, query))
        return ivf_query_exact(context, snapshot, query);
    const vidx_value *setting = &context->values[NPROBE];
    const ivf_model *model = ivf_get_model(context);
    search_context self = {context,
                           snapshot,
                           query,
                           model,
                           ivf_get_query_batch_size(context, query),
                           setting->automatic ? (int64_t)ceil(sqrt(model->shape.list_count))
                                              : setting->integer};
    vidx_workers workers = {context, sizeof(query_state), init_workspace, &self, nullptr};
    return vidx_workers_run(&workers, vidx_divide_up(query->items->count, self.batch_size),
                            search_batch);
}
