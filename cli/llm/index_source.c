#include "llm/index_source.h"
#include "support/filesystem.h"

#include <limits.h>

constexpr int MAX_ATTEMPTS = 4;

/* An open handle keeps its catalog open, so no other file can have the same inode. The real path
 * matters too, since the handle opens its other files through it. */
typedef struct catalog_identity {
    bool exists;
    file_identity file;
    char real_path[PATH_MAX];
} catalog_identity;

/* The source holds one reference, and each running call another. */
typedef struct shared_handle {
    index_handle handle;
    catalog_identity identity;
    atomic_size_t reference_count;
} shared_handle;

static void read_identity(const char *index_path, catalog_identity *identity) {
    char path[PATH_MAX];
    identity->exists = snprintf(path, sizeof path, "%s/catalog.db", index_path) < PATH_MAX &&
                       realpath(index_path, identity->real_path) &&
                       get_file_identity(path, &identity->file);
}

static bool is_same_catalog(const catalog_identity *left, const catalog_identity *right) {
    return left->exists && right->exists && is_same_identity(left->file, right->file) &&
           strcmp(left->real_path, right->real_path) == 0;
}

static void release_handle(shared_handle *shared) {
    if (!shared || atomic_fetch_sub(&shared->reference_count, 1) > 1)
        return;
    vidx_close(shared->handle.index);
    free(shared);
}

/* Requires source->mutex. The identity is read before the open, so a replacement between the two
 * causes one more reopen and never a stale handle. */
static vidx_status refresh_handle(index_source *source, catalog_identity *identity) {
    read_identity(source->path, identity);
    if (source->current && is_same_catalog(&source->current->identity, identity))
        return VIDX_OK;
    index_source_close(source);
    shared_handle *shared = malloc(sizeof *shared);
    if (!shared)
        return fail_no_memory();
    *shared = (shared_handle){.identity = *identity, .reference_count = 1};
    /* Opens the real path, so that running calls finish when only a symbolic link changes. */
    const char *path = identity->exists ? identity->real_path : source->path;
    vidx_status status = vidx_open(path, VIDX_READ, source->config, &shared->handle.index);
    if (status == VIDX_OK)
        source->current = shared;
    else
        free(shared);
    return status;
}

vidx_status index_source_open(index_source *source, const char *path, const vidx_config *config) {
    *source = (index_source){path, config, PTHREAD_MUTEX_INITIALIZER, nullptr};
    return refresh_handle(source, &(catalog_identity){});
}

void index_source_close(index_source *source) {
    release_handle(source->current);
    source->current = nullptr;
}

static vidx_status call_once(index_source *source, index_callback callback, void *user_data,
                             catalog_identity *identity) {
    pthread_mutex_lock(&source->mutex);
    vidx_status status = refresh_handle(source, identity);
    shared_handle *shared = source->current;
    if (shared)
        shared->reference_count++;
    pthread_mutex_unlock(&source->mutex);
    if (shared)
        status = callback(&shared->handle, user_data);
    release_handle(shared);
    return status;
}

vidx_status index_source_call(index_source *source, index_callback callback, void *user_data) {
    for (int attempt = 1;; attempt++) {
        catalog_identity before = {}, after = {};
        vidx_status status = call_once(source, callback, user_data, &before);
        if (status == VIDX_OK || attempt == MAX_ATTEMPTS)
            return status;
        read_identity(source->path, &after);
        if (is_same_catalog(&before, &after) || (!before.exists && !after.exists))
            return status;
        take_error_message(status); /* discards the message of this attempt */
    }
}
