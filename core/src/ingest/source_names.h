/* Naming source files by their paths under an index's root. */
#pragma once

#include "formats/walk.h"

/* Gets `argument` itself if it is a directory, or else its parent directory. */
vidx_status get_argument_directory(memory_arena *arena, const char *argument,
                                   const char **directory);

/* Finds the deepest directory that contains all the arguments. `count` must be at least 1. */
vidx_status find_common_directory(memory_arena *arena, const char *const *arguments, size_t count,
                                  const char **directory);

/* Assigns a name to each of the `inputs`. Rejects a file outside `root`. */
vidx_status assign_file_names(memory_arena *arena, const char *index_path, const char *root,
                              const char *const *arguments, size_t count, const input_files *inputs,
                              const char ***names);
