#include "commands/commands.h"
#include "output/output.h"

static vidx_status print_property(void *record, const char *name, const char *text,
                                  uint64_t number) {
    return write_row(record, (cell[]){make_text_cell(name),
                                      text ? make_text_cell(text) : make_integer_cell(number)});
}

static vidx_status run(invocation *call) {
    row_writer record = create_record_writer(call->format);
    TRY(open_command_index(call, VIDX_READ));
    return finish_rows(&record, vidx_info(call->index, print_property, &record));
}

const command_spec info_command = {
    .name = "info",
    .usage = "INDEX",
    .summary = "Show an index's backend, size and settings",
    .details = "Only the catalog is read, so this is fast on an index of any size.",
    .examples = "  vidx info site.vidx\n  vidx info site.vidx --format json\n",
    .argument_count = {1, 1},
    .run = run,
};
