/* Filters, searches and pairs. */
#include "api/options.h"
#include "catalog/pairs.h"
#include "search/filter.h"
#include "search/pairs.h"
#include "search/queries.h"
#include "snapshot/refresh.h"

vidx_status vidx_filter_new(const int64_t *ids, size_t count, vidx_filter **filter) {
    TRY(check_ids(ids, count));
    return create_filter((id_list){(int64_t *)ids, count}, filter);
}

void vidx_filter_free(vidx_filter *filter) {
    release_reference(filter);
}

vidx_status vidx_search(vidx_index *index, const vidx_queries *queries,
                        const vidx_search_options *options, vidx_receiver on_result,
                        void *user_data, vidx_search_report *report) {
    vidx_queries copy;
    search_context self = {index, START_CALL(index), .on_result = on_result,
                           .user_data = user_data};
    TRY(copy_options("vidx_search_options", &self.options, sizeof self.options, options));
    TRY(copy_options("vidx_queries", &copy, sizeof copy, queries));
    int kind_count = !!copy.vectors + !!copy.paths + !!copy.texts + !!copy.items + copy.all_items +
                     !!copy.file_bytes;
    if (kind_count > 1)
        return fail(VIDX_BAD_CONFIG,
                    "vidx_queries sets %d of vectors, paths, texts, items, all_items and "
                    "file_bytes, expected 1",
                    kind_count);
    vidx_status status = run_queries(&self, &copy);
    if (report)
        *report =
            (vidx_search_report){self.skipped_count, self.call->considered, self.call->evaluated};
    return status;
}

vidx_status vidx_find_pairs(vidx_index *index, const vidx_search_options *options, uint64_t *run) {
    vidx_search_options copy;
    TRY(copy_options("vidx_search_options", &copy, sizeof copy, options));
    if (copy.filter)
        return fail(VIDX_BAD_CONFIG,
                    "vidx_find_pairs does not support a filter; use groups instead");
    return find_pairs(index, START_CALL(index), &copy, run);
}

static vidx_status read_pairs(catalog *reader, int64_t run, memory_arena *arena, pairs_row **pairs,
                              size_t *count) {
    runs_row latest;
    if (!catalog_fetch(select_latest_run(reader), &latest) || latest.id != run ||
        latest.cursor >= 0)
        return fail(VIDX_NOT_FOUND, "run %" PRId64 " is not the latest finished run of pairs", run);
    row_cursor cursor = select_pairs(reader, run);
    for (pairs_row row; catalog_fetch(cursor, &row);)
        APPEND(arena, *pairs, *count, row);
    return VIDX_OK;
}

vidx_status vidx_list_pairs(vidx_index *index, uint64_t run, vidx_pair_visitor visitor,
                            void *user_data) {
    SCOPED_ARENA(scope);
    snapshot *current;
    pairs_row *pairs = nullptr;
    size_t count = 0;
    TRY(acquire_snapshot(index, START_CALL(index), LOAD_BACKEND, &scope, &current));
    const component *backend = current->shared->instance.config.backend;
    uint32_t min_evidence = backend ? backend->plugin.backend.convincing_evidence : 0;
    TRY(READ_TRANSACTION(index->reader,
                         read_pairs(index->reader, (int64_t)run, &scope, &pairs, &count)));
    FOR_EACH (pair, pairs, count)
        TRY(visitor(user_data,
                    &(vidx_pair){pair->a, pair->b, pair->score, (uint32_t)pair->evidence,
                                 pair->evidence >= min_evidence, (uint64_t)pair->first_run}));
    return VIDX_OK;
}
