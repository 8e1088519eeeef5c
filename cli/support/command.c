#include "support/command.h"

const command_option common_options[COMMON_OPTION_COUNT] = {
    [OPTION_CONFIG] = {"c", "FILE.ini", "read settings from a file; may be repeated"},
    [OPTION_BACKEND] = {"b", "KIND[/VERSION]", "the backend; `vidx plugin list` lists them"},
    [OPTION_SETTING] = {"s", "section.key=value",
                        "one setting, which overrides the file; may be repeated"},
    [OPTION_THREADS] = {"threads", "N", "the thread count; the default is one for each processor"},
    [OPTION_FORMAT] = {"format", "table|tsv|json", "the output format; the default is table"},
    [OPTION_HELP] = {"help", nullptr, "show this help"},
};

const command_option *get_option_spec(const command_spec *command, size_t index) {
    return index < command->option_count ? &command->options[index]
                                         : &common_options[index - command->option_count];
}

const char *format_option_name(const command_option *option) {
    return format_string("%s%s", option->name[1] ? "--" : "-", option->name);
}

const char *get_option(const invocation *call, size_t option) {
    const string_list *values = &call->options[option];
    return values->count ? values->strings[values->count - 1] : nullptr;
}

static vidx_status parse_integer(const char *name, const char *text, uint64_t min, uint64_t max,
                                 uint64_t *value) {
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    if (*text >= '0' && *text <= '9' && !*end && !errno && *value >= min && *value <= max)
        return VIDX_OK;
    return fail(VIDX_BAD_CONFIG, "%s must be an integer from %" PRIu64 " to %" PRIu64 ", not '%s'",
                name, min, max, text);
}

vidx_status parse_integer_option(const invocation *call, size_t option, uint64_t min, uint64_t max,
                                 uint64_t *value) {
    const char *text = get_option(call, option);
    const char *name = format_option_name(get_option_spec(call->command, option));
    return text ? parse_integer(name, text, min, max, value) : VIDX_OK;
}

vidx_status parse_ids(string_list id_strings, int64_t **ids) {
    ALLOCATE(*ids, id_strings.count);
    for (size_t i = 0; i < id_strings.count; i++)
        TRY(parse_integer("an id", id_strings.strings[i], 0, INT64_MAX, (uint64_t *)*ids + i));
    return VIDX_OK;
}

vidx_status apply_assignment(vidx_config *config, const char *assignment) {
    char key[256];
    const char *value = strchr(assignment, '=');
    if (!value || sscanf(assignment, " %255[^= ]", key) != 1)
        return fail(VIDX_BAD_CONFIG, "-s takes section.key=value, not '%s'", assignment);
    return vidx_config_set(config, key, value + 1 + strspn(value + 1, " "));
}

vidx_status apply_settings(const invocation *call, vidx_config *config) {
    FOR_EACH (config_path, call->config_files.strings, call->config_files.count)
        TRY(vidx_config_load(config, *config_path));
    FOR_EACH (assignment, call->assignments.strings, call->assignments.count)
        TRY(apply_assignment(config, *assignment));
    if (call->backend)
        TRY(vidx_config_set(config, "index.backend", call->backend));
    return call->threads ? vidx_config_set(config, "index.threads", call->threads) : VIDX_OK;
}

vidx_status open_command_index(invocation *call, vidx_open_mode mode) {
    TRY(vidx_open(call->arguments.strings[0], mode, call->config, &call->index));
    vidx_observe(call->index, &terminal_observer);
    return VIDX_OK;
}

vidx_status switch_to_snapshot(invocation *call, bool is_searched) {
    call->snapshot_source = call->index;
    return vidx_open_snapshot(call->snapshot_source, is_searched, &call->index);
}

int report_status(vidx_status status) {
    clear_progress();
    if (status == VIDX_OK)
        return EXIT_OK;
    exit_if_interrupted();
    if (ferror(stdout))
        return EXIT_FAILED; /* main reports the write error */
    if (status == VIDX_CORRUPT)
        return print_error(EXIT_CORRUPT, "%s; run `vidx verify` for recovery steps",
                           take_error_message(status));
    return print_error(status == VIDX_BAD_CONFIG            ? EXIT_USAGE
                       : status == VIDX_UNSUPPORTED_VERSION ? EXIT_UNSUPPORTED
                                                            : EXIT_FAILED,
                       "%s", take_error_message(status));
}
