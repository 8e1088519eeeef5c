#include "write/transaction.h"

#include "plugin/backend.h"
#include "snapshot/refresh.h"
#include "storage/garbage.h"

vidx_status list_referenced_files(vidx_index *index, call_context *call, memory_arena *arena,
                                  digest_list *files) {
    snapshot *latest;
    TRY(acquire_snapshot(index, call, LOAD_CATALOG, arena, &latest));
    return snapshot_list_hashes(latest, arena, files);
}

/* A file that cannot be deleted now stays in the pending list for vidx_compact. */
static void resolve_pending_files(void *resource) {
    write_transaction *self = resource;
    if (!self->pending.list_path || self->has_failed_sync || self->has_failed_commit)
        return;
    SCOPED_ARENA(scope);
    SCOPED_ERROR_MESSAGE;
    digest_list referenced;
    /* A commit overwrites any earlier failed commit in the WAL, which recovery could have
     * applied. */
    bool has_committed = self->committed_sequence != self->base->state.sequence;
    if (list_referenced_files(self->index, self->call, &scope, &referenced) == VIDX_OK)
        pending_files_resolve(&self->pending, referenced,
                              has_committed && self->index->has_history);
}

static void free_arena(void *arena) {
    arena_free(arena);
}

vidx_status transaction_begin(vidx_index *index, call_context *call, memory_arena *arena,
                              load_flags flags, write_transaction **result) {
    write_transaction *self = TRY_NEW(arena, write_transaction, 1);
    *self = (write_transaction){.index = index, .call = call, .catalog = index->writer};
    /* A separate arena, so that its memory outlives resolve_pending_files. */
    NEW(arena, self->arena, 1);
    TRY(arena_defer(arena, free_arena, self->arena));
    self->pending = (pending_files){.arena = self->arena, .index_path = index->path};
    TRY(arena_defer(arena, resolve_pending_files, self));
    TRY(acquire_snapshot(index, call, flags, self->arena, &self->base));
    self->state = self->base->state;
    self->committed_sequence = self->state.sequence;
    if (flags & LOAD_BACKEND)
        self->instance = self->base->shared->instance;
    self->journal_removal_count = self->base->journaled_removal_count;
    *result = self;
    return VIDX_OK;
}

vidx_status transaction_configure(write_transaction *self, const resolved_config *config,
                                  const vidx_schema *schema) {
    self->instance = (backend_instance){.config = *config, .schema = *schema};
    TRY(prepare_backend(self->call, &self->instance));
    self->state.schema = self->instance.schema;
    self->state.development_hash = config->development_hash;
    self->state.model = (asset){};
    self->state.trained_items = 0;
    self->has_new_settings = true;
    return VIDX_OK;
}

vidx_status check_capacity(const write_transaction *self, uint64_t added_count) {
    const plugin *backend = self->instance.config.capacity_limiter;
    uint64_t capacity = backend ? backend->backend.capacity : 0,
             item_count = self->base->live_count;
    if (!capacity || item_count + added_count <= capacity)
        return VIDX_OK;
    return fail(VIDX_LIMIT,
                "%s has a limit of %" PRIu64 " items, and this would make %" PRIu64
                "; nothing was changed",
                backend->manifest->name, capacity, item_count + added_count);
}

vidx_status schedule_deletion(write_transaction *self, const asset *file) {
    return digest_is_set(&file->hash) ? add_gc_candidate(&self->pending, file) : VIDX_OK;
}
