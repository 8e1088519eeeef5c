/* The vtable. Every callback for segments and the model delegates to the main backend. */
#include "buffer.h"

#include <vidx/defaults.h>

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [MAIN] = {"main", VIDX_CHILD, 0, "ivfpq", 0, 0, nullptr, "The backend that holds merged items"},
    [MERGE_THRESHOLD] = {"merge_threshold", VIDX_INTEGER, VIDX_QUERY_TIME, "512", 1, 1000000,
                         nullptr, "The buffer is merged once it holds more items than this"},
};

static vidx_status build_segment(const vidx_context *context, const vidx_items *items,
                                 void **built) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    return main_context->backend->build(main_context, items, built);
}

static vidx_status serialize_segment(const vidx_context *context, const void *built,
                                     vidx_writer *writer) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    return main_context->backend->serialize(main_context, built, writer);
}

static double compute_distortion(const vidx_context *context, const void *built) {
    const vidx_context *main_context = get_main_context(context);
    return main_context && main_context->backend->misfit
               ? main_context->backend->misfit(main_context, built)
               : 0;
}

static vidx_status verify_segment(const vidx_context *context, const vidx_segment *segment) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    vidx_segment unwrapped = unwrap_segment(segment);
    return main_context->backend->verify(main_context, &unwrapped);
}

static vidx_status open_segment(const vidx_context *context, const vidx_items *items,
                                const vidx_file *file, void **state) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    const vidx_backend *backend = main_context->backend;
    wrapped_file *self;
    VIDX_ALLOCATE(context, self, 1);
    *self = (wrapped_file){{sizeof(vidx_file), file->bytes, file->length, nullptr},
                           backend->open ? backend->close : nullptr};
    *state = self;
    return backend->open ? backend->open(main_context, items, &self->file, &self->file.state)
                         : VIDX_OK;
}

static void close_segment(void *state) {
    const wrapped_file *self = state;
    if (self->close)
        self->close(self->file.state);
}

static vidx_status train_model(const vidx_context *context, vidx_sampler *sampler,
                               vidx_writer *writer) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    return main_context->backend->train
               ? main_context->backend->train(main_context, sampler, writer)
               : VIDX_OK;
}

static vidx_status open_model(const vidx_context *context, const vidx_file *file, void **state) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    return main_context->backend->open_model
               ? main_context->backend->open_model(main_context, file, state)
               : VIDX_OK;
}

static vidx_status validate_items(const vidx_context *context, const vidx_items *items,
                                  uint32_t *invalid_row) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    return main_context->backend->admit
               ? main_context->backend->admit(main_context, items, invalid_row)
               : VIDX_OK;
}

static vidx_status quantize_rows(const vidx_context *context, const vidx_items *items,
                                 uint32_t first, uint8_t *sketches) {
    DECLARE_MAIN_CONTEXT(main_context, context);
    return vidx_sketch(main_context, items, first, sketches);
}

static vidx_tail_shape get_write_buffer_config(const vidx_context *context) {
    return (vidx_tail_shape){(uint32_t)context->values[MERGE_THRESHOLD].integer,
                             vidx_sketch_bytes(context)};
}

static vidx_action plan_with_main(const vidx_context *main_context,
                                  const vidx_statistics *statistics, bool *selected_segments) {
    return (main_context->backend->plan ? main_context->backend->plan : vidx_plan_tiers)(
        main_context, statistics, selected_segments);
}

/* Presents the full write buffer to the main backend as an additional segment. If the main backend
 * would merge that segment immediately, the flush includes the merge, so the items are encoded only
 * once. */
static vidx_status plan_flush(const vidx_context *main_context, vidx_statistics *main_statistics,
                              uint32_t buffered_count, bool *selected_segments,
                              vidx_action *action) {
    uint32_t count = main_statistics->segment_count, *rows, *live;
    double *misfits;
    bool *main_selection;
    VIDX_ALLOCATE(main_context, rows, count + 1);
    VIDX_ALLOCATE(main_context, live, count + 1);
    VIDX_ALLOCATE(main_context, misfits, count + 1);
    VIDX_ALLOCATE(main_context, main_selection, count + 1);
    for (uint32_t i = 0; i <= count; i++) {
        rows[i] = i < count ? main_statistics->rows[i] : buffered_count;
        live[i] = i < count ? main_statistics->live[i] : buffered_count;
        misfits[i] = i < count ? main_statistics->misfits[i] : main_context->model != nullptr;
        main_selection[i] = false;
    }
    main_statistics->segment_count++;
    main_statistics->rows = rows;
    main_statistics->live = live;
    main_statistics->misfits = misfits;
    vidx_action main_action = plan_with_main(main_context, main_statistics, main_selection);
    if (main_action == VIDX_RETRAIN)
        *action = main_action;
    else if (main_action == VIDX_MERGE && main_selection[count])
        memcpy(selected_segments, main_selection, count);
    return VIDX_OK;
}

static vidx_action plan_maintenance(const vidx_context *context, const vidx_statistics *statistics,
                                    bool *selected_segments) {
    const vidx_context *main_context = get_main_context(context);
    if (!main_context)
        return VIDX_DO_NOTHING;
    vidx_statistics main_statistics = *statistics;
    main_statistics.size = sizeof main_statistics;
    main_statistics.tail_items = 0;
    if (statistics->tail_items <= get_write_buffer_config(context).items)
        return plan_with_main(main_context, &main_statistics, selected_segments);
    vidx_action action = VIDX_SEAL; /* without a merge, if planning runs out of memory */
    plan_flush(main_context, &main_statistics, (uint32_t)statistics->tail_items, selected_segments,
               &action);
    return action;
}

static const vidx_backend backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 1, "buffer-merge", parameters,
               PARAMETER_COUNT},
    .item_type = VIDX_VECTORS,
    .metrics = {VIDX_L2, VIDX_IP, VIDX_COSINE},
    .build = build_segment,
    .serialize = serialize_segment,
    .query = buffer_search,
    .verify = verify_segment,
    .open = open_segment,
    .close = close_segment,
    .train = train_model,
    .open_model = open_model,
    .plan = plan_maintenance,
    .admit = validate_items,
    .misfit = compute_distortion,
    .tail_shape = get_write_buffer_config,
    .sketch = quantize_rows,
};

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &backend.plugin : nullptr;
}
