#include "snapshot/load.h"

#include "plugin/backend.h"
#include "plugin/metrics.h"
#include "snapshot/handle.h"

#include <unistd.h>

vidx_status open_backend(const vidx_index *index, call_context *call, memory_arena *arena,
                         const snapshot *self, backend_instance *instance) {
    config_sources sources = get_stored_sources(index, &self->stored);
    *instance = (backend_instance){.schema = self->state.schema};
    TRY(resolve_config(arena, &sources, nullptr, &instance->config));
    const component *backend = instance->config.backend;
    if (!backend || backend->plugin.backend.item_type != instance->schema.item_type)
        return fail_corrupt_catalog("index.backend is %s, expected a backend for %s",
                                    backend ? backend->plugin.manifest->name : "not set",
                                    get_item_type_name(instance->schema.item_type));
    if (!digest_equal(&instance->config.development_hash, &self->state.development_hash))
        return fail(VIDX_UNSUPPORTED_VERSION,
                    "%s is in development, and its library has changed since this index was "
                    "built; run `vidx rebuild`",
                    backend->plugin.manifest->name);
    TRY(prepare_backend(call, instance));
    if (!have_same_fingerprint(&instance->schema, &self->state.schema))
        return fail_corrupt_catalog("the stored settings do not match the stored fingerprint");
    return VIDX_OK;
}

static vidx_status map_asset(const vidx_index *index, memory_arena *arena, const asset *stored,
                             vidx_file *file, const mapping **file_mapping) {
    *file = (vidx_file){.size = sizeof *file, .length = stored->length};
    TRY(asset_map(arena, index->path, stored, &file->bytes));
    asset_advise_random_access(stored, file->bytes);
    *file_mapping = find_mapping(file->bytes);
    return VIDX_OK;
}

vidx_status open_model(const vidx_index *index, call_context *call,
                       const backend_instance *instance, const asset *file, memory_arena *arena,
                       opened_model **opened) {
    opened_model *model = TRY_ALLOC(ref_counted_new_in(arena, sizeof *model));
    vidx_context *context = MAKE_BACKEND_CONTEXT(call, &model->header.arena, instance);
    const vidx_backend *backend = context->backend;
    vidx_status status =
        map_asset(index, &model->header.arena, file, &model->file, &model->mapping);
    if (status == VIDX_OK)
        status = asset_check_hash(file, model->file.bytes);
    context->model = nullptr;
    if (status == VIDX_OK && backend->open_model)
        status = backend->open_model(context, &model->file, &model->file.state);
    TRY(add_asset_context(status, &file->hash));
    *opened = model;
    return VIDX_OK;
}

vidx_status open_segment_file(const vidx_index *index, call_context *call,
                              const backend_instance *instance, const segment_entry *stored,
                              opened_segment *segment) {
    const asset *file = &stored->segment_file;
    SCOPED_ARENA(scope);
    vidx_context *context = MAKE_BACKEND_CONTEXT(call, &scope, instance);
    const vidx_backend *backend = context->backend;
    vidx_status status = map_asset(index, &scope, file, &segment->file, &segment->mapping);
    if (status == VIDX_OK)
        status = asset_check_in_parallel(call, file, stored->checkpoints, segment->file.bytes);
    if (status == VIDX_OK && backend->open) {
        status =
            backend->open(context, &segment->table.items, &segment->file, &segment->file.state);
        if (status == VIDX_OK && backend->close)
            status = arena_defer(&scope, backend->close, segment->file.state);
    }
    TRY(call_get_outcome(call, add_asset_context(status, &file->hash)));
    arena_move(&scope, &segment->header.arena);
    return VIDX_OK;
}

/* Each later call retries a failed load, so the loaders retain nothing until they succeed. */
static vidx_status load_backend(const vidx_index *index, call_context *call, snapshot *self) {
    SCOPED_ARENA(scope);
    opened_model *model = self->shared->model;
    TRY(open_backend(index, call, &scope, self, &self->shared->instance));
    if (!model && digest_is_set(&self->state.model.hash))
        TRY(open_model(index, call, &self->shared->instance, &self->state.model, &scope, &model));
    self->shared->model = model;
    self->shared->instance.model = model ? &model->file : nullptr;
    arena_move(&scope, &self->shared->header.arena);
    return VIDX_OK;
}

typedef struct load_context {
    const vidx_index *index;
    call_context *call;
    snapshot *snapshot;
    const segment_entry **segments;
    bool opens_segment_files, items_fit;
} load_context;

/* Huge pages help only if the item files fit: otherwise each read would evict another page. */
static bool items_fit_in_memory(const snapshot *self) {
    uint64_t bytes = 0;
    FOR_EACH (segment, self->entries, self->segment_count)
        bytes += segment->item_file.file.length;
    return bytes / (uint64_t)sysconf(_SC_PAGESIZE) < (uint64_t)sysconf(_SC_PHYS_PAGES) / 4;
}

