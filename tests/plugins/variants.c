/* test-variant: exhaustive search that uses the ABI in the way that its `behavior` names. */
#include <signal.h>
#include <unistd.h>
#include <vidx/defaults.h>
#include <vidx/topk.h>

enum { BEHAVIOR };
enum {
    IGNORE_ALLOW,
    REPEAT_ID,
    UNKNOWN_ID,
    OMIT_LOCATION,
    COPY_CONTEXT,
    INTERRUPT,
    INTERRUPT_AND_WAIT
};

static constexpr uint32_t SEGMENT_ITEMS = 1024;

static const vidx_parameter parameters[] = {
    [BEHAVIOR] = {"behavior", VIDX_CHOICE, VIDX_QUERY_TIME, "omit-location", 0, 0,
                  "ignore-allow|repeat-id|unknown-id|omit-location|copy-context|"
                  "interrupt|interrupt-and-wait",
                  ""},
};

/* The interrupting behaviors send SIGINT while a partial segment of several items is built, and one
 * of them then waits for the cancellation. */
static vidx_status build_segment(const vidx_context *context, const vidx_items *items,
                                 void **built) {
    int64_t behavior = context->values[BEHAVIOR].integer;
    *built = nullptr;
    if (behavior < INTERRUPT || items->count == 1 || items->count == SEGMENT_ITEMS)
        return VIDX_OK;
    raise(SIGINT);
    vidx_status status = VIDX_OK;
    while (behavior == INTERRUPT_AND_WAIT &&
           (status = context->host->progress(context, 0, 0)) == VIDX_OK)
        usleep(1000);
    return status;
}

static vidx_status serialize_segment(const vidx_context *, const void *, vidx_writer *) {
    return VIDX_OK;
}

typedef struct search_task {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
} search_task;

static vidx_status search_row(void *argument, size_t query_row, uint32_t) {
    const search_task *task = argument;
    const vidx_context *context = task->context;
    int64_t behavior = context->values[BEHAVIOR].integer;
    vidx_scorer scorer =
        vidx_scorer_for(context, vidx_vectors(context, task->query->items, query_row, 1));
    vidx_topk top_k;
    vidx_topk_start(&top_k, context, task->query);
    for (uint32_t i = 0; i < task->snapshot->segment_count; i++) {
        const vidx_segment *segment = task->snapshot->segments[i];
        for (uint32_t row = 0; row < segment->items->count; row++)
            if (behavior == IGNORE_ALLOW || vidx_has_row(segment->allow, row))
                vidx_topk_score_rows(&top_k, &scorer, segment, i, &row, 1);
    }
    vidx_topk_settle(&top_k);
    if (behavior == REPEAT_ID)
        top_k.hits[top_k.count - 1] = top_k.hits[0];
    if (behavior == UNKNOWN_ID)
        top_k.hits[0].id = INT64_MAX;
    for (size_t i = 0; behavior == OMIT_LOCATION && i < top_k.count; i++)
        top_k.hits[i].segment = top_k.hits[i].row = 0;
    /* The host must fail the search although the status is ignored. */
    (void)task->query->emit(task->query, query_row, top_k.hits, top_k.count);
    return VIDX_OK;
}

static vidx_status search_snapshot(const vidx_context *context, const vidx_snapshot *snapshot,
                                   const vidx_query *query) {
    vidx_context copies[2] = {}; /* so that zeros follow the copy */
    copies[0] = *context;
    if (context->values[BEHAVIOR].integer == COPY_CONTEXT)
        context = copies;
    return vidx_parallel_for(context, query->items->count, search_row,
                             &(search_task){context, snapshot, query});
}

static const vidx_backend backend = {
    .plugin = {sizeof backend, VIDX_ABI, VIDX_BACKEND, 1, "test-variant", parameters, 1},
    .item_type = VIDX_VECTORS,
    .metrics = {VIDX_L2},
    .segment_items = SEGMENT_ITEMS,
    .build = build_segment,
    .serialize = serialize_segment,
    .query = search_snapshot,
    .verify = vidx_verify_by_rebuilding,
};

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &backend.plugin : nullptr;
}
