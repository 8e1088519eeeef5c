/* Reading benchmark data: arrays, shards and ground truth. */
#include "base/ids.h"
#include "catalog/name_lookup.h"
#include "formats/array_file.h"
#include "formats/encoding.h"
#include "formats/input_kind.h"
#include "formats/overlaps.h"
#include "snapshot/handle.h"

#include <stdckdint.h>

vidx_status vidx_list_vector_files(const char *const *paths, size_t path_count, char ***files,
                                   size_t *file_count) {
    SCOPED_ARENA(scope);
    registry plugins;
    input_files inputs;
    input_kind kind;
    if (!path_count)
        return fail(VIDX_BAD_CONFIG, "path_count is 0, expected at least 1");
    call_context *call = call_start(&(call_context){}, 1, VIDX_SCALAR, nullptr);
    TRY(registry_scan(&scope, &plugins));
    TRY(list_input_files(&scope, call, (string_list){(const char **)paths, path_count},
                         (string_list){}, &inputs));
    config_sources config = {&plugins, &(settings){}, &(settings){}, PREFER_STORED};
    TRY(select_input_files(&scope, call, &config, 0, false, &inputs, &kind));
    *file_count = kind == INPUT_VECTOR_FILES ? inputs.count : 0;
    return pack_strings((string_list){inputs.paths, *file_count}, files);
}

vidx_status vidx_load_array(const char *path, const char *dataset, bool as_integers,
                            vidx_array *array) {
    SCOPED_ARENA(scope);
    array_file file;
    *array = (vidx_array){};
    TRY(array_open(&scope, path, dataset, &file));
    TRY(array_verify_rows(&file, file.rows));
    size_t count;
    void *values = ckd_mul(&count, file.rows, file.columns)
                       ? nullptr
                       : calloc(vidx_max(count, 1), as_integers ? sizeof(int64_t) : sizeof(float));
    if (!values)
        return fail(VIDX_NO_MEMORY,
                    "%s: %" PRIu64 " rows of %" PRIu64 " columns do not fit in memory", path,
                    (uint64_t)file.rows, (uint64_t)file.columns);
    vidx_status status = as_integers ? array_read_integers(&file, values)
                                     : array_read_floats(&file, 0, file.rows, values);
    if (status != VIDX_OK) {
        free(values);
        return status;
    }
    *array = (vidx_array){file.rows, file.columns, values, ""};
    snprintf(array->metric, sizeof array->metric, "%s", file.metric ? file.metric : "");
    return VIDX_OK;
}

/* In vidx's own TSV, a backslash precedes a name that a spreadsheet would evaluate. */
static vidx_status find_id(catalog *reader, const char *name, int64_t *id) {
    TRY(resolve_item_name(reader, name, id));
    return *id == NO_ID && name && *name == '\\' ? resolve_item_name(reader, name + 1, id)
                                                 : VIDX_OK;
}

vidx_status vidx_read_overlaps(vidx_index *index, const char *path, uint32_t min_inliers,
                               vidx_overlap_visitor visitor, void *user_data) {
    SCOPED_ARENA(scope);
    overlap_reader reader = {.arena = &scope, .path = path, .min_inliers = min_inliers};
    TRY(read_overlap_file(&reader));
    catalog_begin(index->reader, false);
    vidx_status status = VIDX_OK;
    for (size_t i = 0; i < 2 * reader.overlap_count && status == VIDX_OK; i++)
        status = find_id(index->reader, reader.overlaps[i / 2].names[i % 2],
                         &reader.overlaps[i / 2].ids[i % 2]);
    TRY(catalog_end(index->reader, status));
    /* A file name may be in any encoding, so only unknown names must be valid UTF-8. */
    FOR_EACH (pair, reader.overlaps, reader.overlap_count) {
        for (size_t j = 0; j < 2; j++)
            if (pair->ids[j] == NO_ID && pair->names[j])
                TRY(add_error_context(check_utf8(pair->names[j]), "%s: '%.60s'", path,
                                      pair->names[j]));
    }
    FOR_EACH (pair, reader.overlaps, reader.overlap_count)
        TRY(visitor(user_data, pair->ids[0], pair->ids[1]));
    return VIDX_OK;
}
