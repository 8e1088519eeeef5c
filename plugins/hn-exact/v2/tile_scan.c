#include "tile_scan.h"

static query_state *get_query_state(const tile_scan *self, hn_tile_query pair) {
    return &self->states[pair.query >> self->query_shift];
}

static void prune_pairs(const tile_scan *self, const hn_level *level, pair_list *list) {
    list->count = self->current_segment.plugin_kernels->prune_tiles(
        level, self->queries, list->pairs, list->count, list->partials, list->row_masks);
}

static void add_pair(const tile_scan *self, pair_list *list, size_t tile, size_t query_index) {
    list->pairs[list->count++] =
        (hn_tile_query){(uint32_t)tile, (uint32_t)query_index << self->query_shift};
}

/* Groups the surviving tiles by query, with a counting sort. */
static void dispatch_by_query(tile_scan *self) {
    const pair_list *list = &self->tiles;
    uint16_t ends[MAX_GROUP_QUERIES];
    if (!list->count)
        return;
    memset(ends, 0, self->query_count * sizeof *ends);
    for (size_t i = 0; i < list->count; i++)
        ends[list->pairs[i].query >> self->query_shift]++;
    for (size_t query_index = 0, start = 0; query_index < self->query_count; query_index++) {
        start += ends[query_index];
        ends[query_index] = (uint16_t)(start - ends[query_index]);
    }
    for (size_t i = 0; i < list->count; i++)
        self->survivors[ends[list->pairs[i].query >> self->query_shift]++] = (surviving_tile){
            list->partials + i * TILE_ROWS, list->pairs[i].tile, list->row_masks[i]};
    for (size_t query_index = 0, start = 0; query_index < self->query_count;
         start = ends[query_index++])
        if (ends[query_index] > start)
            query_add_tiles(&self->states[query_index], &self->current_segment,
                            self->survivors + start, ends[query_index] - start);
}

/* A row's full-dimension code is cached if an earlier query of the same tile has read it. */
static void dispatch_by_tile(tile_scan *self) {
    const pair_list *list = &self->tiles;
    for (size_t i = 0, loaded_rows = 0; i < list->count; i++) {
        hn_tile_query pair = list->pairs[i];
        uint32_t row_mask = list->row_masks[i];
        loaded_rows =
            i && pair.tile == list->pairs[i - 1].tile ? loaded_rows | list->row_masks[i - 1] : 0;
        query_queue_tile(get_query_state(self, pair), &self->current_segment, pair.tile, row_mask,
                         !(row_mask & ~loaded_rows));
    }
}

/* Tests the listed pairs at every level, and passes the surviving rows to their queries. */
static void search_tiles(tile_scan *self) {
    const hn2_segment *codes = self->current_segment.codes;
    pair_list *list = &self->tiles;
    for (size_t level = 0; level < codes->transform.level_count && list->count; level++)
        prune_pairs(self, &codes->levels[level], list);
    if (codes->transform.is_full_dimension)
        dispatch_by_query(self);
    else
        dispatch_by_tile(self);
    list->count = 0;
}

static uint32_t get_existing_tiles(const hn2_segment *codes, uint32_t block) {
    return UINT32_MAX >>
           (TILE_ROWS - vidx_min(TILE_ROWS, codes->tile_count - (size_t)block * TILE_ROWS));
}

/* Writes to self->seeds up to requested_count tiles with the nearest centers, and returns their
 * count. Lowers the threshold's limit as it finds tiles. */
static size_t find_nearest_tiles(tile_scan *self, size_t query_index, size_t requested_count) {
    constexpr int BATCH_BLOCKS = 16;
    const hn2_segment *codes = self->current_segment.codes;
    hn_threshold *threshold = self->states[query_index].threshold, saved_threshold = *threshold;
    /* A center's bias favors tiles with a large radius, which are the least likely to hold a near
     * row, so penalize the radius. */
    *threshold =
        (hn_threshold){saved_threshold.bias_weight,
                       self->current_segment.is_inner_product ? 0 : (float)-TYPICAL_NORM, INFINITY};
    pair_list *list = &self->blocks;
    size_t seed_count = 0;
    for (uint32_t block = self->partition; block < codes->block_count; list->count = 0) {
        for (; block < codes->block_count && list->count < BATCH_BLOCKS;
             block += self->partition_count)
            add_pair(self, list, block, query_index);
        prune_pairs(self, &codes->centers, list);
        float residual_weight =
            ((const hn_coefficients *)((uint8_t *)threshold + codes->centers.coefficients_offset))
                ->residual_weight;
        for (size_t i = 0; i < list->count; i++) {
            uint32_t batch_block = list->pairs[i].tile;
            const uint8_t *headers = hn_get_row_headers(&codes->centers, batch_block);
            for (uint32_t tile_mask = list->row_masks[i] & get_existing_tiles(codes, batch_block);
                 tile_mask; tile_mask &= tile_mask - 1) {
                uint32_t lane = (uint32_t)__builtin_ctz(tile_mask);
                float cost = list->partials[i * TILE_ROWS + lane] -
                             residual_weight * vidx_get_f32(headers + 4 * lane) -
                             threshold->error_weight * hn_get_error_bound(headers + 4 * lane);
                self->seeds[seed_count] = vidx_float_key(cost, batch_block * TILE_ROWS + lane);
                seed_count += cost <= threshold->limit;
            }
            if (seed_count < 3 * requested_count)
                continue;
            vidx_select_least(self->seeds, seed_count, requested_count);
            seed_count = requested_count;
            threshold->limit = vidx_key_value(self->seeds[requested_count - 1]);
        }
    }
    *threshold = saved_threshold;
    vidx_sort_keys(self->seeds, seed_count);
    return vidx_min(seed_count, requested_count);
}

