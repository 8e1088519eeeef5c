#include "search/queries.h"

#include "catalog/labels.h"
#include "formats/extraction.h"
#include "formats/input_kind.h"
#include "formats/vectors.h"
#include "plugin/backend.h"
#include "snapshot/extractor_cache.h"
#include "snapshot/handle.h"
#include "snapshot/selection.h"

constexpr size_t MAX_BATCH_BYTES = 64 << 20;
constexpr size_t MAX_BATCH_FILES = 256;

static vidx_status search_vectors(search_context *self, const vector_input *inputs, size_t count) {
    uint64_t total = 0;
    FOR_EACH (input, inputs, count) {
        if (self->instance.config.backend)
            TRY(vector_input_validate(self->call, &self->instance, input, nullptr));
        total += input->count;
    }
    call_begin_phase(self->call, "searching", total);
    query_batch batch = {};
    FOR_EACH (input, inputs, count) {
        uint64_t max_count = vidx_min(get_search_batch_size(self),
                                      MAX_BATCH_BYTES / sizeof(float) / input->dimension);
        for (uint64_t first = 0; first < input->count; first += max_count) {
            SCOPED_ARENA(scope);
            uint32_t row_count = (uint32_t)vidx_min(max_count, input->count - first);
            const float *vectors;
            TRY(vector_input_read(&scope, input, first, row_count, &vectors));
            batch.items = wrap_vector_items(vectors, row_count);
            TRY(search_batch(self, &batch));
            batch.first_number += row_count;
        }
    }
    return VIDX_OK;
}

static vidx_status read_query_names(catalog *reader, memory_arena *arena, query_info *infos,
                                    uint32_t count) {
    FOR_EACH (info, infos, count)
        TRY(read_item_name(reader, arena, info->own_id, &info->name, &info->source));
    return VIDX_OK;
}

/* Searches with one batch of indexed items, from *offset on. With a scope, each group needs its own
 * bitmaps, so a change of group ends the batch. MAX_BATCH_BYTES limits only a batch that must be
 * copied. */
static vidx_status search_item_batch(search_context *self, const id_list *list, size_t *offset) {
    SCOPED_ARENA(scope);
    const snapshot *current = self->snapshot;
    size_t max_count = vidx_min(get_search_batch_size(self), list->count - *offset), bytes = 0;
    byte_span *item_data = TRY_NEW(&scope, byte_span, max_count);
    query_info *infos = TRY_NEW(&scope, query_info, max_count);
    query_batch batch = {.infos = infos, .is_indexed = true};
    uint32_t count = 0;
    bool is_adjacent = true;
    for (item_location location; count < max_count; count++, ++*offset) {
        int64_t id = list->ids[*offset];
        snapshot_find(current, id, &location);
        const char *group = snapshot_get_range(current, location)->group;
        if (count && self->options.scope != VIDX_ANY_GROUP && !is_same_string(group, batch.group))
            break;
        batch.group = group;
        infos[count] = (query_info){.number = (uint64_t)id, .own_id = id};
        TRY(snapshot_get_item(current, location, &item_data[count]));
        bool is_next_adjacent = is_adjacent && item_data[count].bytes == item_data[0].bytes + bytes;
        if (!is_next_adjacent && bytes >= MAX_BATCH_BYTES)
            break;
        is_adjacent = is_next_adjacent;
        bytes += item_data[count].length;
    }
    TRY(READ_TRANSACTION(self->index->reader,
                         read_query_names(self->index->reader, &scope, infos, count)));
    TRY((is_adjacent ? wrap_adjacent_items : concatenate_items)(&scope, &current->state.schema,
                                                                item_data, count, &batch.items));
    return search_batch(self, &batch);
}

static vidx_status search_indexed_items(search_context *self, const vidx_selection *selection) {
    SCOPED_ARENA(scope);
    id_list list;
    TRY(resolve_selection(self->index, self->snapshot, selection, &scope, &list));
    for (size_t i = 0; selection && !selection->group && i < list.count; i++) {
        item_location location;
        if (snapshot_find(self->snapshot, list.ids[i], &location))
            continue;
        return selection->ids ? fail_unknown_id(list.ids[i])
                              : fail_unknown_name(selection->names[i]);
    }
    call_begin_phase(self->call, "searching", list.count);
    for (size_t offset = 0; offset < list.count;)
        TRY(search_item_batch(self, &list, &offset));
    return VIDX_OK;
}

static vidx_status open_stored_extractor(const search_context *self, memory_arena *arena,
                                         extractor_instance *extractor) {
    component *config;
    TRY(resolve_stored_extractor(self->index, arena, &self->snapshot->stored, &config));
    TRY(acquire_extractor(self->index, arena, self->call, config, extractor));
    /* Fails early, except for precomputed feature sets, whose dimension comes from the files. */
    return config ? check_extractor_schema(extractor, &self->instance.schema) : VIDX_OK;
}

