#include "commands/commands.h"
#include "output/output.h"

enum { NAME, OUTPUT, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {
    [NAME] = {"name", "NAME", "the item of this name; may be repeated"},
    [OUTPUT] = {"o", "FILE.npy", "save the vectors, or one photo's descriptors, as an array"},
};

/* Every item is read before any is written, so that an unknown id leaves no partial output. */
typedef struct matrix_list {
    matrix *matrices;
    size_t count;
} matrix_list;

static vidx_status append_item(void *user_data, vidx_item_type type, const void *values,
                               size_t row_count, uint32_t dimension) {
    matrix_list *items = user_data;
    matrix *item = &items->matrices[items->count++];
    *item = (matrix){type == VIDX_VECTORS, row_count, dimension, nullptr};
    item->values = memcpy(allocate_zeroed(get_matrix_size(item), 1), values, get_matrix_size(item));
    return VIDX_OK;
}

static vidx_status save_items(const matrix_list *items, const char *path) {
    matrix combined = items->matrices[0];
    if (!combined.is_float && items->count > 1)
        return fail(VIDX_BAD_CONFIG,
                    "a .npy file holds the descriptors of only one photo, but %zu were selected",
                    items->count);
    size_t item_size = get_matrix_size(&combined);
    char *values = allocate_zeroed(items->count, item_size);
    for (size_t i = 0; i < items->count; i++)
        memcpy(values + i * item_size, items->matrices[i].values, item_size);
    combined.row_count *= items->count;
    combined.values = values;
    return save_npy(path, &combined);
}

static vidx_status print_values(const invocation *call, const int64_t *ids,
                                const matrix_list *items) {
    row_writer writer = ROW_WRITER(call->format, "id", "name", "values");
    char **names;
    TRY(vidx_names(call->index, ids, items->count, &names));
    adopt_allocation(names);
    vidx_status status = VIDX_OK;
    for (size_t i = 0; i < items->count; i++) {
        matrix row = items->matrices[i];
        for (row.row_count = 1; items->matrices[i].row_count-- && status == VIDX_OK;
             row.values = (const char *)row.values + get_matrix_size(&row))
            status = write_row(&writer, (cell[]){make_integer_cell(ids[i]),
                                                 make_text_cell(names[i]),
                                                 {.type = ARRAY, .array = &row}});
    }
    return finish_rows(&writer, status);
}

static vidx_status run(invocation *call) {
    string_list id_strings = get_operands(call), names = call->options[NAME];
    size_t count = id_strings.count + names.count;
    const char *path = get_option(call, OUTPUT);
    int64_t *ids;
    matrix_list items = {};
    if (!id_strings.count == !names.count)
        return fail(VIDX_BAD_CONFIG, "expected either ids or --name; see `vidx help get`");
    TRY(parse_ids(id_strings, &ids));
    TRY(open_command_index(call, VIDX_READ));
    TRY(switch_to_snapshot(call, false));
    if (names.count)
        TRY(vidx_ids(call->index, names.strings, count, ALLOCATE(ids, count)));
    ALLOCATE(items.matrices, count);
    TRY(vidx_get(call->index, ids, count, append_item, &items));
    return path ? save_items(&items, path) : print_values(call, ids, &items);
}

const command_spec get_command = {
    .name = "get",
    .usage = "INDEX (ID... | --name NAME) [-o FILE.npy]",
    .summary = "Print or save the stored vectors or descriptors of items",
    .details = "There is a row for each vector, and for each of a photo's descriptors.",
    .examples = "  vidx get texts.vidx 17 18 --format json\n"
                "  vidx get site.vidx --name spring/DJI_0042.JPG -o descriptors.npy\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {1, SIZE_MAX},
    .run = run,
};
