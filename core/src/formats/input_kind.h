/* Decides how the input files of an add or a search are read. */
#pragma once

#include "formats/walk.h"
#include "plugin/resolved_config.h"

typedef enum input_kind {
    INPUT_VECTOR_FILES = 1,
    INPUT_FEATURE_SETS = 2, /* one .npy file of descriptors for each item */
    INPUT_SOURCE_FILES = 4, /* that an extractor reads, such as photos */
} input_kind;

/* Selects the kind from what the index accepts and from the files' suffixes, and reduces `inputs`
 * to the one or more files of that kind. `item_type` is 0 if the index has no backend yet. A file
 * of another kind is ignored if it was found in a directory, and an error if it is an argument. */
vidx_status select_input_files(memory_arena *arena, const call_context *context,
                               const config_sources *config, vidx_item_type item_type,
                               bool is_query, input_files *inputs, input_kind *kind);