static vidx_status search_extracted(search_context *self, memory_arena *arena,
                                    const byte_span *item_data, const query_info *infos,
                                    uint32_t count) {
    query_batch batch = {.infos = infos};
    TRY(concatenate_items(arena, &self->instance.schema, item_data, count, &batch.items));
    TRY(validate_items(self->call, &self->instance, &batch.items, infos[0].number));
    return search_batch(self, &batch);
}

static vidx_status search_source_files(search_context *self, const char *const *all_paths,
                                       size_t count) {
    SCOPED_ARENA(arena);
    extractor_instance extractor;
    TRY(open_stored_extractor(self, &arena, &extractor));
    TRY(inspect_feature_sets(&extractor, all_paths, count));
    TRY(check_extractor_schema(&extractor, &self->instance.schema));
    /* Progress counts each file twice: when it is extracted, and when it is searched. */
    call_begin_phase(self->call, "searching", 2 * count);
    for (size_t first = 0; first < count; first += MAX_BATCH_FILES) {
        SCOPED_ARENA(scope);
        size_t file_count = vidx_min(MAX_BATCH_FILES, count - first);
        const char *const *paths = all_paths + first;
        extraction_result *results = TRY_NEW(&scope, extraction_result, file_count);
        byte_span *item_data = TRY_NEW(&scope, byte_span, file_count);
        query_info *infos = TRY_NEW(&scope, query_info, file_count);
        TRY(extract_files(&scope, self->call, &extractor, paths, file_count, true, results));
        uint32_t readable_count = 0;
        for (size_t i = 0; i < file_count; i++) {
            if (results[i].error_message)
                continue;
            warn_if_featureless(self->call, paths[i], &results[i]);
            item_data[readable_count] = results[i].data;
            infos[readable_count++] = (query_info){first + i, paths[i], NO_ID, results[i].source};
        }
        self->skipped_count += file_count - readable_count;
        TRY(search_extracted(self, &scope, item_data, infos, readable_count));
    }
    return VIDX_OK;
}

static vidx_status search_texts(search_context *self, const char *const *texts, size_t count) {
    SCOPED_ARENA(arena);
    extractor_instance extractor;
    TRY(open_stored_extractor(self, &arena, &extractor));
    for (size_t i = 0; i < count; i++) {
        SCOPED_ARENA(scope);
        byte_span item;
        query_info info = {.number = i, .name = texts[i], .own_id = NO_ID};
        TRY(extract_text(&scope, self->call, &extractor, texts[i], &item));
        TRY(search_extracted(self, &scope, &item, &info, 1));
    }
    return VIDX_OK;
}

static vidx_status search_file_bytes(search_context *self, byte_span file) {
    SCOPED_ARENA(scope);
    extractor_instance extractor;
    byte_span item;
    query_info info = {.own_id = NO_ID, .source = hash_bytes(file.bytes, file.length)};
    TRY(open_stored_extractor(self, &scope, &extractor));
    TRY(extract_bytes(&scope, self->call, &extractor, file, &item));
    return search_extracted(self, &scope, &item, &info, 1);
}

static vidx_status search_paths(search_context *self, const char *const *arguments, size_t count) {
    SCOPED_ARENA(scope);
    vidx_item_type item_type = self->snapshot->state.schema.item_type;
    config_sources config = get_stored_sources(self->index, &self->snapshot->stored);
    input_files inputs;
    input_kind kind;
    vector_input *vector_files;
    TRY(list_input_files(&scope, self->call, (string_list){(const char **)arguments, count},
                         (string_list){(const char *[]){self->index->path}, 1}, &inputs));
    TRY(select_input_files(&scope, self->call, &config, item_type, true, &inputs, &kind));
    self->skipped_count = inputs.skipped_count;
    if (kind == INPUT_VECTOR_FILES) {
        TRY(vector_inputs_open(&scope, inputs.paths, inputs.count, "test", &vector_files));
        TRY(search_vectors(self, vector_files, inputs.count));
    } else if (item_type) {
        TRY(search_source_files(self, inputs.paths, inputs.count));
    }
    return report_ignored_inputs(self->call, &inputs);
}

vidx_status run_queries(search_context *self, const vidx_queries *queries) {
    SCOPED_ARENA(scope);
    TRY(begin_search(self, &scope));
    if (queries->items || queries->all_items)
        return search_indexed_items(self, queries->items);
    if (!self->snapshot->state.schema.item_type && (queries->file_bytes || queries->texts))
        return VIDX_OK;
    if (queries->file_bytes)
        return search_file_bytes(self, (byte_span){queries->file_bytes, queries->file_length});
    if (!queries->count)
        return VIDX_OK;
    if (queries->texts)
        return search_texts(self, queries->texts, queries->count);
    if (queries->paths)
        return search_paths(self, queries->paths, queries->count);
    vector_input input;
    TRY(wrap_vectors(queries->vectors, queries->count, queries->dimension, &input));
    return search_vectors(self, &input, 1);
}
