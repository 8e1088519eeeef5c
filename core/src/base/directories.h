/* Listing and removing directories. */
#pragma once

#include "base/arena.h"
#include "base/string_list.h"

/* Lists the entry names in byte order. Hidden names are those that start with a dot. */
vidx_status list_directory_entries(memory_arena *arena, const char *path, bool includes_hidden,
                                   string_list *names);

static inline vidx_status list_directory(memory_arena *arena, const char *path,
                                         string_list *names) {
    return list_directory_entries(arena, path, false, names);
}

/* Removes recursively, without following symbolic links. A missing `path` succeeds. Sets errno. */
bool remove_directory(const char *path);

/* Sets *path to `prefix` plus a random suffix. arena_free removes any directory at that path. */
vidx_status reserve_temporary_directory(memory_arena *arena, const char *prefix, const char **path);
