/* assets/pending lists the files whose references a writer is adding or dropping. See garbage.h. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"

/* One writer's entries in the list. Set the first two members, and leave the rest zero. */
typedef struct pending_files {
    memory_arena *arena;
    const char *index_path;
    const char *list_path;
    int descriptor;
    uint64_t start_offset;
    digest_list files;
} pending_files;

/* Appends `hash` to the list. `length` is the size of its file. assets/ must exist. */
vidx_status pending_files_add(pending_files *self, const digest *hash, uint64_t length);

const char *format_pending_list_path(memory_arena *arena, const char *index_path);

/* Reads the entries of all writers, sorted. */
vidx_status read_pending_list(memory_arena *arena, const char *index_path, digest_list *list);
