/* flat: exhaustive search. It is the reference for the exact backends, and an example to copy.
 *
 * The host stores the raw vectors and passes them to every callback, so this backend's own
 * file holds only a row count. A real index would put its codes, lists or graph in more sections.
 */
#include <vidx/bytes.h>
#include <vidx/defaults.h>
#include <vidx/kernels.h>
#include <vidx/topk.h>

#define MAGIC "VIDXFLAT"
enum { FORMAT_VERSION = 1, QUERIES_PER_TASK = 16 };

/* Users set these in the [flat] section, and callbacks read them from context->values. */
enum { BLOCK_ROWS, PARAMETER_COUNT };

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [BLOCK_ROWS] = {.name = "block_rows",
                    .type = VIDX_INTEGER,
                    .flags = VIDX_QUERY_TIME,
                    .default_value = "64",
                    .minimum = 1,
                    .maximum = 65536,
                    .help = "Rows that stay in the cache while several queries scan them"},
};

/* The output of build_segment, and the input of serialize_segment. */
typedef struct built_segment {
    uint32_t row_count;
} built_segment;

static vidx_status build_segment(const vidx_context *context, const vidx_items *items,
                                 void **built) {
    built_segment *segment;
    VIDX_ALLOCATE(context, segment, 1); /* the host frees it */
    segment->row_count = items->count;
    *built = segment;
    return VIDX_OK;
}

static vidx_status serialize_segment(const vidx_context *context, const void *built,
                                     vidx_writer *writer) {
    (void)context;
    const built_segment *segment = built;
    uint8_t header[4];
    vidx_put_u32(header, segment->row_count);
    vidx_section sections[] = {{header, sizeof header}};
    return vidx_write_sections(writer, MAGIC, FORMAT_VERSION, sections, 1);
}

/* The hash proves only that the file is the one that was stored, so validate everything that a
 * search relies on. */
static vidx_status open_segment(const vidx_context *context, const vidx_items *items,
                                const vidx_file *file, void **state) {
    vidx_section header;
    VIDX_TRY(vidx_read_sections(context, file, MAGIC, FORMAT_VERSION, &header, 1));
    if (header.length != 4)
        return VIDX_FAIL(context, VIDX_CORRUPT, "segment header is %zu bytes, expected 4",
                         (size_t)header.length);
    uint32_t row_count = vidx_get_u32(header.bytes);
    if (row_count != items->count)
        return VIDX_FAIL(context, VIDX_CORRUPT, "segment has %u rows, expected %u", row_count,
                         items->count);
    *state = NULL; /* a search reads it from segment->file->state */
    return VIDX_OK;
}

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    vidx_topk *topk; /* QUERIES_PER_TASK for each worker */
    uint32_t queries_per_task;
} search_context;

static vidx_status scan_segment(const search_context *self, uint32_t segment_index,
                                const vidx_scorer *scorers, vidx_topk *topk, uint32_t query_count) {
    const vidx_context *context = self->context;
    const vidx_segment *segment = self->snapshot->segments[segment_index];
    size_t dimension = context->schema->dimension;
    uint32_t block_rows = (uint32_t)context->values[BLOCK_ROWS].integer;
    for (uint32_t first = 0; first < segment->items->count; first += block_rows) {
        uint32_t row_count = (uint32_t)vidx_min(block_rows, segment->items->count - first);
        const float *vectors = vidx_vectors(context, segment->items, first, row_count);
        for (uint32_t q = 0; q < query_count; q++)
            for (uint32_t i = 0; i < row_count; i++)
                if (vidx_has_row(segment->allow, first + i))
                    vidx_topk_offer(&topk[q], vidx_score(&scorers[q], vectors + i * dimension),
                                    segment, segment_index, first + i);
    }
    uint64_t scored_count = (uint64_t)segment->allowed * query_count;
    context->host->count(context, scored_count, scored_count);
    return context->host->progress(context, 0, 0); /* lets the user cancel */
}

static vidx_status search_query_range(void *argument, size_t task, uint32_t worker) {
    const search_context *self = argument;
    const vidx_context *context = self->context;
    const vidx_items *queries = self->query->items;
    uint32_t first = (uint32_t)task * self->queries_per_task;
    uint32_t count = (uint32_t)vidx_min(self->queries_per_task, queries->count - first);
    vidx_topk *topk = self->topk + (size_t)worker * QUERIES_PER_TASK;
    vidx_scorer scorers[QUERIES_PER_TASK];
    for (uint32_t q = 0; q < count; q++)
        scorers[q] = vidx_scorer_for(context, vidx_vectors(context, queries, first + q, 1));
    for (uint32_t segment_index = 0; segment_index < self->snapshot->segment_count; segment_index++)
        VIDX_TRY(scan_segment(self, segment_index, scorers, topk, count));
    for (uint32_t q = 0; q < count; q++)
        VIDX_TRY(vidx_topk_emit(&topk[q], first + q));
    return VIDX_OK;
}

static vidx_status search_snapshot(const vidx_context *context, const vidx_snapshot *snapshot,
                                   const vidx_query *query) {
    uint32_t count = query->items->count;
    search_context self = {
        context, snapshot, query, NULL,
        (uint32_t)vidx_min(QUERIES_PER_TASK, vidx_divide_up(count, context->threads))};
    size_t collector_count = (size_t)context->threads * QUERIES_PER_TASK;
    VIDX_ALLOCATE(context, self.topk, collector_count);
    for (size_t i = 0; i < collector_count; i++)
        vidx_topk_start(&self.topk[i], context, query);
    return vidx_parallel_for(context, vidx_divide_up(count, self.queries_per_task),
                             search_query_range, &self);
}

static const vidx_backend backend = {
    .plugin = {.size = sizeof(vidx_backend),
               .abi = VIDX_ABI,
               .role = VIDX_BACKEND,
               .kind = "flat",
               .version = 1,
               .parameters = parameters,
               .parameter_count = PARAMETER_COUNT},
    .item_type = VIDX_VECTORS,
    .metrics = {VIDX_L2, VIDX_IP, VIDX_COSINE},
    .segment_items = 1 << 18,
    .exact = true,
    .build = build_segment,
    .serialize = serialize_segment,
    .query = search_snapshot,
    .verify = vidx_verify_by_rebuilding,
    .open = open_segment,
};

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &backend.plugin : NULL;
}
