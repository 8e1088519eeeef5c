/* Prints lists of items. */
#include "output/output.h"

vidx_status print_items(output_format format, const int64_t *ids, char **names, size_t count) {
    row_writer writer = ROW_WRITER(format, "id", "name");
    vidx_status status = VIDX_OK;
    for (size_t i = 0; i < count && status == VIDX_OK; i++)
        status = write_row(&writer, (cell[]){make_integer_cell(ids[i]), make_text_cell(names[i])});
    return finish_rows(&writer, status);
}

vidx_status print_corrupt_items(const invocation *call, size_t *count) {
    int64_t *ids;
    char **names;
    TRY(vidx_list_damaged(call->index, &ids, count));
    TRY(vidx_names(call->index, adopt_allocation(ids), *count, &names));
    TRY(print_items(call->format, ids, adopt_allocation(names), *count));
    return fflush(stdout) == 0 ? VIDX_OK : VIDX_IO_ERROR;
}
