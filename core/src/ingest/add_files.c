/* Planning an add of source files. A file whose name and hash are in the catalog is skipped, so
 * repeating an interrupted add resumes it. */
#include "ingest/add.h"

#include "formats/extraction.h"
#include "formats/lists.h"
#include "ingest/aliases.h"
#include "ingest/conflicts.h"
#include "ingest/file_source.h"
#include "ingest/ingest.h"
#include "ingest/source_names.h"
#include "snapshot/extractor_cache.h"
#include "snapshot/load.h"
#include "write/configure.h"

static vidx_status resolve_schema(file_job *job, input_kind file_kind) {
    write_transaction *transaction = job->add->transaction;
    config_sources sources = get_config_sources(transaction);
    bool is_first_add = !transaction->state.schema.item_type;
    resolved_config resolved = {};
    component *config;
    if (is_first_add)
        TRY(resolve_initial_config(
            transaction, (config_defaults){.has_extractor = file_kind == INPUT_SOURCE_FILES},
            &resolved, &config));
    else
        TRY(resolve_extractor(transaction->arena, &sources, nullptr, &resolved.persisted, &config));
    TRY(acquire_extractor(transaction->index, transaction->arena, transaction->call, config,
                          &job->extractor));
    TRY(inspect_feature_sets(&job->extractor, job->inputs->paths, job->inputs->count));
    if (is_first_add)
        return transaction_configure(transaction, &resolved, &job->extractor.schema);
    return check_extractor_schema(&job->extractor, &transaction->state.schema);
}

static vidx_status resolve_root(const add_context *add, const char *const *arguments, size_t count,
                                const char **root) {
    write_transaction *transaction = add->transaction;
    memory_arena *arena = transaction->arena;
    const char *index_path = transaction->index->path;
    char *requested = nullptr;
    if (add->options.root)
        TRY(resolve_path(arena, add->options.root, &requested));
    if (transaction->state.root) {
        const char *prefix = "";
        TRY(join_paths(arena, index_path, transaction->state.root, root));
        if (requested)
            TRY(get_path_under_root(arena, *root, requested, &prefix));
        if (!prefix || *prefix)
            return fail(VIDX_BAD_CONFIG, "the index's root is %s, not %s; `vidx root` changes it",
                        *root, requested);
        return VIDX_OK;
    }
    *root = requested;
    if (!requested)
        TRY(find_common_directory(arena, arguments, count, root));
    for (size_t i = 0; requested && i < count; i++) {
        const char *directory, *prefix;
        TRY(get_argument_directory(arena, arguments[i], &directory));
        TRY(get_path_under_root(arena, requested, directory, &prefix));
        if (!prefix)
            return fail(VIDX_BAD_INPUT, "%s is outside the requested root, %s", arguments[i],
                        requested);
    }
    return make_relative_path(arena, index_path, *root, &transaction->state.root);
}

static int compare_by_name(const void *left, const void *right) {
    const source_file *a = *(source_file *const *)left, *b = *(source_file *const *)right;
    int order = strcmp(a->name, b->name);
    return order ? order : COMPARE(a, b);
}

/* Overlapping arguments list some files twice. */
static vidx_status mark_duplicates(file_job *job) {
    SCOPED_ARENA(scope);
    source_file **sorted = TRY_NEW(&scope, source_file *, job->count);
    for (size_t i = 0; i < job->count; i++)
        sorted[i] = &job->files[i];
    qsort(sorted, job->count, sizeof(source_file *), compare_by_name);
    for (size_t i = 1; i < job->count; i++)
        sorted[i]->is_duplicate = strcmp(sorted[i - 1]->name, sorted[i]->name) == 0;
    return VIDX_OK;
}

static vidx_status compare_with_stored(void *argument, size_t index, uint32_t) {
    const file_job *job = argument;
    source_file *file = &job->files[index];
    job->add->transaction->call->done++;
    if (file->existing_id == NO_ID || (file->id != NO_ID && file->id != file->existing_id))
        return VIDX_OK;
    digest source;
    vidx_status status = hash_file(file->path, &source);
    file->is_unchanged = status == VIDX_OK && digest_equal(&source, &file->stored_hash);
    /* An unreadable file replaces nothing; extraction will report and skip it. */
    if (status != VIDX_OK && status != VIDX_NO_MEMORY) {
        file->existing_id = file->id = NO_ID;
        return VIDX_OK;
    }
    file->id = file->existing_id;
    return status;
}

