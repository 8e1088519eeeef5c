#include "commands/commands.h"
#include "support/command_line.h"
#include "support/help.h"

#include <signal.h>

static const command_spec *const commands[] = {
    &add_command,     &query_command,   &pairs_command,   &get_command,    &remove_command,
    &compact_command, &rebuild_command, &root_command,    &verify_command, &info_command,
    &backup_command,  &repair_command,  &compare_command, &plugin_command, &fetch_command,
#if HAVE_JSON
    &serve_command,   &ask_command,     &tools_command,   &mcp_command,
#endif
};

constexpr size_t COMMAND_COUNT = sizeof commands / sizeof(const command_spec *);

#define EXIT_STATUS_TEXT                                                                           \
    "Exit status: 0 success, 1 failure, 2 invalid usage or configuration, 3 corrupt index,\n"      \
    "4 unsupported version, 5 success except for the reported inputs or losses.\n"

static void print_manual() {
    printf(".TH VIDX 1 \"\" \"vidx %s\"\n.SH NAME\nvidx \\- find similar photos and vectors\n.SH "
           "COMMANDS\n",
           vidx_version());
    FOR_EACH (command, commands, COMMAND_COUNT)
        print_manual_section(*command);
    puts(".SH COMMON OPTIONS");
    FOR_EACH (option, common_options, COMMON_OPTION_COUNT)
        print_manual_option(option);
    fputs(".SH ENVIRONMENT\n.TP\n.B VIDX_PLUGIN_PATH\nPlugin directories, separated by colons.\n"
          ".TP\n.B VIDX_LLM_KEY\nThe key for the chat endpoint that llm.url names.\n"
          ".TP\n.B VIDX_TOKEN\nThe token that serve requires. If unset, serve generates one.\n"
          ".TP\n.B http_proxy, https_proxy, all_proxy, no_proxy\nProxies for fetch and the chat "
          "endpoint. Loopback hosts always bypass them.\n"
          ".TP\n.B HF_ENDPOINT, XDG_DATA_HOME\nThe server that fetch downloads models from, and "
          "the directory that stores them.\n"
          ".TP\n.B XDG_CONFIG_HOME\nThe directory that contains vidx/llm.ini.\n"
          ".TP\n.B TMPDIR\nThe scratch directory of compare and plugin check.\n"
          ".TP\n.B VIDX_SIMD\nscalar, avx2, avx512, avx512vbmi or neon.\n.SH EXIT "
          "STATUS\n" EXIT_STATUS_TEXT,
          stdout);
}

static void print_overview(FILE *stream) {
    fputs(
        "vidx finds similar photos and vectors.\n\nUsage: vidx COMMAND [ARGUMENTS]\n\nCommands:\n",
        stream);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExamples:\n"
          "  vidx add photos.vidx ~/Pictures/survey\n"
          "  vidx query photos.vidx --all -k 5\n"
          "  vidx add texts.vidx embeddings.npy -s index.metric=cosine\n"
          "  vidx query texts.vidx questions.npy --format json\n"
          "\n" EXIT_STATUS_TEXT
          "\n`vidx help COMMAND` describes a command, and `vidx --version` prints the version.\n",
          stream);
}

static int dispatch_command(int argc, char **argv) {
    if (argc == 0) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[0], "--version") == 0) {
        printf("vidx %s\n", vidx_version());
        return EXIT_OK;
    }
    if (strcmp(argv[0], "--manual") == 0) {
        print_manual();
        return EXIT_OK;
    }
    bool is_help = !strcmp(argv[0], "help") || !strcmp(argv[0], "--help") || !strcmp(argv[0], "-h");
    if (is_help && argc == 1) {
        print_overview(stdout);
        return EXIT_OK;
    }
    FOR_EACH (command, commands, COMMAND_COUNT) {
        if (strcmp(argv[is_help], (*command)->name) != 0)
            continue;
        if (!is_help)
            return run_command(*command, argc, argv);
        print_help(*command);
        return EXIT_OK;
    }
    return print_error(EXIT_USAGE, "'%s' is not a command; `vidx help` lists them", argv[is_help]);
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails with EFBIG */
    int status = dispatch_command(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        return print_error(EXIT_FAILED, "cannot write the results: %s", strerror(errno));
    return status;
}