static vidx_status load_segment(void *argument, size_t index, uint32_t) {
    const load_context *load = argument;
    const snapshot *self = load->snapshot;
    const segment_entry *segment = load->segments[index];
    opened_segment *opened = segment->opened;
    SCOPED_ARENA(scope);
    if (!opened->has_items) {
        TRY(item_file_open(&scope, load->index->path, &self->state.schema, &segment->item_file,
                           &opened->table));
        arena_move(&scope, &opened->header.arena);
        opened->has_items = true;
    }
    if (!load->opens_segment_files)
        return VIDX_OK;
    if (load->items_fit)
        asset_advise_random_access(&opened->table.file, opened->table.bytes);
    /* The segment's state may point into the model's, which must be released after it. */
    if (self->shared->model && self->shared->model != opened->held_model)
        TRY(retain_until_freed(&opened->header.arena, self->shared->model));
    opened->held_model = self->shared->model;
    TRY(open_segment_file(load->index, load->call, &self->shared->instance, segment, opened));
    opened->has_file = true;
    return VIDX_OK;
}

static vidx_status reserve_buffer_codes(snapshot *self, uint32_t row_count, size_t row_bytes) {
    const buffer_codes *old = self->codes;
    if (old && old->capacity >= row_count && old->header.references == 1)
        return VIDX_OK;
    buffer_codes *codes = TRY_ALLOC(ref_counted_new_in(&self->header.arena, sizeof *codes));
    codes->capacity = (uint32_t)vidx_round_up(row_count + row_count / 4, VIDX_SKETCH_ROWS);
    codes->bytes = TRY_ALLOC(arena_allocate(&codes->header.arena, codes->capacity, row_bytes));
    if (old) {
        codes->row_count = old->row_count;
        memcpy(codes->bytes, old->bytes,
               vidx_round_up(old->row_count, VIDX_SKETCH_ROWS) * row_bytes);
    }
    self->codes = codes;
    return VIDX_OK;
}

static vidx_status encode_buffer(call_context *call, snapshot *self) {
    SCOPED_ARENA(scope);
    vidx_context *context = MAKE_BACKEND_CONTEXT(call, &scope, &self->shared->instance);
    opened_segment *buffer = self->entries[self->segment_count].opened;
    const vidx_items *items = &buffer->table.items;
    if (self->view.tail && !context->backend->tail_shape)
        return fail_corrupt_catalog("the write buffer has %u rows, but the backend supports none",
                                    items->count);
    size_t row_bytes =
        items->count ? get_write_buffer_config(call, &self->shared->instance).sketch_bytes : 0;
    buffer->file = (vidx_file){.size = sizeof(vidx_file)};
    if (!row_bytes)
        return VIDX_OK;
    TRY(reserve_buffer_codes(self, items->count, row_bytes));
    buffer_codes *codes = self->codes;
    TRY(context->backend->sketch(context, items, codes->row_count, codes->bytes));
    codes->row_count = items->count;
    buffer->file.bytes = codes->bytes;
    buffer->file.length = vidx_round_up(items->count, VIDX_SKETCH_ROWS) * row_bytes;
    return VIDX_OK;
}

static vidx_status load_segments(const vidx_index *index, call_context *call, snapshot *self,
                                 bool opens_segment_files) {
    SCOPED_ARENA(scope);
    load_context load = {
        index, call, self, nullptr, opens_segment_files, items_fit_in_memory(self)};
    size_t count = 0;
    NEW(&scope, load.segments, self->segment_count);
    uint64_t *sizes = TRY_NEW(&scope, uint64_t, self->segment_count);
    FOR_EACH (segment, self->entries, self->segment_count) {
        sizes[count] =
            1 + (opens_segment_files ? count_hash_checkpoints(&segment->segment_file) : 0);
        load.segments[count] = segment;
        count += !segment->opened->has_items || (opens_segment_files && !segment->opened->has_file);
    }
    return run_parallel_by_size(call, count, sizes, load_segment, &load);
}

/* Needs the handle's load_lock. */
static vidx_status load_generation(const vidx_index *index, call_context *call, snapshot *self,
                                   load_flags flags) {
    call_begin_phase(call, "loading", 0);
    if (flags & ~self->shared->loaded & LOAD_BACKEND) {
        TRY(load_backend(index, call, self));
        self->shared->loaded |= LOAD_BACKEND;
    }
    if (flags & ~self->shared->loaded & ~LOAD_BUFFER_CODES)
        TRY(load_segments(index, call, self, flags == LOAD_SEGMENTS));
    self->shared->loaded |= flags;
    return VIDX_OK;
}

/* Hashing holds no mutex, so calls whose flags are loaded proceed, and waiting calls can be
 * cancelled. Loading is a child call, since the caller may retry a failure on a later snapshot. */
vidx_status snapshot_load(vidx_index *index, call_context *call, snapshot *self, load_flags flags) {
    vidx_status status = VIDX_OK;
    index = get_source_index(index);
    if (!self->state.schema.item_type)
        return VIDX_OK;
    if (flags & ~self->shared->loaded) {
        TRY(acquire_polled_lock(&index->load_lock, call));
        status = load_generation(index, START_CHILD_CALL(call, call->observer), self, flags);
        index->load_lock = 0;
    }
    if (status != VIDX_OK || !(flags & LOAD_BUFFER_CODES) || self->has_buffer_codes)
        return status;
    /* No observer runs under the lock, since it might wait for a thread that needs the lock. */
    catalog_lock(index->reader);
    if (!self->has_buffer_codes)
        status = encode_buffer(START_CHILD_CALL(call, nullptr), self);
    self->has_buffer_codes = status == VIDX_OK;
    catalog_unlock(index->reader);
    return status;
}