/* A directory may also contain the files of earlier groups, so an unchanged file changes group only
 * with options.replace. */
static vidx_status compare_groups(file_job *job) {
    const write_transaction *transaction = job->add->transaction;
    const vidx_add_options *options = &job->add->options;
    size_t other_group_count = 0;
    FOR_EACH (file, job->files, job->count) {
        item_location location;
        if (!file->is_unchanged || file->is_duplicate)
            continue;
        TRY(snapshot_load(transaction->index, transaction->call, transaction->base, LOAD_ITEMS));
        if (!options->group || !snapshot_find(transaction->base, file->existing_id, &location) ||
            is_same_string(options->group, snapshot_get_range(transaction->base, location)->group))
            continue;
        file->is_unchanged = !options->replace;
        other_group_count += file->is_unchanged;
    }
    if (other_group_count)
        call_warn(transaction->call,
                  "photos that were already added (%zu) stay out of the group '%s'; the option "
                  "replace moves them",
                  other_group_count, options->group);
    return VIDX_OK;
}

/* Runs every check that can reject the add before any file is published. */
static vidx_status check_files(file_job *job, uint64_t *pending_count) {
    write_transaction *transaction = job->add->transaction;
    TRY(mark_duplicates(job));
    catalog_begin(transaction->catalog, false);
    FOR_EACH (file, job->files, job->count)
        file->existing_id = find_item_by_name(transaction->catalog, file->name, &file->stored_hash);
    TRY(catalog_end(transaction->catalog, VIDX_OK));
    TRY(mark_aliases(job));
    call_begin_phase(transaction->call, "comparing", job->count);
    TRY(run_parallel(transaction->call, job->count, compare_with_stored, job));
    TRY(compare_groups(job));
    uint64_t replaced_count = 0;
    FOR_EACH (file, job->files, job->count) {
        job->add->report->unchanged += file->is_unchanged && !file->is_duplicate;
        if (file->is_unchanged || file->is_duplicate)
            continue;
        ++*pending_count;
        TRY(check_conflict(job->add, file->id == file->existing_id ? NO_ID : file->id, file->name,
                           file->existing_id, &replaced_count));
    }
    return check_capacity(transaction, *pending_count - replaced_count);
}

vidx_status add_source_files(add_context *add, const char *const *arguments, size_t count,
                             input_kind kind, input_files *inputs) {
    write_transaction *transaction = add->transaction;
    memory_arena *arena = transaction->arena;
    if (add->options.names || add->options.names_path)
        return fail(
            VIDX_BAD_CONFIG,
            "names cannot be set for photos, which are named by their paths under the root");
    file_job job = {.add = add,
                    .inputs = inputs,
                    .count = inputs->count,
                    .had_items = transaction->base->live_count > 0};
    const char **names, *const *no_names;
    const int64_t *ids;
    TRY(resolve_schema(&job, kind));
    TRY(resolve_root(add, arguments, count, &job.root));
    TRY(assign_file_names(arena, transaction->index->path, job.root, arguments, count, inputs,
                          &names));
    TRY(read_id_and_name_lists(arena, &add->options, job.count, &ids, &no_names));
    TRY(allocate_reported_ids(add, job.count));
    NEW(arena, job.files, job.count);
    for (size_t i = 0; i < job.count; i++)
        job.files[i] = (source_file){.path = inputs->files[i].path,
                                     .name = names[i],
                                     .id = ids ? ids[i] : NO_ID,
                                     .identity = inputs->files[i].identity,
                                     .is_linked = inputs->files[i].is_linked};

    uint64_t pending_count = 0;
    vidx_status status = check_files(&job, &pending_count);
    if (status == VIDX_OK)
        status = ingest_files(&job, pending_count);
    int64_t *reported = add->report->ids;
    for (const source_file *file = job.files; reported && file < job.files + job.count; file++)
        if (file->is_added || (file->is_unchanged && !file->is_duplicate))
            *reported++ = file->id;
    return status;
}
