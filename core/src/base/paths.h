/* Resolving and comparing paths. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

/* Returns the length in bytes of the leading components that two absolute paths share. */
size_t get_common_prefix_length(const char *a, const char *b);

/* Whether `path` is `directory` or is under it. Both must be canonical. */
bool is_within_directory(const char *path, const char *directory);

/* All paths here but `relative` are absolute and free of symbolic links. */
vidx_status make_relative_path(memory_arena *arena, const char *from, const char *to,
                               const char **relative);
vidx_status join_paths(memory_arena *arena, const char *from, const char *relative,
                       const char **absolute);

/* Sets *prefix to the path of `directory` relative to `root`, with a trailing slash unless it is
 * empty, or to null if `directory` is outside `root`. */
vidx_status get_path_under_root(memory_arena *arena, const char *root, const char *directory,
                                const char **prefix);

typedef struct file_identity {
    dev_t device;
    ino_t inode;
} file_identity;

/* Follows symbolic links. Sets errno. */
bool get_file_identity(const char *path, file_identity *identity);

static inline bool is_same_identity(file_identity a, file_identity b) {
    return a.device == b.device && a.inode == b.inode;
}

bool is_directory(const char *path);
bool is_same_file(const char *a, const char *b);

/* Sets *resolved to the absolute path with every symbolic link resolved. */
vidx_status resolve_path(memory_arena *arena, const char *path, char **resolved);

/* Makes `path` absolute against the working directory, without resolving its symbolic links. */
vidx_status make_absolute_path(memory_arena *arena, const char *path, const char **absolute);
