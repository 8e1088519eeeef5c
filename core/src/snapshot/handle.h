/* The handle of an open index. */
#pragma once

#include "base/call.h"
#include "base/fork.h"
#include "catalog/catalog.h"
#include "plugin/index_section.h"
#include "plugin/resolved_config.h"

struct vidx_index {
    ref_counted header;
    const char *path; /* absolute, without symbolic links */
    bool is_writable;
    bool has_history; /* false for a temporary index inside another's directory */
    /* The process that created the index with VIDX_WRITE_OR_CREATE, or 0. */
    pid_t delete_if_empty_pid;
    bool has_created_directory;
    struct lock_descriptor *usage_lock; /* on the directory; taken by create_index */
    /* For a handle from vidx_open_snapshot: the handle whose files and extractor it shares. */
    vidx_index *source;
    registry plugins;
    settings user_settings;
    runtime_options runtime;
    vidx_simd simd;
    vidx_observer observer;
    /* Two connections, so that readers on this handle never wait for its writer. */
    catalog *reader, *writer;
    struct snapshot *current; /* under the reader's lock */
    polled_lock load_lock, extractor_lock;
    _Atomic(struct cached_extractor *) extractor;
};

static inline vidx_index *get_source_index(vidx_index *index) {
    return index->source ? index->source : index;
}

/* Allocates a handle with settings and a plugin registry, but no path or catalog. Release *index
 * with vidx_close, on failure too. */
vidx_status index_new(const vidx_config *config, vidx_index **index);

/* Checks whether `path` contains a catalog, and whether it contains any other file of an index. */
vidx_status find_index_files(const char *path, bool *has_catalog, bool *has_other_files);

/* Initializes `call` with the handle's runtime options and observer, and returns `call`. */
call_context *index_start_call(const vidx_index *index, call_context *call);
/* A call that is valid until the end of the enclosing block. */
#define START_CALL(index) index_start_call(index, &(call_context){})

/* Overrides the call's thread count and lock timeout with those in `user_settings`. */
vidx_status call_apply_settings(call_context *call, const settings *user_settings);

/* The `stored` settings, with the query-time settings of the handle. */
config_sources get_stored_sources(const vidx_index *index, const settings *stored);

vidx_status index_check_writable(const vidx_index *index);

/* Checks `user_settings` against `stored`, and sets *persisted to what a new index would store. */
vidx_status check_settings(const vidx_index *index, memory_arena *arena, const settings *stored,
                           const settings *user_settings, settings *persisted);

#define ANOTHER_WRITER "another writer"

/* Holds the writer's lock until `arena` is freed. Acquire a snapshot before accessing any file,
 * since that verifies that the path still refers to this index. */
vidx_status index_lock(const vidx_index *index, call_context *call, memory_arena *arena);

/* `user_path` and `file_name` are as in catalog_options. */
vidx_status open_catalogs(vidx_index *index, const char *user_path, const char *file_name);

void release_handle(void *handle);
