/* Adding and removing items. */
#include "api/options.h"
#include "distributed/remote_builder.h"
#include "ingest/add.h"
#include "ingest/ingest.h"
#include "maintenance/merge_policy.h"
#include "maintenance/operations.h"
#include "write/remove.h"

void vidx_report_free(vidx_add_report *report) {
    free(report->ids);
    report->ids = nullptr;
}

static vidx_status run_add_transaction(vidx_index *index, call_context *call, add_context *add,
                                       const vector_input *vectors, const char *const *paths,
                                       size_t count) {
    SCOPED_ARENA(scope);
    if (add->options.group && !*add->options.group)
        return fail(VIDX_BAD_CONFIG, "group is an empty string, expected a name");
    bool may_conflict = add->options.replace || add->options.ids || add->options.ids_path;
    TRY(transaction_begin(index, call, &scope,
                          may_conflict ? LOAD_BACKEND | LOAD_ITEMS : LOAD_BACKEND,
                          &add->transaction));
    vidx_status status =
        vectors ? add_vector_inputs(add, vectors, 1) : add_paths(add, paths, count);
    add->report->published_not_durable = add->transaction->has_failed_sync;
    return status;
}

static vidx_status add_items(vidx_index *index, const vector_input *vectors,
                             const char *const *paths, size_t count,
                             const vidx_add_options *options, vidx_add_report *report) {
    SCOPED_ARENA(scope);
    add_context add = {.report = report ? report : &(vidx_add_report){},
                       .builder = &local_segment_builder};
    TRY(copy_options("vidx_add_options", &add.options, sizeof add.options, options));
    if (!vectors && !count)
        return VIDX_OK;
    add.options.report_ids &= report != nullptr;
    call_context *call = START_CALL(index);
    TRY(index_lock(index, call, &scope));
    if (add.options.builder)
        TRY(create_remote_builder(add.options.builder, &scope, &add.builder));
    TRY(run_add_transaction(index, call, &add, vectors, paths, count));
    run_merge_policy(index, call);
    return VIDX_OK;
}

vidx_status vidx_add_vectors(vidx_index *index, const float *vectors, size_t count,
                             uint32_t dimension, const vidx_add_options *options,
                             vidx_add_report *report) {
    vector_input input;
    if (report)
        *report = (vidx_add_report){};
    TRY(wrap_vectors(vectors, count, dimension, &input));
    return add_items(index, &input, nullptr, 0, options, report);
}

vidx_status vidx_add_files(vidx_index *index, const char *const *paths, size_t count,
                           const vidx_add_options *options, vidx_add_report *report) {
    if (report)
        *report = (vidx_add_report){};
    return add_items(index, nullptr, paths, count, options, report);
}

vidx_status vidx_remove(vidx_index *index, const vidx_selection *items, uint64_t *removed_count) {
    SCOPED_ARENA(scope);
    *removed_count = 0;
    if (!items)
        return fail(VIDX_BAD_CONFIG, "items is null, expected a selection of the items to remove");
    call_context *call = START_CALL(index);
    TRY(index_lock(index, call, &scope));
    TRY(remove_items(index, call, items, removed_count));
    if (*removed_count)
        run_merge_policy(index, call);
    return VIDX_OK;
}

vidx_status vidx_copy_items(vidx_index *index, vidx_index *source) {
    return copy_items(index, START_CALL(index), source);
}
