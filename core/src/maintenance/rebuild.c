/* Online rebuild. It builds a shadow index inside the index's directory, and applies concurrent
 * writes to it while others read and write. It needs the writer's lock only for the last few
 * changes and the switch. The shadow index of an interrupted rebuild is resumed the same way. */
#include "maintenance/operations.h"

#include "maintenance/merge_policy.h"
#include "maintenance/shadow_index.h"
#include "maintenance/shadow_sync.h"
#include "snapshot/refresh.h"
#include "write/commit.h"
#include "write/merge.h"

/* Writers are blocked during the last round, so that round may add only this many items. Writers
 * can outpace the rebuild, so round MAX_ROUNDS has no limit. */
constexpr uint64_t MAX_LOCKED_VECTORS = 1024;
constexpr uint64_t MAX_LOCKED_FILES = 16;
constexpr int MAX_ROUNDS = 8;

/* The model is retrained once more than 1 / RETRAIN_DIVISOR of the items were added or removed. */
constexpr int RETRAIN_DIVISOR = 10;

/* Extraction produces small segments, and the items may have changed since an interrupted run. */
static vidx_status merge_shadow_index(const rebuild_context *self) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    TRY(transaction_begin(self->shadow, self->call, &scope, LOAD_BACKEND, &transaction));
    const index_state *state = &transaction->state;
    int64_t live_count = (int64_t)transaction->base->live_count,
            tolerance = live_count / RETRAIN_DIVISOR;
    if (self->target.instance.config.backend->plugin.backend.train &&
        (state->fresh_items > tolerance || (int64_t)state->trained_items > live_count + tolerance))
        return rewrite_segments(transaction, nullptr, true);
    return rewrite_partial_segments(transaction);
}

/* Needs the writer's lock, and an up-to-date shadow index. */
static vidx_status switch_to_shadow(const rebuild_context *self) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    snapshot *shadow;
    TRY(transaction_begin(self->index, self->call, &scope, LOAD_CATALOG, &transaction));
    TRY(acquire_snapshot(self->shadow, self->call, LOAD_ITEMS, transaction->arena, &shadow));
    TRY(transaction_configure(transaction, &self->target.instance.config,
                              &self->target.instance.schema));
    transaction->state.model = shadow->state.model;
    transaction->state.trained_items = shadow->state.trained_items;
    transaction->state.fresh_items = shadow->state.fresh_items;
    if (digest_is_set(&shadow->state.model.hash))
        TRY(share_asset(transaction, self->shadow, &shadow->state.model, true));
    merged_segment *segments = TRY_NEW(&scope, merged_segment, shadow->segment_count);
    for (size_t i = 0; i < shadow->segment_count; i++)
        TRY(share_segment(transaction, self->shadow, &shadow->entries[i], true, &segments[i]));
    return replace_segments(transaction, nullptr, segments, shadow->segment_count);
}

/* Fills the shadow index, and then applies the writes that were made meanwhile. */
static vidx_status catch_up_unlocked(rebuild_context *self, bool is_first) {
    uint64_t missing_count;
    TRY(update_shadow_index(self, UINT64_MAX, &missing_count));
    if (is_first || missing_count > self->item_count / RETRAIN_DIVISOR)
        TRY(merge_shadow_index(self));
    return update_shadow_index(self, UINT64_MAX, &missing_count);
}

static vidx_status fill_and_switch(rebuild_context *self, memory_arena *writer_lock) {
    bool is_slow =
        self->target.reextracts || self->target.instance.schema.item_type != VIDX_VECTORS;
    for (int round = 1;; round++) {
        uint64_t missing_count, max_count = round == MAX_ROUNDS ? UINT64_MAX
                                            : is_slow           ? MAX_LOCKED_FILES
                                                                : MAX_LOCKED_VECTORS;
        TRY(catch_up_unlocked(self, round == 1));
        TRY(index_lock(self->index, self->call, writer_lock));
        TRY(update_shadow_index(self, max_count, &missing_count));
        if (missing_count <= max_count)
            return switch_to_shadow(self);
        arena_free(writer_lock);
    }
}

/* A shadow index uses much disk space, so it is kept after a failure only if a retry is likely:
 * after an interruption, or after an error in a source file. */
static vidx_status build_shadow_index(rebuild_context *self, memory_arena *writer_lock,
                                      bool *keeps_shadow) {
    SCOPED_ARENA(scope);
    snapshot *current;
    TRY(open_shadow_index(self->index, self->call, &self->target.instance, &scope, &self->shadow));
    vidx_status status = fill_and_switch(self, writer_lock);
    *keeps_shadow =
        status == VIDX_CANCELLED || status == VIDX_BUSY ||
        (status == VIDX_BAD_INPUT && self->target.reextracts &&
         acquire_snapshot(self->shadow, self->call, LOAD_CATALOG, &scope, &current) == VIDX_OK &&
         current->live_count);
    return status;
}

static vidx_status run_rebuild(rebuild_context *self) {
    SCOPED_ARENA(writer_lock);
    bool keeps_shadow = false;
    vidx_status status = build_shadow_index(self, &writer_lock, &keeps_shadow);
    if (status == VIDX_OK)
        run_merge_policy(self->index, self->call);
    arena_free(&writer_lock);
    if (keeps_shadow)
        return status;
    /* A failure must not replace `status` or its message. vidx_compact retries the deletion. */
    SCOPED_ERROR_MESSAGE;
    remove_shadow_index(self->index);
    return status;
}

/* Replaces the settings of an index without a schema. Otherwise sets *is_done to false. */
static vidx_status reconfigure_empty_index(vidx_index *index, call_context *call,
                                           const settings *user_settings, bool *is_done) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    TRY(index_lock(index, call, &scope));
    TRY(transaction_begin(index, call, &scope, LOAD_CATALOG, &transaction));
    *is_done = !transaction->state.schema.item_type;
    if (!*is_done)
        return VIDX_OK;
    TRY(resolve_empty_index_settings(index, transaction->base, user_settings, &scope,
                                     &transaction->instance.config.persisted));
    transaction->has_new_settings = true;
    return commit_state(transaction);
}

vidx_status rebuild_index(vidx_index *index, call_context *call, const settings *user_settings) {
    SCOPED_ARENA(scope);
    snapshot *current;
    rebuild_context self = {index, .call = call, .sequence = -1};
    bool is_done = false;
    TRY(call_apply_settings(call, user_settings));
    TRY(lock_rebuild(index, call, &scope));
    TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &current));
    if (!current->state.schema.item_type) {
        TRY(reconfigure_empty_index(index, call, user_settings, &is_done));
        if (is_done)
            return VIDX_OK;
        TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &current));
    }
    TRY(resolve_rebuild_target(index, call, current, user_settings, &scope, &self.target));
    return run_rebuild(&self);
}
