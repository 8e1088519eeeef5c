#include "ingest/aliases.h"

#include <search.h>

static int compare_by_identity(const void *left, const void *right) {
    const source_file *a = *(source_file *const *)left, *b = *(source_file *const *)right;
    if (a->identity.device != b->identity.device)
        return COMPARE(a->identity.device, b->identity.device);
    if (a->identity.inode != b->identity.inode)
        return COMPARE(a->identity.inode, b->identity.inode);
    if ((a->existing_id == NO_ID) != (b->existing_id == NO_ID))
        return a->existing_id == NO_ID ? 1 : -1;
    return a->is_linked != b->is_linked ? COMPARE(a->is_linked, b->is_linked) : COMPARE(a, b);
}

/* Some network and FUSE file systems report the same inode number for unrelated files. */
static bool have_same_content(const char *a, const char *b) {
    digest a_hash, b_hash;
    return hash_file(a, &a_hash) == VIDX_OK && hash_file(b, &b_hash) == VIDX_OK &&
           digest_equal(&a_hash, &b_hash);
}

static vidx_status mark_alias(file_job *job, source_file *alias) {
    string_list *ignored = &job->inputs->ignored_files;
    alias->is_duplicate = true;
    APPEND(job->add->transaction->arena, ignored->strings, ignored->count,
           "linked to an indexed file");
    return VIDX_OK;
}

vidx_status mark_aliases(file_job *job) {
    SCOPED_ARENA(scope);
    size_t count = 0;
    source_file **sorted = TRY_NEW(&scope, source_file *, job->count);
    FOR_EACH (file, job->files, job->count)
        if (!file->is_duplicate)
            sorted[count++] = file;
    qsort(sorted, count, sizeof(source_file *), compare_by_identity);
    for (size_t i = 1, first = 0; i < count; i++) {
        if (!is_same_identity(sorted[first]->identity, sorted[i]->identity))
            first = i;
        else if (sorted[i]->existing_id == NO_ID &&
                 have_same_content(sorted[first]->path, sorted[i]->path))
            TRY(mark_alias(job, sorted[i]));
    }
    return VIDX_OK;
}

/* The files of the items that have one source hash. Caching them keeps an add of n copies from
 * making n^2 calls of stat. */
typedef struct indexed_copies {
    digest source;
    file_identity *identities;
    size_t count;
} indexed_copies;

static void ignore_node(void *) {}

static void destroy_tree(void *root) {
    tdestroy(*(void **)root, ignore_node);
}

static vidx_status read_copies(const file_job *job, indexed_copies *copies) {
    SCOPED_ARENA(scope);
    const write_transaction *transaction = job->add->transaction;
    id_list ids = {};
    TRY(append_ids_by_source(transaction->catalog, &scope, &copies->source, &ids));
    NEW(transaction->arena, copies->identities, ids.count);
    FOR_EACH (id, ids.ids, ids.count) {
        const char *name;
        TRY(read_item_name(transaction->catalog, &scope, *id, &name, nullptr));
        const char *path = TRY_PRINTF(&scope, "%s/%s", job->root, name);
        copies->count += get_file_identity(path, &copies->identities[copies->count]);
    }
    return VIDX_OK;
}

static vidx_status get_copies(file_job *job, const digest *source, const indexed_copies **result) {
    const write_transaction *transaction = job->add->transaction;
    if (!job->copies_by_source) {
        NEW(transaction->arena, job->copies_by_source, 1);
        TRY(arena_defer(transaction->arena, destroy_tree, job->copies_by_source));
    }
    indexed_copies **node = tfind(source, job->copies_by_source, compare_digests);
    if (!node) {
        indexed_copies *copies = TRY_NEW(transaction->arena, indexed_copies, 1);
        copies->source = *source;
        TRY(READ_TRANSACTION(transaction->catalog, read_copies(job, copies)));
        if (!(node = tsearch(copies, job->copies_by_source, compare_digests)))
            return fail_no_memory();
    }
    *result = *node;
    return VIDX_OK;
}

vidx_status mark_indexed_alias(file_job *job, source_file *candidate, const digest *source) {
    if (job->reextracts || candidate->existing_id != NO_ID || !job->had_items)
        return VIDX_OK;
    const indexed_copies *copies;
    TRY(get_copies(job, source, &copies));
    FOR_EACH (identity, copies->identities, copies->count)
        if (is_same_identity(*identity, candidate->identity))
            return mark_alias(job, candidate);
    return VIDX_OK;
}
