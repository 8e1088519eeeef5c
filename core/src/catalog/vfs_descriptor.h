/* Descriptors of SQLite's files.
 *
 * Closing one would drop the POSIX locks of any ordinary SQLite connection that this process has to
 * the same file. While there may be one, the descriptor is kept idle instead, and the next open of
 * that file reuses it. */
#pragma once

#include "base/fork.h"

/* A new file gets the permissions of `template_path`, unless that is nullptr. Sets errno. */
lock_descriptor *vfs_descriptor_open(const char *path, int flags, const char *template_path);

/* Also releases the locks of `file`. Fork must be blocked. */
void vfs_descriptor_close(lock_descriptor *file, bool has_foreign_connection);
