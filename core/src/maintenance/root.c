/* Moving an index's root. */
#include "maintenance/operations.h"

#include "base/paths.h"
#include "catalog/labels.h"
#include "write/commit.h"

typedef struct match_counts {
    uint64_t checked;
    uint64_t unprefixed, prefixed; /* the files that match without and with the prefix */
} match_counts;

/* Cameras reuse file names, so only the hash identifies the indexed file. */
static bool file_has_hash(const char *path, const digest *source) {
    digest actual;
    return hash_file(path, &actual) == VIDX_OK && digest_equal(&actual, source);
}

static vidx_status count_matching_files(catalog *reader, const char *directory, const char *prefix,
                                        match_counts *counts) {
    constexpr uint64_t MAX_MATCH_COUNT = 16;
    /* Hash order gives an unbiased sample. */
    row_cursor cursor = select_name_records_by_source(reader);
    for (labels_row row;
         counts->unprefixed + counts->prefixed < MAX_MATCH_COUNT && catalog_fetch(cursor, &row);) {
        SCOPED_ARENA(scope);
        const char *path = TRY_PRINTF(&scope, "%s/%s", directory, row.name);
        counts->checked++;
        counts->unprefixed += file_has_hash(path, &row.source);
        if (prefix) {
            path = TRY_PRINTF(&scope, "%s/%s%s", directory, prefix, row.name);
            counts->prefixed += file_has_hash(path, &row.source);
        }
    }
    return VIDX_OK;
}

vidx_status set_root(vidx_index *index, call_context *call, const char *directory) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    char *root;
    TRY(index_lock(index, call, &scope));
    TRY(transaction_begin(index, call, &scope, LOAD_CATALOG, &transaction));
    if (!transaction->state.root)
        return fail(VIDX_BAD_CONFIG, "%s has no photos, so it has no root", index->path);
    TRY(resolve_path(&scope, directory, &root));
    if (!is_directory(root))
        return fail(VIDX_BAD_INPUT, "%s is not a directory", directory);

    /* If the new root is an ancestor of the old one, either the names gain a prefix or the files
     * moved up. The variant with more matching files is used. */
    const char *old_root, *prefix = nullptr;
    match_counts counts = {};
    TRY(join_paths(&scope, index->path, transaction->state.root, &old_root));
    if (is_directory(old_root))
        TRY(get_path_under_root(&scope, root, old_root, &prefix));
    TRY(READ_TRANSACTION(transaction->catalog,
                         count_matching_files(transaction->catalog, root, prefix, &counts)));
    bool adds_prefix = prefix && counts.prefixed >= counts.unprefixed;
    if (!adds_prefix && counts.checked && !counts.unprefixed)
        return fail(VIDX_BAD_INPUT,
                    "none of the index's photos is in %s, and it is not an ancestor of the current "
                    "root, %s",
                    root, old_root);

    TRY(make_relative_path(&scope, index->path, root, &transaction->state.root));
    catalog_begin(transaction->catalog, true);
    if (adds_prefix && *prefix)
        prefix_source_names(transaction->catalog, prefix);
    return transaction_commit(transaction, VIDX_OK);
}
