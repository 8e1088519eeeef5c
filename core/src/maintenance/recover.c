#include "maintenance/recover.h"

#include "catalog/labels.h"
#include "catalog/salvage.h"
#include "maintenance/candidates.h"
#include "plugin/backend.h"
#include "plugin/metrics.h"
#include "snapshot/inner_index.h"
#include "write/commit.h"
#include "write/configure.h"

#include <vidx/topk.h>

/* Lost settings are replaced by the user's, and then by the defaults. */
static vidx_status configure_backend(const repair_context *self, write_transaction *transaction,
                                     const index_state *salvaged) {
    const vidx_schema *schema = &salvaged->schema;
    bool has_extractor = digest_is_set((const digest *)schema->extractor_fingerprint);
    resolved_config resolved;
    component *extractor_component;
    TRY(resolve_initial_config(transaction,
                               (config_defaults){schema->item_type, .has_extractor = has_extractor},
                               &resolved, &extractor_component));
    TRY(transaction_configure(transaction, &resolved, schema));
    transaction->state.root = salvaged->root ? salvaged->root : has_extractor ? "." : nullptr;
    if (!have_same_fingerprint(&transaction->state.schema, schema))
        report_loss(self,
                    "the settings were lost, so the index now has backend %s and metric %s; "
                    "`vidx rebuild` changes them%s",
                    resolved.backend->plugin.manifest->name, get_metric_name(resolved.metric),
                    has_extractor && !salvaged->root ? ", and `vidx root` sets the photos' root"
                                                     : "");
    return VIDX_OK;
}

static vidx_status salvage_names(const repair_context *self, catalog *destination,
                                 unsigned *incomplete_scopes) {
    TRY(catalog_salvage(self->sources->catalog, destination, SALVAGE_TASKS, incomplete_scopes));
    for (size_t i = 0; i < self->source_count; i++)
        TRY(catalog_salvage(self->sources[i].catalog, destination, SALVAGE_NAMES,
                            i ? &(unsigned){} : incomplete_scopes));
    return VIDX_OK;
}

static vidx_status build_index(repair_context *self, vidx_index *target, recovered_items *result) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    merged_segment *segments = nullptr;
    size_t segment_count = 0;
    TRY(WRITE_TRANSACTION(target->writer,
                          (replace_settings(target->writer, &result->base->stored), VIDX_OK)));
    TRY(transaction_begin(target, &self->call, &scope, LOAD_CATALOG, &transaction));
    result->items.index = target;
    if (result->base->state.schema.item_type) {
        TRY(configure_backend(self, transaction, &result->base->state));
        TRY(check_capacity(transaction, result->items.row_count));
        TRY(merge_source_validate(transaction, &result->items));
        TRY(merge_all_segments(transaction, &result->items, true, &segments, &segment_count));
    }
    /* Every earlier catalog is then behind the mark, and no id is assigned twice. */
    transaction->state.sequence = self->mark.sequence;
    FOR_EACH (source, self->sources, self->source_count)
        if (source->sequence > transaction->state.sequence)
            transaction->state.sequence = source->sequence;
    transaction->state.highest_id = result->highest_id;
    catalog_begin(transaction->catalog, true);
    record_merged_segments(transaction, segments, segment_count);
    TRY(transaction_commit(transaction,
                           salvage_names(self, transaction->catalog, &result->incomplete_scopes)));
    if (transaction->has_failed_sync)
        return fail(VIDX_IO_ERROR, "cannot sync a directory in %s/assets", target->path);
    self->mark.sequence = transaction->state.sequence;
    self->mark.highest_id = transaction->state.highest_id;
    return VIDX_OK;
}

static vidx_status delete_orphaned_names(catalog *writer, const id_list *live) {
    SCOPED_ARENA(scope);
    name_record_list names;
    TRY(read_name_records(writer, &scope, &names));
    FOR_EACH (record, names.records, names.count)
        if (!live->count ||
            !bsearch(&record->id, live->ids, live->count, sizeof(int64_t), vidx_compare_ids))
            delete_item_name(writer, record->id);
    return VIDX_OK;
}

static vidx_status list_lost_items(vidx_index *target, const id_list *lost,
                                   vidx_repair_report *report) {
    if (!lost->count)
        return VIDX_OK;
    report->lost_ids = TRY_ALLOC(heap_copy(lost->ids, lost->count * sizeof *lost->ids));
    report->lost_count = lost->count;
    report->has_losses = true;
    return READ_TRANSACTION(target->reader, read_names(target->reader, *lost, &report->lost_names));
}

static void report_other_losses(const repair_context *self, const recovered_items *result,
                                const commit_mark *old_mark) {
    int64_t sequence = self->sources->sequence;
    if (sequence >= 0 && sequence < old_mark->sequence)
        report_loss(self,
                    "the changes after sequence number %" PRId64
                    " are in no catalog, so any items that they "
                    "only buffered are lost; the highest id was %" PRId64,
                    sequence, result->highest_id);
    if (sequence >= 0 && self->sources[1].sequence > sequence)
        call_warn(&self->call,
                  "the changes after sequence number %" PRId64
                  " are only in a WAL or catalog that is stale or "
                  "corrupt; their new items were recovered, but not their removals or replacements",
                  sequence);
    if ((result->incomplete_scopes & SALVAGE_ITEMS) || self->sources->is_inconsistent)
        report_loss(self, "the list of items was corrupt, so buffered items and groups "
                          "may be lost, and removed items may have been restored");
    if (result->incomplete_scopes & SALVAGE_NAMES)
        report_loss(self, "the names were not fully readable, so some items may have lost theirs");
    if (result->unknown_item_count)
        call_warn(
            &self->call,
            "%" PRIu64 " items come from unreferenced data files. Those files hold "
            "no names, groups or removals, so check the items before adding their inputs again",
            result->unknown_item_count);
}

vidx_status recover_items(repair_context *self, bool *has_written) {
    SCOPED_ARENA(scope);
    recovered_items result;
    vidx_index *target;
    const commit_mark old_mark = self->mark;
    TRY(select_recovered_items(self, &result));
    *has_written = !has_complete_source(self) || result.unknown_item_count;
    if (!*has_written)
        return VIDX_OK;
    TRY(index_open_scratch(self->index, ".recovered.db", &scope, &target));
    target->user_settings = self->index->user_settings;
    TRY(build_index(self, target, &result));
    TRY(list_lost_items(target, &result.lost_ids, self->report));
    TRY(WRITE_TRANSACTION(target->writer, delete_orphaned_names(target->writer, &result.ids)));
    report_other_losses(self, &result, &old_mark);
    self->report->item_count = result.ids.count;
    const char *path = TRY_PRINTF(&scope, "%s/" REPAIRED_CATALOG_FILE, target->path);
    return READ_TRANSACTION(target->writer, catalog_copy(target->writer, path));
}
