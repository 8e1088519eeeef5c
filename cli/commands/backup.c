#include "commands/commands.h"
#include "output/output.h"

static vidx_status run(invocation *call) {
    const char *destination = call->arguments.strings[1];
    vidx_backup_report report = {};
    TRY(open_command_index(call, VIDX_READ));
    TRY(vidx_backup(call->index, destination, &report));
    print_message("Backed up %" PRIu64 " item%s to %s: %" PRIu64 " bytes of data copied, %" PRIu64
                  " already there.",
                  report.item_count, get_plural_suffix(report.item_count), destination,
                  report.copied_bytes, report.reused_bytes);
    return print_counts(call->format, (const char *[]){"items", "copied_bytes", "reused_bytes"},
                        (uint64_t[]){report.item_count, report.copied_bytes, report.reused_bytes},
                        3);
}

const command_spec backup_command = {
    .name = "backup",
    .usage = "INDEX DESTINATION",
    .summary = "Make a consistent, verified copy without blocking writers",
    .details =
        "DESTINATION is absent, empty, or an earlier backup of INDEX, which then receives only\n"
        "the files that it lacks. A backup is an ordinary index.",
    .examples = "  vidx backup texts.vidx /mnt/backups/texts.vidx\n",
    .argument_count = {2, 2},
    .run = run,
};
