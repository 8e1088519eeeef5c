/* The index at a path, for a long-running command. It is reopened when the directory has been
 * deleted, renamed over, or redirected by a symbolic link. */
#pragma once

#include "support/command.h"

#include <pthread.h>

typedef struct index_handle {
    vidx_index *index;
    atomic_bool supports_text; /* the caller's cache; false in each new handle */
} index_handle;

typedef struct index_source {
    const char *path;
    const vidx_config *config;
    pthread_mutex_t mutex; /* guards `current` */
    struct shared_handle *current;
} index_source;

/* Opens the index for reading. `path` and `config` must outlive `source`. */
vidx_status index_source_open(index_source *source, const char *path, const vidx_config *config);
void index_source_close(index_source *source);

typedef vidx_status (*index_callback)(index_handle *handle, void *user_data);

/* Calls `callback` with the index that is at the path now, or fails with the error of vidx_open.
 * Calls it again if it failed and the index was replaced meanwhile. Thread-safe. */
vidx_status index_source_call(index_source *source, index_callback callback, void *user_data);
