#include "maintenance/merge_policy.h"

#include "plugin/backend.h"
#include "write/merge.h"

#include <vidx/defaults.h>

/* Bounds a plan that never converges. */
constexpr int MAX_ROUNDS = 64;

static vidx_status get_plan(const write_transaction *transaction, bool *selected,
                            vidx_action *action) {
    SCOPED_ARENA(scope);
    const snapshot *base = transaction->base;
    uint32_t *row_counts = TRY_NEW(&scope, uint32_t, base->segment_count);
    uint32_t *live_counts = TRY_NEW(&scope, uint32_t, base->segment_count);
    double *misfits = TRY_NEW(&scope, double, base->segment_count);
    for (size_t i = 0; i < base->segment_count; i++) {
        row_counts[i] = base->entries[i].item_file.count;
        live_counts[i] = base->entries[i].live_count;
        misfits[i] = base->entries[i].misfit;
    }
    vidx_statistics statistics = {sizeof statistics,
                                  (uint32_t)base->segment_count,
                                  row_counts,
                                  live_counts,
                                  get_segment_capacity(&transaction->instance),
                                  base->view.tail ? base->view.tail->allowed : 0,
                                  base->live_count,
                                  base->state.trained_items,
                                  base->state.fresh_items > 0 ? (uint64_t)base->state.fresh_items
                                                              : 0,
                                  misfits};
    vidx_context *context = MAKE_BACKEND_CONTEXT(transaction->call, &scope, &transaction->instance);
    const vidx_backend *backend = context->backend;
    *action = (backend->plan ? backend->plan : vidx_plan_tiers)(context, &statistics, selected);
    return VIDX_OK;
}

static vidx_status execute_plan(vidx_index *index, call_context *call, bool *is_finished) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    TRY(transaction_begin(index, call, &scope, LOAD_BACKEND, &transaction));
    const snapshot *base = transaction->base;
    *is_finished = true;
    if (!base->entry_count || transaction->instance.config.manual_maintenance)
        return VIDX_OK;
    vidx_action action;
    bool *selected = TRY_NEW(&scope, bool, base->entry_count);
    TRY(get_plan(transaction, selected, &action));
    for (size_t i = 0; action != VIDX_DO_NOTHING && i < base->entry_count; i++) {
        selected[i] |= action == VIDX_RETRAIN || (action == VIDX_SEAL && i == base->segment_count);
        *is_finished &= !selected[i];
    }
    if (*is_finished)
        return VIDX_OK;
    TRY(rewrite_segments(transaction, selected, action == VIDX_RETRAIN));
    /* Otherwise a cancellation during a short merge would reach the caller after the call. */
    return call_poll_now(call);
}

void run_merge_policy(vidx_index *index, call_context *call) {
    bool is_finished = false;
    vidx_status status = VIDX_OK;
    for (int round = 0; round < MAX_ROUNDS && !is_finished && status == VIDX_OK; round++)
        status = execute_plan(index, call, &is_finished);
    if (status == VIDX_CANCELLED)
        call_warn(call, "the write is committed; only the merge after it was cancelled");
    else if (status != VIDX_OK)
        call_warn(call, "the change is stored, but merging afterwards failed: %s",
                  get_error_message());
}

vidx_status merge_partial_segments(vidx_index *index, call_context *call) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    TRY(transaction_begin(index, call, &scope, LOAD_BACKEND, &transaction));
    TRY(rewrite_partial_segments(transaction));
    if (transaction->has_failed_sync)
        return fail(VIDX_IO_ERROR,
                    "a directory in %s could not be synced, so the old files were kept",
                    index->path);
    return VIDX_OK;
}
