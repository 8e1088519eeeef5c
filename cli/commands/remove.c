#include "commands/commands.h"
#include "output/output.h"

enum { NAME, GROUP, DAMAGED, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {
    [NAME] = {"name", "NAME", "the item of this name; may be repeated"},
    [GROUP] = {"group", "G", "every item in this group"},
    [DAMAGED] = {"damaged", nullptr, "every item whose stored data is corrupt; they are listed"},
};

static vidx_status remove_items(invocation *call, const vidx_selection *items) {
    uint64_t removed_count;
    TRY(vidx_remove(call->index, items, &removed_count));
    uint64_t missing_count = items->group ? 0 : items->count - removed_count;
    print_message("Removed %" PRIu64 " item%s; %" PRIu64 " not found.", removed_count,
                  get_plural_suffix(removed_count), missing_count);
    return print_counts(call->format, (const char *[]){"removed", "not_found"},
                        (uint64_t[]){removed_count, missing_count}, 2);
}

/* Lists the items first, since removal deletes their names. */
static vidx_status remove_corrupt_items(invocation *call) {
    uint64_t count;
    TRY(print_corrupt_items(call, &(size_t){}));
    TRY(vidx_remove_damaged(call->index, &count));
    print_message("Removed %" PRIu64 " corrupt item%s.", count, get_plural_suffix(count));
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    string_list id_strings = get_operands(call), names = call->options[NAME];
    bool removes_corrupt = get_option(call, DAMAGED);
    if (!!id_strings.count + !!names.count + call->options[GROUP].count + removes_corrupt != 1)
        return fail(VIDX_BAD_CONFIG,
                    "expected ids, --name, one --group or --damaged; see `vidx help remove`");
    defer_interruption();
    int64_t *ids;
    TRY(parse_ids(id_strings, &ids));
    TRY(open_command_index(call, VIDX_WRITE));
    vidx_selection items = {id_strings.count ? ids : nullptr, names.strings,
                            id_strings.count + names.count, get_option(call, GROUP)};
    return removes_corrupt ? remove_corrupt_items(call) : remove_items(call, &items);
}

const command_spec remove_command = {
    .name = "remove",
    .usage = "INDEX (ID... | --name NAME | --group G | --damaged)",
    .summary = "Remove items",
    .details =
        "Removed items are excluded from results at once. `vidx compact` reclaims their space.",
    .examples =
        "  vidx remove texts.vidx 17 18\n  vidx remove site.vidx --name spring/DJI_0042.JPG\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {1, SIZE_MAX},
    .run = run,
};
