/* File operations beyond those of base/. */
#pragma once

#include "base/directories.h"
#include "base/paths.h"

/* Ignores errors, which recur when `path` is used. `path` is modified during the call. */
void create_parent_directories(char *path);

/* Returns the directory part of `path` with its trailing slash, or "." if it has none. */
const char *get_parent_directory(const char *path);

/* `mode` is that of fopen. */
vidx_status write_text_file(const char *path, const char *mode, const char *text);
