#include "commands/commands.h"
#include "commands/search_options.h"
#include "llm/expand.h"
#include "output/output.h"

enum { ID = SEARCH_OPTION_COUNT, NAME, TEXT_QUERY, EXPAND, ALL, STATS, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {
    SEARCH_OPTION_TABLE("results for each query: 10, or no limit with --radius"),
    [ID] = {"id", "N", "query with this item; may be repeated"},
    [NAME] = {"name", "NAME", "query with the item of this name; may be repeated"},
    [TEXT_QUERY] = {"text", "TEXT", "query with text, if the extractor embeds it; may be repeated"},
    [EXPAND] = {"expand", "N", "also query with N paraphrases of it, from the model at llm.url"},
    [ALL] = {"all", nullptr, "query with every item"},
    [STATS] = {"stats", nullptr, "report the fraction of items that were evaluated in full"},
};

static const char *const columns[] = {"query", "rank", "id", "name", "score", "evidence"};

typedef struct result_printer {
    vidx_index *index;
    row_writer writer;
    bool has_checked_names, has_names;
} result_printer;

/* Leaves *names null if no item in the index has a name. */
static vidx_status find_names(result_printer *self, const vidx_answer *result, char ***names) {
    if (!self->has_checked_names) {
        size_t named_count = 1;
        TRY(vidx_list_named(self->index, 0, &(int64_t){}, &named_count));
        self->has_names = named_count;
        self->has_checked_names = true;
    }
    if (!self->has_names)
        return VIDX_OK;
    SCOPED_ARENA(scope);
    int64_t *ids = TRY_NEW(&scope, int64_t, result->count);
    for (size_t i = 0; i < result->count; i++)
        ids[i] = result->hits[i].id;
    return vidx_names(self->index, ids, result->count, names);
}

static vidx_status print_result(void *user_data, const vidx_answer *result) {
    result_printer *self = user_data;
    char **names = nullptr;
    vidx_status status = find_names(self, result, &names);
    for (size_t i = 0; status == VIDX_OK && i < result->count; i++) {
        const vidx_hit *hit = &result->hits[i];
        const cell row[] = {result->name ? make_text_cell(result->name)
                                         : make_integer_cell(result->number),
                            make_integer_cell(i + 1),
                            make_integer_cell(hit->id),
                            make_text_cell(names ? names[i] : nullptr),
                            make_real_cell(hit->score),
                            make_integer_cell(hit->evidence)};
        status = write_row(&self->writer, row);
    }
    free(names);
    return status;
}

static vidx_status select_columns(void *user_data, const char *name, const char *text, uint64_t) {
    row_writer *writer = user_data;
    if (strcmp(name, "metric") == 0 && strcmp(text, "evidence") == 0)
        writer->column_count = COUNT_OF(columns);
    return VIDX_OK;
}

static vidx_status run_queries(invocation *call, const vidx_queries *queries,
                               const vidx_search_options *search, size_t expansion_count) {
    vidx_search_report report = {};
    TRY(open_command_index(call, VIDX_READ));
    TRY(switch_to_snapshot(call, true));
    result_printer printer = {.index = call->index,
                              .writer = {.format = call->format,
                                         .columns = columns,
                                         .column_count = COUNT_OF(columns) - 1}};
    TRY(vidx_info(call->index, select_columns, &printer.writer));
    vidx_status status =
        HAVE_JSON && expansion_count
            ? search_expanded(call, call->options[TEXT_QUERY], expansion_count, search,
                              print_result, &printer, &report)
            : vidx_search(call->index, queries, search, print_result, &printer, &report);
    TRY(finish_rows(&printer.writer, status));
    if (!printer.writer.row_count && call->format == TABLE)
        print_message("No results.");
    if (get_option(call, STATS) && report.considered)
        print_message("Evaluated in full: %" PRIu64 " of %" PRIu64 " (%.4g%%).", report.evaluated,
                      report.considered,
                      100 * (double)report.evaluated / (double)report.considered);
    else if (get_option(call, STATS))
        print_message("The backend counted no evaluations.");
    call->exit_status = report.skipped ? EXIT_PARTIAL : EXIT_OK;
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    const string_list *values = call->options;
    size_t file_count = call->arguments.count - 1;
    int source_count = !!file_count + !!values[ID].count + !!values[NAME].count +
                       !!values[TEXT_QUERY].count + !!values[ALL].count;
    if (source_count != 1)
        return fail(
            VIDX_BAD_CONFIG,
            "expected exactly one of INPUT, --id, --name, --text and --all; see `vidx help query`");
    uint64_t expansion_count = 0;
    const char *expand = get_option(call, EXPAND);
    if (expand && (!values[TEXT_QUERY].count || !HAVE_JSON))
        return fail(VIDX_BAD_CONFIG, "--expand needs %s",
                    HAVE_JSON ? "--text" : "a vidx that was built with Jansson");
    vidx_search_options search;
    int64_t *ids;
    TRY(parse_integer_option(call, EXPAND, 0, MAX_EXPANSIONS, &expansion_count));
    TRY(parse_search_options(call, &search));
    TRY(parse_ids(values[ID], &ids));
    vidx_selection items = {values[ID].count ? ids : nullptr, values[NAME].strings,
                            .count = values[ID].count + values[NAME].count};
    vidx_queries queries = {.size = sizeof queries,
                            .paths = file_count ? call->arguments.strings + 1 : nullptr,
                            .texts = values[TEXT_QUERY].strings,
                            .count = file_count + values[TEXT_QUERY].count,
                            .items = items.count ? &items : nullptr,
                            .all_items = values[ALL].count != 0};
    return run_queries(call, &queries, &search, expansion_count);
}

const command_spec query_command = {
    .name = "query",
    .usage = "INDEX (INPUT... | --id N | --name NAME | --text TEXT | --all) [OPTIONS]",
    .summary = "Find the items most similar to a photo, a vector or another item",
    .details =
        "Results are best first, with ties in order of id. An item is never its own result.\n"
        "Under l2 the score is a squared distance, and lower is better; otherwise higher is.",
    .examples = "  vidx query site.vidx new/DJI_0042.JPG\n"
                "  vidx query site.vidx --all -k 5 --scope other --format tsv\n"
                "  vidx query texts.vidx questions.npy --radius 0.8\n"
                "  vidx query album.vidx --text \"a dog on a beach\" --expand 3\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {1, SIZE_MAX},
    .run = run,
};
