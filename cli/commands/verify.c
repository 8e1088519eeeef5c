#include "commands/commands.h"
#include "output/output.h"

static vidx_status report_corruption(invocation *call) {
    size_t lost_count = 0;
    call->exit_status = print_error(EXIT_CORRUPT, "%s", take_error_message(VIDX_CORRUPT));
    vidx_status status = call->index ? print_corrupt_items(call, &lost_count) : VIDX_CORRUPT;
    if (status == VIDX_CORRUPT)
        print_message("`vidx repair` restores the catalog.");
    else if (status != VIDX_OK)
        report_status(status);
    else if (lost_count)
        print_message("The stored data of the %zu listed item%s is corrupt. Restore the files from "
                      "a backup, or delete the items with `vidx remove --damaged`.",
                      lost_count, get_plural_suffix(lost_count));
    else
        print_message("No item is lost. `vidx rebuild` repairs a segment file or a model, and "
                      "`vidx remove --damaged` a data file.");
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    uint64_t item_count = 0;
    vidx_status status = open_command_index(call, VIDX_READ);
    if (status == VIDX_OK)
        status = vidx_verify(call->index);
    if (status == VIDX_CORRUPT)
        return report_corruption(call);
    TRY(status);
    TRY(vidx_count(call->index, &item_count));
    print_message("OK: %s is valid, and holds %" PRIu64 " item%s.", call->arguments.strings[0],
                  item_count, get_plural_suffix(item_count));
    return VIDX_OK;
}

const command_spec verify_command = {
    .name = "verify",
    .usage = "INDEX",
    .summary = "Check every file's hash, and each segment against its stored items",
    .details =
        "Each corrupt file is reported, and the exit status is then 3. The output lists the items\n"
        "whose stored data is corrupt.",
    .examples = "  vidx verify site.vidx\n",
    .argument_count = {1, 1},
    .run = run,
};
