/* The definition of a command, and the state of one invocation. */
#pragma once

#include "support/interrupt.h"
#include "support/memory.h"
#include "support/messages.h"

typedef enum output_format { TABLE, TSV, JSON } output_format;

typedef struct command_option {
    const char *name;     /* without dashes; a single letter makes a short option */
    const char *argument; /* the value's placeholder in the help, or null for a flag */
    const char *help;     /* ends with "may be repeated" if the option takes several values */
} command_option;

typedef struct invocation {
    const struct command_spec *command;
    string_list arguments;
    string_list *options; /* indexed as in get_option_spec; each use of a flag adds "" */
    vidx_config *config;
    string_list config_files, assignments; /* -c and -s */
    const char *backend, *threads, *format_name;
    output_format format;
    vidx_index *index;
    vidx_index *snapshot_source; /* null unless `index` is a snapshot */
    int exit_status;             /* used if the command returns VIDX_OK */
} invocation;

typedef struct command_spec {
    const char *name, *usage, *summary, *details, *examples;
    const command_option *options;
    size_t option_count;
    struct {
        size_t min, max;
    } argument_count;
    bool has_own_formats;                 /* the command parses format_name itself */
    bool applies_settings_itself;         /* invocation.config is null */
    vidx_status (*run)(invocation *call); /* VIDX_BAD_CONFIG is a usage error */
} command_spec;

enum {
    OPTION_CONFIG,
    OPTION_BACKEND,
    OPTION_SETTING,
    OPTION_THREADS,
    OPTION_FORMAT,
    OPTION_HELP,
    COMMON_OPTION_COUNT
};

extern const command_option common_options[COMMON_OPTION_COUNT];

/* `index` counts the command's own options, and then the common ones. */
const command_option *get_option_spec(const command_spec *command, size_t index);

/* Returns the name with its dashes. */
const char *format_option_name(const command_option *option);

/* Returns the value of a single-valued option, or null if it is absent. */
const char *get_option(const invocation *call, size_t option);

/* Sets *value if the option is present. Fails unless it is an integer from `min` to `max`. */
vidx_status parse_integer_option(const invocation *call, size_t option, uint64_t min, uint64_t max,
                                 uint64_t *value);

/* *ids is in process_arena. */
vidx_status parse_ids(string_list id_strings, int64_t **ids);

/* Returns the arguments after the index's path. */
static inline string_list get_operands(const invocation *call) {
    return (string_list){call->arguments.strings + 1, call->arguments.count - 1};
}

static inline void close_index_variable(vidx_index **index) {
    vidx_close(*index);
}

static inline void free_config_variable(vidx_config **config) {
    vidx_config_free(*config);
}

/* These declare a null pointer, whose object is released at the end of the scope. */
#define SCOPED_INDEX(name) [[gnu::cleanup(close_index_variable)]] typeof(vidx_index *)(name) = {}
#define SCOPED_CONFIG(name) [[gnu::cleanup(free_config_variable)]] typeof(vidx_config *)(name) = {}

/* Applies -c, -s, -b and --threads. */
vidx_status apply_settings(const invocation *call, vidx_config *config);

/* Applies "section.key=value". */
vidx_status apply_assignment(vidx_config *config, const char *assignment);

/* Opens the first argument as call->index, with progress and warnings on stderr. */
vidx_status open_command_index(invocation *call, vidx_open_mode mode);

/* Replaces call->index with a snapshot, so that all output comes from one commit. */
vidx_status switch_to_snapshot(invocation *call, bool is_searched);

/* Prints the error message of a failure, and returns the exit status for `status`. */
int report_status(vidx_status status);
