#include "support/command_line.h"

#include "support/help.h"

#include <getopt.h>

constexpr int MAX_OPTIONS = 32;
constexpr int FIRST_LONG_CODE = 256;

static vidx_status parse_arguments(invocation *call, int argc, char **argv) {
    const command_spec *command = call->command;
    size_t option_count = command->option_count + COMMON_OPTION_COUNT, long_count = 0;
    struct option long_options[MAX_OPTIONS] = {};
    char short_options[2 * MAX_OPTIONS] = "-:h"; /* no permutation, and no messages from getopt */
    for (size_t i = 0; i < option_count; i++) {
        const command_option *option = get_option_spec(command, i);
        if (option->name[1])
            long_options[long_count++] = (struct option){option->name, option->argument != nullptr,
                                                         nullptr, FIRST_LONG_CODE + (int)i};
        else
            snprintf(short_options + strlen(short_options), 3, "%s%s", option->name,
                     option->argument ? ":" : "");
    }
    for (int code; (code = getopt_long(argc, argv, short_options, long_options, nullptr)) != -1;) {
        if (code == '?' || code == ':') {
            char letter[] = {'-', (char)optopt, '\0'};
            return fail(VIDX_BAD_CONFIG, "%s %s; see `vidx help %s`",
                        optopt && optopt < FIRST_LONG_CODE ? letter : argv[optind - 1],
                        code == ':' ? "needs a value" : "is not an option here", command->name);
        }
        string_list *list =
            code == 'h' ? &call->options[command->option_count + OPTION_HELP] : &call->arguments;
        for (size_t i = 0; i < option_count; i++) {
            const char *name = get_option_spec(command, i)->name;
            if (code == (name[1] ? FIRST_LONG_CODE + (int)i : name[0]))
                list = &call->options[i];
        }
        append_string(list, optarg ? optarg : "");
    }
    while (optind < argc)
        append_string(&call->arguments, argv[optind++]);
    return VIDX_OK;
}

/* The help text declares which options take several values, so the two cannot disagree. */
static vidx_status reject_conflicting_values(const invocation *call) {
    for (size_t i = 0; i < call->command->option_count + COMMON_OPTION_COUNT; i++) {
        const command_option *option = get_option_spec(call->command, i);
        const string_list *values = &call->options[i];
        for (size_t j = 1; j < values->count && !strstr(option->help, "may be repeated"); j++)
            if (strcmp(values->strings[0], values->strings[j]) != 0)
                return fail(VIDX_BAD_CONFIG, "%s takes one value, but has both '%s' and '%s'",
                            format_option_name(option), values->strings[0], values->strings[j]);
    }
    return VIDX_OK;
}

static vidx_status apply_common_options(invocation *call) {
    size_t own_option_count = call->command->option_count;
    const char *format = call->format_name = get_option(call, own_option_count + OPTION_FORMAT);
    call->config_files = call->options[own_option_count + OPTION_CONFIG];
    call->assignments = call->options[own_option_count + OPTION_SETTING];
    call->backend = get_option(call, own_option_count + OPTION_BACKEND);
    call->threads = get_option(call, own_option_count + OPTION_THREADS);
    if (!call->command->applies_settings_itself) {
        TRY(vidx_config_new(&call->config));
        TRY(apply_settings(call, call->config));
    }
    if (!format || call->command->has_own_formats)
        return VIDX_OK;
    int choice = find_choice("table|tsv|json", format);
    if (choice < 0)
        return fail(VIDX_BAD_CONFIG, "--format must be table, tsv or json, not '%s'", format);
    call->format = choice;
    if (call->format == JSON && !HAVE_JSON)
        return fail(VIDX_BAD_CONFIG,
                    "this vidx was built without Jansson, so it has no JSON output");
    return VIDX_OK;
}

static vidx_status parse_and_run(invocation *call, int argc, char **argv) {
    const command_spec *command = call->command;
    TRY(parse_arguments(call, argc, argv));
    if (get_option(call, command->option_count + OPTION_HELP)) {
        print_help(command);
        return VIDX_OK;
    }
    if (call->arguments.count < command->argument_count.min ||
        call->arguments.count > command->argument_count.max)
        return fail(VIDX_BAD_CONFIG, "usage: vidx %s %s", command->name, command->usage);
    TRY(reject_conflicting_values(call));
    TRY(apply_common_options(call));
    return command->run(call);
}

int run_command(const command_spec *command, int argc, char **argv) {
    string_list options[MAX_OPTIONS] = {};
    invocation call = {.command = command, .options = options};
    int exit_status = report_status(parse_and_run(&call, argc, argv));
    vidx_close(call.index);
    vidx_close(call.snapshot_source);
    vidx_config_free(call.config);
    return exit_status == EXIT_OK ? call.exit_status : exit_status;
}
