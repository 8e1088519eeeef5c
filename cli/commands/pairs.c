#include "pairs/pairs.h"
#include "commands/commands.h"
#include "commands/search_options.h"
#include "output/output.h"

#include <fcntl.h>
#include <unistd.h>

enum { OUTPUT = SEARCH_OPTION_COUNT, SINCE, LINK_DIR, VIEWS, OPTION_COUNT };

/* A compromise between matching time and registered photos; see docs/photogrammetry.md. */
constexpr int DEFAULT_K = 15;

static const command_option options[OPTION_COUNT] = {
    SEARCH_OPTION_TABLE("neighbors for each photo: 15, or no limit with --radius"),
    [OUTPUT] = {"o", "FILE", "write the pairs to this file instead of stdout"},
    [SINCE] = {"since", "RUN", "only the pairs that no run up to RUN found"},
    [LINK_DIR] = {"link-dir", "DIR",
                  "create links with names that are safe for COLMAP, and pair those"},
    [VIEWS] = {"views", "FILE", "OpenMVG's sfm_data.json, for its view ids"},
};

typedef enum pair_format { COLMAP, HLOC, OPENMVG, PAIR_TSV, PAIR_JSON } pair_format;

static vidx_status select_format(const invocation *call, pair_format *format) {
    const char *views = get_option(call, VIEWS);
    const char *name = call->format_name ? call->format_name : views ? "openmvg" : "colmap";
    int choice = find_choice("colmap|hloc|openmvg|tsv|json", name);
    if (choice < 0 || (choice == PAIR_JSON && !HAVE_JSON))
        return fail(VIDX_BAD_CONFIG, "--format must be colmap, hloc, openmvg%s, not '%s'",
                    HAVE_JSON ? ", tsv or json" : " or tsv", name);
    *format = choice;
    if ((*format == OPENMVG) != (views != nullptr) ||
        (*format == OPENMVG && get_option(call, LINK_DIR)))
        return fail(VIDX_BAD_CONFIG,
                    "--format openmvg and --views sfm_data.json require each other, since the ids "
                    "are OpenMVG's own, and exclude --link-dir");
    return VIDX_OK;
}

static vidx_status label_items(const invocation *call, const vidx_search_options *search,
                               pair_format format, item_table *items) {
    TRY(read_item_table(call->index, search->scope == VIDX_OTHER_GROUPS ? nullptr : search->group,
                        items));
    if (get_option(call, LINK_DIR))
        return create_safe_links(items, get_option(call, LINK_DIR));
    if (format == OPENMVG)
        return label_with_views(items, get_option(call, VIEWS));
    return format == COLMAP || format == HLOC ? reject_unsafe_names(items) : VIDX_OK;
}

static vidx_status append_pair(void *user_data, const vidx_pair *pair) {
    pair_list *list = user_data;
    /* A file may have been deleted during the run. */
    if (find_item_index(list->items, pair->a) == list->items->count ||
        find_item_index(list->items, pair->b) == list->items->count)
        return VIDX_OK;
    APPEND(&process_arena, list->pairs, list->count, *pair);
    return VIDX_OK;
}

/* hloc localizes the first photo of each line against the second, so a photo of the map must come
 * second. The map is --group under --scope other, or else the photos that --since's runs paired. */
static vidx_status order_queries_first(vidx_index *index, const vidx_search_options *search,
                                       uint64_t since, pair_list *list) {
    const item_table *items = list->items;
    bool *is_in_map = allocate_zeroed(items->count + 1, sizeof *is_in_map);
    if (search->scope == VIDX_OTHER_GROUPS && search->group) {
        int64_t *ids;
        size_t count;
        TRY(vidx_list_group_ids(index, search->group, &ids, &count));
        adopt_allocation(ids);
        FOR_EACH (id, ids, count)
            is_in_map[find_item_index(items, *id)] = true;
    } else {
        FOR_EACH (pair, list->pairs, list->count)
            if (pair->first_run <= since)
                is_in_map[find_item_index(items, pair->a)] =
                    is_in_map[find_item_index(items, pair->b)] = true;
    }
    /* If both photos or neither are in the map, the one added later is the query. */
    FOR_EACH (pair, list->pairs, list->count) {
        int64_t earlier = pair->a, later = pair->b;
        if (is_in_map[find_item_index(items, earlier)] >=
            is_in_map[find_item_index(items, later)]) {
            pair->a = later;
            pair->b = earlier;
        }
    }
    return VIDX_OK;
}

