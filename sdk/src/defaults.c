#include <inttypes.h>
#include <string.h>
#include <vidx/defaults.h>
#include <vidx/topk.h>

typedef struct comparing_writer {
    vidx_writer writer;
    const vidx_file *file;
    uint64_t offset;
    bool has_difference;
} comparing_writer;

static vidx_status compare_bytes(vidx_writer *writer, const void *bytes, size_t length) {
    comparing_writer *self = (comparing_writer *)writer;
    if (length && !self->has_difference)
        self->has_difference = length > self->file->length - self->offset ||
                               memcmp(self->file->bytes + self->offset, bytes, length) != 0;
    self->offset += length;
    return VIDX_OK;
}

vidx_status vidx_verify_by_rebuilding(const vidx_context *context, const vidx_segment *segment) {
    comparing_writer self = {.writer = {sizeof(vidx_writer), compare_bytes}, .file = segment->file};
    void *built = nullptr;
    VIDX_TRY(context->backend->build(context, segment->items, &built));
    VIDX_TRY(context->backend->serialize(context, built, &self.writer));
    if (self.has_difference || self.offset != segment->file->length)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "segment file differs from a rebuild of its stored items (%" PRIu64
                         " bytes stored, %" PRIu64 " rebuilt)",
                         segment->file->length, self.offset);
    return VIDX_OK;
}

/* Each segment adds a roughly constant cost to a query, which is relatively smaller in a larger
 * index. */
static uint32_t get_max_small_segments(uint64_t item_count) {
    return 2 + (item_count >= 1 << 14) + (item_count >= 1 << 16) + (item_count >= 1 << 20);
}

/* Maintaining n = merged_rows rows in tier_count segments, added smallest_rows at a time, has
 * rewritten about n * (n / smallest_rows)^(1 / tier_count) / 2 rows. Once that reaches next_rows,
 * it is cheaper to merge the next segment too. */
static bool should_merge(uint32_t next_rows, uint64_t merged_rows, uint32_t tier_count,
                         uint32_t smallest_rows) {
    double ratio = 2.0 * next_rows / (double)merged_rows, power = 1;
    for (uint32_t i = 0; i < tier_count; i++)
        power *= ratio;
    return next_rows <= merged_rows || power <= (double)merged_rows / smallest_rows;
}

static vidx_status select_tier_merge(const vidx_context *context, const vidx_statistics *statistics,
                                     bool *selected_segments, vidx_action *action) {
    uint64_t *keys, merged_rows = 0;
    uint32_t count = 0, max_count = get_max_small_segments(statistics->live_items);
    VIDX_ALLOCATE(context, keys, statistics->segment_count);
    for (uint32_t i = 0; i < statistics->segment_count; i++)
        if (statistics->live[i] <= statistics->full_segment / 2)
            keys[count++] = (uint64_t)statistics->live[i] << 32 | i;
    if (count <= max_count)
        return VIDX_OK;
    vidx_sort_keys(keys, count);
    for (uint32_t selected_count = 0; selected_count < count; selected_count++) {
        uint32_t next_rows = keys[selected_count] >> 32;
        if (selected_count > count - max_count &&
            !should_merge(next_rows, merged_rows, selected_count - 1, keys[0] >> 32))
            break;
        selected_segments[(uint32_t)keys[selected_count]] = true;
        merged_rows += next_rows;
    }
    *action = VIDX_MERGE;
    return VIDX_OK;
}

vidx_action vidx_plan_tiers(const vidx_context *context, const vidx_statistics *statistics,
                            bool *selected_segments) {
    const vidx_backend *backend = context->backend;
    if (backend->tail_shape && statistics->tail_items > backend->tail_shape(context).items)
        return VIDX_SEAL;
    for (uint32_t i = 0; i < statistics->segment_count; i++) {
        if (statistics->live[i] < statistics->rows[i] - statistics->live[i]) {
            selected_segments[i] = true;
            return VIDX_MERGE;
        }
    }
    vidx_action action =
        VIDX_DO_NOTHING; /* if planning runs out of memory, the next write retries */
    select_tier_merge(context, statistics, selected_segments, &action);
    return action;
}
