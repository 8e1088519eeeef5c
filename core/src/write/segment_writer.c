#include "write/segment_writer.h"

#include "base/pool.h"
#include "plugin/backend.h"
#include "snapshot/load.h"

static vidx_status publish_asset(write_transaction *self, asset_writer *out, asset *published) {
    return asset_publish(out, published, &self->pending, &self->unsynced);
}

vidx_status share_asset(write_transaction *self, const vidx_index *source, const asset *file,
                        bool may_move) {
    return asset_share(source->path, self->index->path, file, may_move, &self->pending,
                       &self->unsynced);
}

typedef struct training_sampler {
    vidx_sampler plugin;
    memory_arena *arena;
    const write_transaction *transaction;
    item_fetcher fetch;
    void *source;
} training_sampler;

static vidx_status draw_sample(vidx_sampler *base, uint32_t count, const vidx_items **sample) {
    const training_sampler *self = (const training_sampler *)base;
    const vidx_schema *schema = &self->transaction->instance.schema;
    vidx_items *items = TRY_NEW(self->arena, vidx_items, 1);
    *sample = items;
    count = (uint32_t)vidx_min(count, base->total);
    SCOPED_ARENA(scope);
    byte_span *item_data = TRY_NEW(&scope, byte_span, count);
    if (schema->item_type == VIDX_FEATURE_SETS) {
        for (uint32_t i = 0; i < count; i++)
            TRY(self->fetch(self->source, &scope, vidx_sample_position(base->total, count, i),
                            &item_data[i]));
        return concatenate_items(self->arena, schema, item_data, count, items);
    }
    /* Fetching may read a file, so each vector is copied immediately to keep one copy in memory. */
    float *vectors = TRY_ALLOC(arena_allocate(self->arena, count, vidx_unit_bytes(schema)));
    for (uint32_t i = 0; i < count; i++) {
        SCOPED_ARENA(row);
        TRY(self->fetch(self->source, &row, vidx_sample_position(base->total, count, i),
                        &item_data[i]));
        memcpy(vectors + (size_t)i * schema->dimension, item_data[i].bytes, item_data[i].length);
    }
    *items = wrap_vector_items(vectors, count);
    return VIDX_OK;
}

vidx_status train_model(write_transaction *self, uint64_t item_count, uint64_t max_batch_count,
                        item_fetcher fetch, void *source) {
    const vidx_backend *backend = &self->instance.config.backend->plugin.backend;
    self->instance.model = nullptr;
    self->state.model = (asset){};
    self->state.trained_items = 0;
    self->state.fresh_items = -(int64_t)item_count;
    if (!backend->train || !item_count)
        return VIDX_OK;
    SCOPED_ARENA(scope);
    asset_writer out;
    vidx_context *context = MAKE_BACKEND_CONTEXT(self->call, &scope, &self->instance);
    training_sampler sampler = {
        {sizeof(vidx_sampler), item_count, draw_sample,
         (uint32_t)vidx_min(max_batch_count, get_segment_capacity(&self->instance))},
        &scope,
        self,
        fetch,
        source};
    call_begin_phase(self->call, "training", 0);
    TRY(asset_create(&scope, self->call, self->index->path, &out));
    TRY(call_get_outcome(self->call, backend->train(context, &sampler.plugin, &out.writer)));
    if (out.flushed_length + out.buffered_length == 0)
        return VIDX_OK;
    TRY(publish_asset(self, &out, &self->state.model));
    self->state.trained_items = item_count;
    opened_model *model;
    TRY(open_model(self->index, self->call, &self->instance, &self->state.model, self->arena,
                   &model));
    self->instance.model = &model->file;
    return VIDX_OK;
}

typedef struct build_context {
    write_transaction *transaction;
    const vidx_context *context;
    const vidx_items *items;
    void *segment;
    asset_writer writer;
    pending_item_file pending;
} build_context;

static vidx_status run_backend_build(build_context *self) {
    return call_get_outcome(
        self->transaction->call,
        self->context->backend->build(self->context, self->items, &self->segment));
}

static vidx_status publish_segment_file(build_context *self, built_segment *built) {
    SCOPED_ARENA(scope);
    write_transaction *transaction = self->transaction;
    const vidx_context *context = self->context;
    asset_writer out;
    TRY(asset_create(&scope, transaction->call, transaction->index->path, &out));
    TRY(call_get_outcome(transaction->call,
                         context->backend->serialize(context, self->segment, &out.writer)));
    built->misfit = context->backend->misfit ? context->backend->misfit(context, self->segment) : 0;
    TRY(publish_asset(transaction, &out, &built->segment_file));
    built->checkpoints = nullptr;
    if (out.checkpoint_count)
        built->checkpoints = TRY_ALLOC(
            arena_copy(transaction->arena, out.checkpoints, out.checkpoint_count * sizeof(digest)));
    return VIDX_OK;
}

vidx_status build_segment_file(write_transaction *self, const vidx_items *items,
                               built_segment *built) {
    SCOPED_ARENA(scope);
    build_context build = {self, MAKE_BACKEND_CONTEXT(self->call, &scope, &self->instance),
                           .items = items};
    TRY(run_backend_build(&build));
    return publish_segment_file(&build, built);
}

/* Hashing is sequential and is the longest step of an add, so the backend builds concurrently. */
static vidx_status build_or_hash(void *argument, size_t task, uint32_t) {
    build_context *self = argument;
    if (task == 0)
        return run_backend_build(self);
    TRY(item_file_finish(&self->writer, &self->pending));
    return publish_asset(self->transaction, &self->writer, &self->pending.record.file);
}

vidx_status build_segment(write_transaction *self, const vidx_items *items, data_writer write_data,
                          void *source, built_segment *built) {
    SCOPED_ARENA(scope);
    build_context build = {self,
                           .context = MAKE_BACKEND_CONTEXT(self->call, &scope, &self->instance)};
    build.items = &build.pending.items;
    TRY(asset_create(&scope, self->call, self->index->path, &build.writer));
    TRY(item_file_write(&scope, &build.writer, &self->instance.schema, items, write_data, source,
                        &build.pending));
    TRY(pool_run_pair(self->call->threads, build_or_hash, &build));
    built->item_file = build.pending.record;
    built->ids = build.pending.items.ids;
    return publish_segment_file(&build, built);
}

static vidx_status write_bytes(void *source, asset_writer *out) {
    const byte_span *data = source;
    return asset_write(out, data->bytes, data->length);
}

vidx_status build_segment_from_memory(write_transaction *self, const vidx_items *items,
                                      built_segment *built) {
    byte_span data;
    TRY(get_item_data(&self->instance.schema, items, 0, items->count, &data));
    return build_segment(self, items, write_bytes, &data, built);
}
