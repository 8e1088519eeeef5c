/* Expanding path arguments to a list of files. */
#pragma once

#include "base/call.h"
#include "base/paths.h"
#include "base/string_list.h"

typedef struct input_file {
    const char *path; /* starts with its argument */
    size_t argument_index;
    file_identity identity; /* zeros for a dangling link */
    bool is_argument;       /* false if it was found in a directory */
    bool is_linked;         /* the path has a symbolic link, at or below its argument */
} input_file;

typedef struct input_files {
    input_file *files;
    const char **paths; /* of `files`; set by select_input_files */
    size_t count;
    uint64_t skipped_count; /* of errors, each of which was reported to the observer */
    /* The category of each ignored entry, such as its suffix. */
    string_list ignored_files, ignored_directories;
} input_files;

/* Lists the files in argument order, and each directory's in byte order of their paths. Ignores
 * hidden entries and system directories, and omits the entries in `excluded_paths`, which may hold
 * nulls. Fails if no file remains. */
vidx_status list_input_files(memory_arena *arena, call_context *context, string_list arguments,
                             string_list excluded_paths, input_files *result);

/* Reports the number of ignored entries in each category as a warning. */
vidx_status report_ignored_inputs(const call_context *context, const input_files *inputs);
