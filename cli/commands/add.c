#include "commands/commands.h"
#include "output/output.h"

enum { GROUP, IDS, NAMES, ROOT, REPLACE, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {
    [GROUP] = {"group", "G", "the group that the items belong to"},
    [IDS] = {"ids", "FILE", "an id for each item: one on each line, or a .npy array"},
    [NAMES] = {"names", "FILE", "a name for each vector, one on each line"},
    [ROOT] = {"root", "DIR", "photo names are relative to it; by default, the common directory"},
    [REPLACE] = {"replace", nullptr, "overwrite items that have the same id or name"},
};

static void print_summary(const vidx_add_report *report, const char *index, uint64_t item_count) {
    char details[160] = "";
    int length = 0;
    if (report->replaced)
        length += snprintf(details, sizeof details, ", %" PRIu64 " in place of older ones",
                           report->replaced);
    if (report->unchanged)
        length += snprintf(details + length, sizeof details - length,
                           "; %" PRIu64 " already added and unchanged", report->unchanged);
    if (report->skipped)
        snprintf(details + length, sizeof details - length, "; %" PRIu64 " skipped",
                 report->skipped);
    if (report->added)
        print_message("Added %" PRIu64 " item%s%s. %s holds %" PRIu64 ".", report->added,
                      get_plural_suffix(report->added), details, index, item_count);
    else
        print_message("Nothing was added%s.", details);
    if (report->published_not_durable)
        print_message("PUBLISHED_NOT_DURABLE: a directory could not be synced, so a power failure "
                      "may undo this add.");
}

static vidx_status run(invocation *call) {
    vidx_add_options add_options = {.size = sizeof add_options,
                                    .replace = get_option(call, REPLACE),
                                    .ids_path = get_option(call, IDS),
                                    .names_path = get_option(call, NAMES),
                                    .group = get_option(call, GROUP),
                                    .root = get_option(call, ROOT)};
    vidx_add_report report = {};
    uint64_t item_count = 0;
    defer_interruption();
    string_list inputs = get_operands(call);
    TRY(open_command_index(call, VIDX_WRITE_OR_CREATE));
    vidx_status status =
        vidx_add_files(call->index, inputs.strings, inputs.count, &add_options, &report);
    if (status != VIDX_OK && report.added)
        print_message("%" PRIu64
                      " items were added before the failure; the same command adds the rest.",
                      report.added);
    if (status == VIDX_EXISTS)
        return fail(status, "%s; --replace overwrites an item with the same id or name",
                    take_error_message(status));
    TRY(status);
    TRY(vidx_count(call->index, &item_count));
    print_summary(&report, call->arguments.strings[0], item_count);
    call->exit_status = report.skipped ? EXIT_PARTIAL : EXIT_OK;
    uint64_t counts[] = {report.added, report.replaced, report.unchanged, report.skipped,
                         item_count};
    return print_counts(call->format,
                        (const char *[]){"added", "replaced", "unchanged", "skipped", "items"},
                        counts, COUNT_OF(counts));
}

const command_spec add_command = {
    .name = "add",
    .usage = "INDEX INPUT... [OPTIONS]",
    .summary = "Add photos or vectors, creating the index if it is absent",
    .details =
        "An INPUT is a photo, a vector file, or a directory of either. Vector files are .npy,\n"
        ".npz, .safetensors, HDF5, .fvecs, .fbin and the like; FILE:NAME selects one of several\n"
        "arrays. Inputs that were already added are skipped, so an interrupted add can be "
        "repeated.",
    .examples = "  vidx add site.vidx flights/ --group spring\n"
                "  vidx add texts.vidx embeddings.npy --names titles.txt -s index.metric=cosine\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {2, SIZE_MAX},
    .run = run,
};