static vidx_status write_pairs(pair_format format, const item_table *items, const pair_list *list,
                               uint64_t since, size_t *written_count) {
    row_writer writer =
        ROW_WRITER(format == PAIR_JSON ? JSON : TSV, "a", "b", "score", "evidence", "run");
    FOR_EACH (pair, list->pairs, list->count) {
        const char *a = items->labels[find_item_index(items, pair->a)],
                   *b = items->labels[find_item_index(items, pair->b)];
        /* Links to one file are one view to OpenMVG, which rejects a pair of a view with itself. */
        if (pair->first_run <= since || (format == OPENMVG && strcmp(a, b) == 0))
            continue;
        ++*written_count;
        if (format < PAIR_TSV)
            printf("%s %s\n", a, b);
        else
            TRY(write_row(&writer,
                          (cell[]){make_text_cell(a), make_text_cell(b),
                                   make_real_cell(pair->score), make_integer_cell(pair->evidence),
                                   make_integer_cell(pair->first_run)}));
    }
    return format < PAIR_TSV ? VIDX_OK : finish_rows(&writer, VIDX_OK);
}

static int redirect_stdout(const char *path) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    return file < 0 || dup2(file, STDOUT_FILENO) < 0 ? -1 : close(file);
}

static vidx_status generate_pairs(invocation *call, const vidx_search_options *search,
                                  uint64_t since) {
    const char *path = get_option(call, OUTPUT);
    pair_format format;
    item_table items;
    pair_list list = {.items = &items};
    uint64_t run_number;
    size_t written_count = 0;
    TRY(select_format(call, &format));
    TRY(open_command_index(call, VIDX_WRITE));
    /* Labeling twice rejects unusable names before the search. */
    TRY(label_items(call, search, format, &items));
    TRY(vidx_find_pairs(call->index, search, &run_number));
    TRY(switch_to_snapshot(call, false));
    TRY(label_items(call, search, format, &items));
    TRY(vidx_list_pairs(call->index, run_number, append_pair, &list));
    clear_progress();
    if (since >= run_number)
        return fail(VIDX_BAD_CONFIG, "--since is %" PRIu64 ", and this is only run %" PRIu64, since,
                    run_number);
    if (format == HLOC && (since || search->scope == VIDX_OTHER_GROUPS))
        TRY(order_queries_first(call->index, search, since, &list));
    /* Opened last, so that a failure leaves an existing file intact. */
    if (path && redirect_stdout(path) != 0)
        return fail_io("cannot write %s", path);
    TRY(write_pairs(format, &items, &list, since, &written_count));
    if (fflush(stdout) != 0)
        return VIDX_IO_ERROR;
    if (format == COLMAP && items.are_photos)
        warn_of_colmap_problems(&items, get_option(call, LINK_DIR));
    call->exit_status = items.missing_count ? EXIT_PARTIAL : EXIT_OK;
    if (items.missing_count)
        print_message(
            "%zu missing photo%s left out; `vidx remove --name` removes %s from the index.",
            items.missing_count, items.missing_count == 1 ? " was" : "s were",
            items.missing_count == 1 ? "it" : "them");
    print_message("Run %" PRIu64 ": %zu %spair%s of %zu item%s.", run_number, written_count,
                  since ? "new " : "", get_plural_suffix(written_count), items.count,
                  get_plural_suffix(items.count));
    print_pair_summary(&items, &list);
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    vidx_search_options search;
    uint64_t since = 0;
    TRY(parse_search_options(call, &search));
    TRY(parse_integer_option(call, SINCE, 0, INT64_MAX, &since));
    if (!search.k && !search.has_radius)
        search.k = DEFAULT_K;
    return generate_pairs(call, &search, since);
}

const command_spec pairs_command = {
    .name = "pairs",
    .usage = "INDEX [-o FILE] [--format colmap|hloc|openmvg|tsv|json] [OPTIONS]",
    .summary = "List the pairs of photos that are worth matching",
    .details =
        "Each photo is paired with its k best neighbors, and each pair is listed once. Runs are\n"
        "numbered and stored in the index. Repeat an interrupted command to resume. A summary "
        "lists\n"
        "the connected components, and the photos with no convincing pair.",
    .examples = "  vidx pairs site.vidx -o pairs.txt\n"
                "  vidx pairs site.vidx --since 1 -o new-pairs.txt\n"
                "  vidx pairs site.vidx --scope other -k 5 --format tsv\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {1, 1},
    .has_own_formats = true,
    .run = run,
};
