#include "commands/commands.h"

static vidx_status run(invocation *call) {
    TRY(open_command_index(call, VIDX_WRITE));
    return vidx_compact(call->index);
}

const command_spec compact_command = {
    .name = "compact",
    .usage = "INDEX",
    .summary = "Merge segments, purge removed items and collect orphaned files",
    .details = "Ids and names do not change, and queries can run concurrently.",
    .examples = "  vidx compact texts.vidx\n",
    .argument_count = {1, 1},
    .run = run,
};
