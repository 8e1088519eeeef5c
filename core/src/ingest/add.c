/* Adding the files that path arguments name or contain. */
#include "ingest/add.h"

#include "write/configure.h"

vidx_status add_paths(add_context *add, const char *const *arguments, size_t count) {
    write_transaction *transaction = add->transaction;
    memory_arena *arena = transaction->arena;
    config_sources config = get_config_sources(transaction);
    vidx_item_type item_type = transaction->state.schema.item_type;
    if (!item_type) {
        resolved_config resolved;
        TRY(resolve_config(arena, &config, nullptr, &resolved));
        item_type = resolved.backend ? resolved.backend->plugin.backend.item_type : 0;
    }
    const char *excluded_paths[] = {transaction->index->path, add->options.ids_path,
                                    add->options.names_path};
    input_files inputs;
    input_kind kind;
    TRY(list_input_files(arena, transaction->call, (string_list){(const char **)arguments, count},
                         (string_list){excluded_paths, 3}, &inputs));
    TRY(select_input_files(arena, transaction->call, &config, item_type, false, &inputs, &kind));
    add->report->skipped = inputs.skipped_count;
    if (kind == INPUT_VECTOR_FILES) {
        vector_input *vector_files;
        TRY(vector_inputs_open(arena, inputs.paths, inputs.count, "train", &vector_files));
        TRY(add_vector_inputs(add, vector_files, inputs.count));
    } else {
        TRY(add_source_files(add, arguments, count, kind, &inputs));
    }
    /* The items are committed, so a failure to report them must not fail the add. */
    report_ignored_inputs(transaction->call, &inputs);
    return VIDX_OK;
}
