#include "commands/commands.h"

static vidx_status run(invocation *call) {
    TRY(open_command_index(call, VIDX_WRITE));
    TRY(vidx_set_root(call->index, call->arguments.strings[1]));
    print_message("Photo names are now paths under %s", call->arguments.strings[1]);
    return VIDX_OK;
}

const command_spec root_command = {
    .name = "root",
    .usage = "INDEX DIR",
    .summary = "Set the directory that photo names are relative to",
    .details =
        "If DIR is an ancestor of the current root, each name gains the directories in between.\n"
        "Otherwise the photos have moved to DIR, and keep their names. Ids never change.",
    .examples = "  vidx root site.vidx /mnt/archive/flights\n  vidx root site.vidx flights/..\n",
    .argument_count = {2, 2},
    .run = run,
};
