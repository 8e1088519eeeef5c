/* Resolving the value of a VIDX_FOLDER parameter to a model directory. */
#pragma once

#include "config/settings.h"

/* Computes the value that an index persists for `entry`. If it names an existing directory,
 * relative to its INI file or else to the working directory, that is the absolute path. Otherwise
 * the value is kept, as the name of a fetched model. */
vidx_status canonicalize_model_directory(memory_arena *arena, const setting *entry,
                                         const char **persisted);

/* Sets *path to the directory that a persisted value refers to. */
vidx_status locate_model_directory(memory_arena *arena, const char *persisted, const char **path);