/* Searches the nearest tiles first, in growing batches, so that the scan starts with a bound close
 * to its final value. */
static void search_seed_tiles(tile_scan *self, size_t query_index, size_t requested_count) {
    size_t count = find_nearest_tiles(self, query_index, requested_count);
    for (size_t searched_count = 0,
                batch_size = self->current_segment.codes->transform.is_full_dimension
                                 ? count
                                 : 1 + self->current_segment.required_bound_count / TILE_ROWS;
         searched_count < count; batch_size *= 3) {
        batch_size = vidx_min(batch_size, count - searched_count);
        for (size_t end = searched_count + batch_size; searched_count < end; searched_count++) {
            uint32_t tile = (uint32_t)self->seeds[searched_count];
            self->seeded_masks[tile / TILE_ROWS * self->query_count + query_index] |=
                UINT32_C(1) << tile % TILE_ROWS;
            add_pair(self, &self->tiles, tile, query_index);
        }
        search_tiles(self);
        query_flush(&self->states[query_index], &self->current_segment);
    }
}

/* Lists the tiles that passed for the pairs from `first` up to `end`, which share a block. The
 * pairs of each tile are adjacent. */
static void queue_block_tiles(tile_scan *self, size_t first, size_t end) {
    const pair_list *blocks = &self->blocks;
    uint32_t block = blocks->pairs[first].tile,
             existing_tiles = get_existing_tiles(self->current_segment.codes, block),
             passing_tiles = 0;
    uint16_t counts[TILE_ROWS] = {};
    for (size_t i = first; i < end; i++) {
        size_t query_index = blocks->pairs[i].query >> self->query_shift;
        uint32_t tile_mask = blocks->row_masks[i] & existing_tiles &
                             ~self->seeded_masks[block * self->query_count + query_index];
        for (passing_tiles |= tile_mask; tile_mask; tile_mask &= tile_mask - 1)
            self->tile_queries[__builtin_ctz(tile_mask)][counts[__builtin_ctz(tile_mask)]++] =
                (uint8_t)query_index;
    }
    for (; passing_tiles; passing_tiles &= passing_tiles - 1) {
        uint32_t lane = (uint32_t)__builtin_ctz(passing_tiles), shift = self->query_shift;
        hn_tile_query *pairs = self->tiles.pairs + self->tiles.count;
        for (size_t i = 0; i < counts[lane]; i++)
            pairs[i] = (hn_tile_query){block * TILE_ROWS + lane,
                                       (uint32_t)self->tile_queries[lane][i] << shift};
        self->tiles.count += counts[lane];
        if (self->tiles.count >= BATCH_PAIRS)
            search_tiles(self);
    }
}

static vidx_status scan_blocks(tile_scan *self) {
    constexpr int BLOCK_PAIRS = 32;
    const vidx_context *context = self->current_segment.context;
    const hn2_segment *codes = self->current_segment.codes;
    pair_list *list = &self->blocks;
    for (uint32_t block = self->partition; block < codes->block_count; list->count = 0) {
        for (; block < codes->block_count && list->count < BLOCK_PAIRS;
             block += self->partition_count)
            for (size_t query_index = 0; query_index < self->query_count; query_index++)
                if (!self->states[query_index].is_out_of_range)
                    add_pair(self, list, block, query_index);
        prune_pairs(self, &codes->centers, list);
        for (size_t first = 0, end = 0; first < list->count; first = end) {
            while (end < list->count && list->pairs[end].tile == list->pairs[first].tile)
                end++;
            queue_block_tiles(self, first, end);
        }
        for (size_t query_index = 0; self->partition_count > 1 && query_index < self->query_count;
             query_index++)
            query_flush(&self->states[query_index], &self->current_segment);
        VIDX_TRY(context->host->progress(context, 0, 0));
    }
    search_tiles(self);
    return VIDX_OK;
}

/* If at most one row in this many is allowed, evaluating each allowed row is faster than
 * scanning every tile. A group of queries shares the cost of reading the tiles, so its ratio is
 * doubled. */
constexpr int SPARSE_RATIO_WITH_CODES = 12;
constexpr int SPARSE_RATIO_WITHOUT_CODES = 64;

vidx_status tile_scan_search(tile_scan *self) {
    const hn2_segment *codes = self->current_segment.codes;
    uint64_t allowed_count = self->current_segment.segment->allowed;
    bool is_sparse = allowed_count *
                         (codes->transform.is_full_dimension ? SPARSE_RATIO_WITHOUT_CODES
                                                             : SPARSE_RATIO_WITH_CODES) *
                         (self->query_count > 1 ? 2 : 1) <=
                     codes->row_count;
    size_t seed_count =
        (24 + self->current_segment.required_bound_count / 3) * codes->row_count / allowed_count;
    /* All tiles of a small segment are tested before any row is evaluated, which makes seeds
     * unnecessary. */
    bool is_small =
        codes->transform.is_full_dimension && codes->tile_count * self->query_count <= BATCH_PAIRS;
    seed_count = is_small ? 0 : vidx_min(vidx_min(seed_count, MAX_SEEDS), codes->tile_count / 8);
    if (!is_sparse)
        memset(self->seeded_masks, 0,
               codes->block_count * self->query_count * sizeof *self->seeded_masks);
    for (size_t query_index = 0; query_index < self->query_count; query_index++) {
        if (is_sparse || self->states[query_index].is_out_of_range) {
            if (self->partition == 0)
                query_scan_allowed(&self->states[query_index], &self->current_segment);
        } else if (seed_count && self->current_segment.required_bound_count) {
            search_seed_tiles(self, query_index, seed_count);
        }
    }
    return is_sparse ? VIDX_OK : scan_blocks(self);
}
