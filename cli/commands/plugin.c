#include "commands/commands.h"
#include "output/output.h"
#include "plugin_check/run.h"

static vidx_status print_summary(void *writer, const vidx_plugin_info *plugin) {
    if (plugin->error) {
        print_warning("skipping an invalid manifest: %s", plugin->error);
        return VIDX_OK;
    }
    return write_row(writer,
                     (cell[]){make_text_cell(plugin->kind), make_integer_cell(plugin->version),
                              make_text_cell(plugin->is_extractor ? "extractor" : "backend"),
                              make_text_cell(plugin->summary)});
}

static vidx_status print_parameter(row_writer *record, const char *section,
                                   const vidx_parameter *parameter) {
    char key[256], range[256], text[1024];
    vidx_parameter_range(parameter, range, sizeof range);
    snprintf(key, sizeof key, "%s.%s", section, parameter->name);
    snprintf(text, sizeof text, "%s (%s; default %s; %s)", parameter->help, range,
             parameter->default_value,
             parameter->flags & VIDX_QUERY_TIME ? "query-time" : "fixed at creation");
    return write_row(record, (cell[]){make_text_cell(key), make_text_cell(text)});
}

static vidx_status print_details(void *record, const vidx_plugin_info *plugin) {
    const cell absent = make_text_cell(nullptr);
    const struct {
        const char *name;
        cell value;
    } properties[] = {
        {"kind", make_text_cell(plugin->kind)},
        {"version", make_integer_cell(plugin->version)},
        {"summary", make_text_cell(plugin->summary)},
        {"manifest", make_text_cell(plugin->manifest_path)},
        {"library", make_text_cell(plugin->library_path)},
        {"library_hash", make_text_cell(plugin->library_hash)},
        {"item_type",
         make_text_cell(plugin->item_type == VIDX_VECTORS ? "vectors" : "feature sets")},
        {"metrics", make_text_cell(plugin->metrics)},
        {"exact", plugin->is_extractor ? absent : make_text_cell(plugin->exact ? "yes" : "no")},
        {"segment_items",
         plugin->segment_items ? make_integer_cell(plugin->segment_items) : absent},
        {"capacity", plugin->capacity ? make_integer_cell(plugin->capacity) : absent},
    };
    FOR_EACH (property, properties, COUNT_OF(properties))
        if (property->value.type != NO_VALUE)
            TRY(write_row(record, (cell[]){make_text_cell(property->name), property->value}));
    FOR_EACH (parameter, plugin->parameters, plugin->parameter_count)
        TRY(print_parameter(record, plugin->section, parameter));
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    const char **arguments = call->arguments.strings;
    if (call->arguments.count == 1 && strcmp(arguments[0], "list") == 0) {
        row_writer writer = ROW_WRITER(call->format, "kind", "version", "role", "summary");
        return finish_rows(&writer, vidx_plugin_list(print_summary, &writer));
    }
    if (call->arguments.count == 2 && strcmp(arguments[0], "show") == 0) {
        row_writer record = create_record_writer(call->format);
        return finish_rows(&record, vidx_plugin_show(arguments[1], print_details, &record));
    }
    if (call->arguments.count == 2 && strcmp(arguments[0], "new") == 0)
        return scaffold_plugin(arguments[1]);
    if (call->arguments.count == 2 && strcmp(arguments[0], "check") == 0)
        return check_plugin(call, arguments[1]);
    return fail(VIDX_BAD_CONFIG, "usage: vidx plugin %s", plugin_command.usage);
}

const command_spec plugin_command = {
    .name = "plugin",
    .usage = "(list | show KIND[/VERSION] | new NAME | check MANIFEST)",
    .summary = "List, show, scaffold or check plugins",
    .details =
        "Plugins are searched for in the directories of VIDX_PLUGIN_PATH, then beside libvidx.\n"
        "`new` writes a working project in the directory NAME. `check` runs the conformance rules\n"
        "on a backend, with any supplied settings, and reports each rule that fails.",
    .examples = "  vidx plugin list\n  vidx plugin show orb-lsh/1\n  vidx plugin new my-index\n"
                "  vidx plugin check my-index/build/my-index.ini\n",
    .applies_settings_itself = true,
    .argument_count = {1, 2},
    .run = run,
};
