/* Reading, writing and syncing files. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

/* Opens a regular file for reading until `arena` is freed. Error messages start with `path`. */
vidx_status file_open(memory_arena *arena, const char *path, int *descriptor, uint64_t *length);
vidx_status file_read_at(int descriptor, const char *path, uint64_t offset, void *bytes,
                         size_t length);
/* Rejects a file of more than 2 GiB. */
vidx_status read_entire_file(memory_arena *arena, const char *path, byte_span *content);

/* Exceeding RLIMIT_FSIZE raises SIGXFSZ, which terminates the process by default. So write_fully
 * and resize_file fail with EFBIG first. This refreshes their cached limit before a series of
 * writes. */
void refresh_file_size_limit();

/* These set errno. read_fully returns -1, or a byte count that is short only at end of file. */
ssize_t read_fully(int descriptor, void *bytes, size_t length, uint64_t offset);
bool write_fully(int descriptor, const void *bytes, size_t length, uint64_t offset);
bool resize_file(int descriptor, uint64_t length);
bool sync_directory(const char *path);

/* Copies the mode of `template_path` to `descriptor`, and its owner and group where permitted. */
void copy_permissions(const char *template_path, int descriptor);
/* After a failed open: whether `path` is missing, or is an empty file whose creator may not have
 * set its permissions yet. Preserves errno. */
bool is_absent_or_new(const char *path);
/* Replaces any file at `path` with an empty one that has the template's permissions. */
vidx_status create_file_like(const char *template_path, const char *path, int *descriptor);
vidx_status copy_file_content(int source, int destination, const char *destination_path);

/* Deletes the file when `arena` is freed. `path` must remain valid until then. */
vidx_status defer_file_removal(memory_arena *arena, const char *path);
