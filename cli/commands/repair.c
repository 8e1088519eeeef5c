#include "commands/commands.h"
#include "output/output.h"

static vidx_status run(invocation *call) {
    const char *path = call->arguments.strings[0];
    [[gnu::cleanup(vidx_repair_report_free)]] vidx_repair_report report = {};
    TRY(vidx_repair(path, call->config, &terminal_observer, &report));
    TRY(print_items(call->format, report.lost_ids, report.lost_names, report.lost_count));
    const char *items = format_string("%" PRIu64 " item%s", report.item_count,
                                      get_plural_suffix(report.item_count));
    if (!report.was_needed)
        print_message(
            "The catalog of %s needs no repair, and has %s. `vidx verify` checks the data files.",
            path, items);
    else if (report.lost_count)
        print_message("Repaired %s, which has %s. The %zu listed could not be recovered.", path,
                      items, report.lost_count);
    else
        print_message("Repaired %s, which has %s.%s", path, items,
                      report.has_losses ? "" : " No item was lost.");
    call->exit_status = report.has_losses ? EXIT_PARTIAL : EXIT_OK;
    return VIDX_OK;
}

const command_spec repair_command = {
    .name = "repair",
    .usage = "INDEX",
    .summary = "Restore a corrupt or rolled-back catalog",
    .details =
        "Uses the catalog's mirror, or else every valid row and data file, and deletes nothing.\n"
        "Lists any items that could not be recovered, and then exits with status 5. Supplied\n"
        "settings replace those that were lost.",
    .examples = "  vidx repair texts.vidx\n  vidx repair texts.vidx -s index.metric=cosine\n",
    .argument_count = {1, 1},
    .run = run,
};
