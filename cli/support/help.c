#include "support/help.h"

void print_help(const command_spec *command) {
    printf("%s.\n\nUsage: vidx %s %s\n\n%s\n\nOptions:\n", command->summary, command->name,
           command->usage, command->details);
    for (size_t index = 0; index < command->option_count + COMMON_OPTION_COUNT; index++) {
        const command_option *option = get_option_spec(command, index);
        if (command->has_own_formats && index == command->option_count + OPTION_FORMAT)
            continue;
        int width =
            printf("  %s %s", format_option_name(option), option->argument ? option->argument : "");
        printf("%*s %s\n", width < 27 ? 27 - width : 0, "", option->help);
    }
    printf("\nExamples:\n%s", command->examples);
}

/* Escapes what roff would interpret. */
static void print_roff(const char *text) {
    for (fputs("\\&", stdout); *text; text++)
        fputs(*text == '\\'   ? "\\e"
              : *text == '-'  ? "\\-"
              : *text == '`'  ? "\\(ga"
              : *text == '\n' ? "\n\\&"
                              : (char[]){*text, '\0'},
              stdout);
    putchar('\n');
}

void print_manual_option(const command_option *option) {
    puts(".TP\n.B");
    print_roff(format_string("%s %s", format_option_name(option),
                             option->argument ? option->argument : ""));
    print_roff(option->help);
}

void print_manual_section(const command_spec *command) {
    printf(".SS %s\n.B\n", command->name);
    print_roff(format_string("vidx %s %s", command->name, command->usage));
    puts(".PP");
    print_roff(format_string("%s.\n%s", command->summary, command->details));
    FOR_EACH (option, command->options, command->option_count)
        print_manual_option(option);
    puts(".PP\n.EX");
    print_roff(command->examples);
    puts(".EE");
}
