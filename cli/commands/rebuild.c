#include "commands/commands.h"
#include "output/output.h"
#include "support/properties.h"

/* Reports a property if it is a setting whose value changed. A null value means unset. */
static vidx_status report_change(row_writer *changes, const char *name, const char *old_value,
                                 const char *new_value) {
    if (!strchr(name, '.') || is_same_string(old_value, new_value))
        return VIDX_OK;
    print_message("%s: %s -> %s", name, old_value ? old_value : "(unset)",
                  new_value ? new_value : "(unset)");
    if (changes->format != TABLE)
        return write_row(changes, (cell[]){make_text_cell(name), make_text_cell(old_value),
                                           make_text_cell(new_value)});
    return VIDX_OK;
}

static vidx_status report_changes(row_writer *changes, const index_properties *before,
                                  const index_properties *after) {
    FOR_EACH_PROPERTY (name, value, after)
        TRY(report_change(changes, name, get_property(before, name), value));
    FOR_EACH_PROPERTY (name, value, before)
        if (!get_property(after, name))
            TRY(report_change(changes, name, value, nullptr));
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    row_writer changes = ROW_WRITER(call->format, "setting", "before", "after");
    index_properties before, after;
    defer_interruption();
    /* The settings are the rebuild's target, so the index is opened without them. */
    TRY(vidx_open(call->arguments.strings[0], VIDX_WRITE, nullptr, &call->index));
    vidx_observe(call->index, &terminal_observer);
    TRY(read_properties(call->index, &before));
    TRY(vidx_rebuild(call->index, call->config));
    TRY(read_properties(call->index, &after));
    print_message("Rebuilt %s.", call->arguments.strings[0]);
    return finish_rows(&changes, report_changes(&changes, &before, &after));
}

const command_spec rebuild_command = {
    .name = "rebuild",
    .usage = "INDEX [-b KIND | -c FILE.ini | -s section.key=value]",
    .summary = "Rebuild the index from its stored items, optionally with other settings",
    .details =
        "Ids, names and groups are preserved. Queries and writes use the old backend until the "
        "new\n"
        "one is complete. A different extractor reads the photos again. Repeat the command to "
        "resume.\n"
        "A wrapper such as buffer-merge wraps the current backend. Changed settings are printed.",
    .examples =
        "  vidx rebuild texts.vidx -b flat\n  vidx rebuild texts.vidx -s index.metric=cosine\n",
    .argument_count = {1, 1},
    .run = run,
};
