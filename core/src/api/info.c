/* The properties of an index. */
#include "base/paths.h"
#include "catalog/tables.h"
#include "maintenance/shadow_index.h"
#include "plugin/metrics.h"
#include "snapshot/refresh.h"

vidx_status vidx_count(vidx_index *index, uint64_t *item_count) {
    SCOPED_ARENA(scope);
    snapshot *current;
    TRY(acquire_snapshot(index, START_CALL(index), LOAD_CATALOG, &scope, &current));
    *item_count = current->live_count;
    return VIDX_OK;
}

typedef struct index_property {
    const char *name, *text;
    uint64_t number;
    bool is_present;
} index_property;

vidx_status vidx_info(vidx_index *index, vidx_fact_visitor visitor, void *user_data) {
    SCOPED_ARENA(scope);
    snapshot *current;
    TRY(acquire_snapshot(index, START_CALL(index), LOAD_CATALOG, &scope, &current));
    const index_state *state = &current->state;
    uint64_t deleted_count = 0, feature_bytes = 0, backend_bytes = state->model.length;
    double misfit = 0;
    hasher files_state = hash_start();
    hash_add(&files_state, &state->model.hash, sizeof(digest));
    FOR_EACH (segment, current->entries, current->segment_count) {
        hash_add(&files_state, &segment->item_file.file.hash, sizeof(digest));
        hash_add(&files_state, &segment->segment_file.hash, sizeof(digest));
        deleted_count += segment->item_file.count - segment->live_count;
        misfit += segment->misfit * segment->live_count / (double)current->live_count;
        feature_bytes += segment->item_file.file.length;
        backend_bytes += segment->segment_file.length;
    }
    catalog_begin(index->reader, false);
    uint64_t unfinished_count = count_unfinished_tasks(index->reader);
    TRY(catalog_end(index->reader, VIDX_OK));
    const char *root = nullptr;
    const char *misfit_text = TRY_PRINTF(&scope, "%.2f", misfit);
    if (state->root)
        TRY(join_paths(&scope, index->path, state->root, &root));
    const char *backend = settings_get_value(&current->stored, "index.backend");
    const char *metric = settings_get_value(&current->stored, "index.metric");
    const char *kind = settings_get_value(&current->stored, "extract.kind");
    const digest *extractor_hash = (const digest *)state->schema.extractor_fingerprint;
    hex_digest fingerprint = format_digest((const digest *)state->schema.fingerprint);
    hex_digest extractor_fingerprint = format_digest(extractor_hash),
               model = format_digest(&state->model.hash);
    digest all_files = hash_finish(&files_state);
    hex_digest files_hash = format_digest(&all_files);
    bool has_schema = state->schema.item_type != 0;
    const index_property properties[] = {
        {"path", index->path, 0, true},
        {"backend", backend, 0, backend != nullptr},
        {"metric", metric, 0, metric != nullptr},
        {"item_type", get_item_type_name(state->schema.item_type), 0, has_schema},
        {"dimension", nullptr, state->schema.dimension, has_schema},
        {"items", nullptr, current->live_count, true},
        {"deleted", nullptr, deleted_count, true},
        {"segments", nullptr, current->segment_count, true},
        {"tail", nullptr, current->view.tail ? current->view.tail->allowed : 0, true},
        {"unfinished_adds", nullptr, unfinished_count, true},
        {"unfinished_rebuilds", nullptr, has_shadow_index(index), true},
        {"feature_bytes", nullptr, feature_bytes, true},
        {"backend_bytes", nullptr, backend_bytes, true},
        {"files_hash", files_hash.text, 0, has_schema},
        {"fingerprint", fingerprint.text, 0, has_schema},
        {"extractor", kind, 0, kind != nullptr},
        {"extractor_fingerprint", extractor_fingerprint.text, 0, digest_is_set(extractor_hash)},
        {"root", root, 0, root != nullptr},
        {"model", model.text, 0, state->trained_items != 0},
        {"trained_items", nullptr, state->trained_items, state->trained_items != 0},
        {"model_misfit", misfit_text, 0, misfit > 0},
    };
    FOR_EACH (property, properties, COUNT_OF(properties))
        if (property->is_present)
            TRY(visitor(user_data, property->name, property->text, property->number));
    FOR_EACH (entry, current->stored.entries, current->stored.count)
        TRY(visitor(user_data, entry->key, entry->value, 0));
    return VIDX_OK;
}
