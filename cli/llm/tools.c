#include "llm/tools.h"

constexpr int MAX_K = 256;

enum { TEXT, PATH, ID, NAME, K, PARAMETER_COUNT };

typedef struct tool_parameter {
    const char *name, *description;
    int64_t min, max; /* both 0 for a string */
} tool_parameter;

static const tool_parameter parameters[PARAMETER_COUNT] = {
    [TEXT] = {"text", "What the photos should show, such as 'a dog on a beach'", 0, 0},
    [PATH] = {"path", "An indexed photo, or a file that the user named", 0, 0},
    [ID] = {"id", "The item's id, as a string of digits", 0, INT64_MAX},
    [NAME] = {"name", "The item's name, instead of its id", 0, 0},
    [K] = {"k", "How many results to give; the default is 10", 1, MAX_K},
};

typedef struct tool_arguments {
    unsigned present_mask; /* a bit for each parameter */
    const char *strings[PARAMETER_COUNT];
    int64_t numbers[PARAMETER_COUNT];
} tool_arguments;

vidx_status describe_items(vidx_index *index, const int64_t *ids, size_t count, json_t **items) {
    char **names;
    TRY(vidx_names(index, ids, count, &names));
    *items = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(*items, json_pack("{so so}", "id", make_json_id(ids[i]), "name",
                                                make_json_string(names[i])));
    free(names);
    return *items && json_array_size(*items) == count ? VIDX_OK : fail_no_memory();
}

typedef struct hit_collector {
    vidx_index *index;
    json_t *results;
} hit_collector;

static vidx_status collect_hits(void *user_data, const vidx_answer *result) {
    hit_collector *self = user_data;
    int64_t ids[MAX_K];
    for (size_t i = 0; i < result->count; i++)
        ids[i] = result->hits[i].id;
    TRY(describe_items(self->index, ids, result->count, &self->results));
    for (size_t i = 0; i < result->count; i++)
        json_object_set_new(json_array_get(self->results, i), "score",
                            json_real(result->hits[i].score));
    return VIDX_OK;
}

static vidx_status run_search(const tool_context *context, vidx_queries queries,
                              const tool_arguments *arguments, json_t **result) {
    hit_collector collector = {context->index, nullptr};
    vidx_search_options options = {sizeof options, .k = (uint64_t)arguments->numbers[K]};
    vidx_search_report report;
    queries.size = sizeof queries;
    vidx_status status =
        vidx_search(context->index, &queries, &options, collect_hits, &collector, &report);
    if (status == VIDX_OK && report.skipped)
        status = fail(VIDX_BAD_INPUT, "%s cannot be read as a photo", arguments->strings[PATH]);
    if (status == VIDX_OK)
        *result =
            json_pack("{so}", "results", collector.results ? collector.results : json_array());
    else
        json_decref(collector.results);
    return status;
}

static vidx_status search_by_text(const tool_context *context, const tool_arguments *arguments,
                                  json_t **result) {
    return run_search(context, (vidx_queries){.texts = &arguments->strings[TEXT], .count = 1},
                      arguments, result);
}

static vidx_status search_by_item(const tool_context *context, int64_t id,
                                  const tool_arguments *arguments, json_t **result) {
    return run_search(context, (vidx_queries){.items = &(vidx_selection){.ids = &id, .count = 1}},
                      arguments, result);
}

static vidx_status find_similar(const tool_context *context, const tool_arguments *arguments,
                                json_t **result) {
    int64_t id = arguments->numbers[ID];
    if (!(arguments->present_mask & 1 << ID) == !arguments->strings[NAME])
        return fail(VIDX_BAD_INPUT, "find_similar takes either an id or a name");
    if (arguments->strings[NAME])
        TRY(vidx_ids(context->index, &arguments->strings[NAME], 1, &id));
    return search_by_item(context, id, arguments, result);
}

static vidx_status add_property(void *properties, const char *name, const char *text,
                                uint64_t number) {
    json_object_set_new(properties, name,
                        text ? make_json_string(text) : json_integer((json_int_t)number));
    return VIDX_OK;
}

static vidx_status get_index_info(const tool_context *context, const tool_arguments *,
                                  json_t **result) {
    json_auto_t *properties = json_object();
    TRY(vidx_info(context->index, add_property, properties));
    *result = json_incref(properties);
    return VIDX_OK;
}

/* An indexed photo's features are stored, so its file is not opened at all. */
static vidx_status find_indexed_photo(const tool_context *context, const char *path, int64_t *id) {
    json_auto_t *properties = nullptr;
    TRY(get_index_info(context, nullptr, &properties));
    const char *root = get_json_string(properties, "root");
    if (root && strncmp(path, root, strlen(root)) == 0 && path[strlen(root)] == '/')
        path += strlen(root) + 1;
    return vidx_ids(context->index, &path, 1, id);
}

static vidx_status search_by_image(const tool_context *context, const tool_arguments *arguments,
                                   json_t **result) {
    if (context->upload)
        return run_search(
            context,
            (vidx_queries){.file_bytes = context->upload, .file_length = context->upload_length},
            arguments, result);
    SCOPED_ARENA(scope);
    const char *path = arguments->strings[PATH], *file = get_permitted_path(&scope, context, path);
    if (file)
        return run_search(context, (vidx_queries){.paths = &file, .count = 1}, arguments, result);
    int64_t id;
    vidx_status status = find_indexed_photo(context, path, &id);
    if (status == VIDX_NOT_FOUND)
        return fail(status,
                    "'%s' is neither an indexed photo nor a file that the user named or allowed",
                    path);
    TRY(status);
    return search_by_item(context, id, arguments, result);
}

typedef struct tool_spec {
    const char *name, *description;
    unsigned accepted_mask, required_mask; /* a bit for each parameter */
    vidx_status (*run)(const tool_context *context, const tool_arguments *arguments,
                       json_t **result);
} tool_spec;

static const tool_spec tools[] = {
    {"search_by_text", "Find the photos that best match a description, best first.",
     1 << TEXT | 1 << K, 1 << TEXT, search_by_text},
    {"search_by_image", "Find the photos that look most like an image file, best first.",
     1 << PATH | 1 << K, 1 << PATH, search_by_image},
    {"find_similar", "Find the items most like one that is in the index, given its id or its name.",
     1 << ID | 1 << NAME | 1 << K, 0, find_similar},
    {"index_info", "Tell how many items the index holds, and its settings.", 0, 0, get_index_info},
};

static json_t *make_schema(const tool_spec *tool) {
    json_t *properties = json_object(), *required = json_array();
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        const tool_parameter *parameter = &parameters[i];
        if (!(tool->accepted_mask & 1 << i))
            continue;
        /* Gemini rejects a list of types, and only a string can hold every id in JavaScript. */
        const char *type = parameter->max && i != ID ? "integer" : "string";
        json_object_set_new(properties, parameter->name,
                            json_pack("{ss ss so* so*}", "type", type, "description",
                                      parameter->description, "minimum",
                                      i == K ? json_integer(parameter->min) : nullptr, "maximum",
                                      i == K ? json_integer(parameter->max) : nullptr));
        if (tool->required_mask & 1 << i)
            json_array_append_new(required, json_string(parameter->name));
    }
    /* Gemini also rejects additionalProperties. run_tool checks for unknown arguments. */
    return json_pack("{ss so so}", "type", "object", "properties", properties, "required",
                     required);
}

json_t *describe_tools(const char *schema_key) {
    json_t *descriptions = json_array();
    FOR_EACH (tool, tools, COUNT_OF(tools))
        json_array_append_new(descriptions,
                              json_pack("{ss ss so}", "name", tool->name, "description",
                                        tool->description, schema_key, make_schema(tool)));
    return descriptions;
}

json_t *describe_tools_for_openai() {
    json_t *descriptions = describe_tools("parameters");
    for (size_t i = 0; i < json_array_size(descriptions); i++)
        json_array_set_new(
            descriptions, i,
            json_pack("{ss sO}", "type", "function", "function", json_array_get(descriptions, i)));
    return descriptions;
}

static const tool_spec *find_tool(const char *name) {
    for (const tool_spec *tool = tools; name && tool < tools + COUNT_OF(tools); tool++)
        if (strcmp(tool->name, name) == 0)
            return tool;
    return nullptr;
}

bool is_tool_name(const char *name) {
    return find_tool(name) != nullptr;
}

vidx_status parse_integer_argument(const json_t *value, const char *name, int64_t min, int64_t max,
                                   int64_t *number) {
    const char *digits = json_string_value(value);
    double real = json_real_value(value);
    bool is_integer = json_is_integer(value);
    *number = json_integer_value(value);
    if (digits) {
        errno = 0;
        *number = strtoll(digits, nullptr, 10);
        is_integer = !errno && *digits && strspn(digits, "0123456789") == json_string_length(value);
    } else if (json_is_real(value) && real >= 0 && real < 0x1p53) {
        *number = (int64_t)real;
        is_integer = (double)*number == real;
    }
    if (is_integer && *number >= min && *number <= max)
        return VIDX_OK;
    return fail(VIDX_BAD_INPUT, "%s must be an integer from %" PRId64 " to %" PRId64, name, min,
                max);
}

static vidx_status read_argument(const tool_spec *tool, const char *name, const json_t *value,
                                 tool_arguments *parsed) {
    int index = 0;
    while (index < PARAMETER_COUNT && strcmp(parameters[index].name, name) != 0)
        index++;
    if (index == PARAMETER_COUNT || !(tool->accepted_mask & 1 << index))
        return fail(VIDX_BAD_INPUT, "%s takes no argument '%s'", tool->name, name);
    parsed->present_mask |= 1 << index;
    if (parameters[index].max)
        return parse_integer_argument(value, name, parameters[index].min, parameters[index].max,
                                      &parsed->numbers[index]);
    parsed->strings[index] = json_string_value(value);
    if (!parsed->strings[index] || strlen(parsed->strings[index]) != json_string_length(value))
        return fail(VIDX_BAD_INPUT, "%s must be a string, without null characters", name);
    return VIDX_OK;
}

vidx_status run_tool(const tool_context *context, const char *name, const json_t *arguments,
                     json_t **result) {
    const tool_spec *tool = find_tool(name);
    tool_arguments parsed = {context->upload ? 1 << PATH : 0, .numbers[K] = VIDX_DEFAULT_K};
    const char *key;
    json_t *value;
    *result = nullptr;
    if (!tool)
        return fail(VIDX_BAD_INPUT, "there is no tool '%s'", name);
    if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
        return fail(VIDX_BAD_INPUT, "the arguments of %s must be a JSON object", name);
    /* Models write null, or an empty string, for an unused argument. */
    json_object_foreach ((json_t *)arguments, key, value) {
        if (!json_is_null(value) && !(json_is_string(value) && !json_string_length(value)))
            TRY(read_argument(tool, key, value, &parsed));
    }
    for (int i = 0; i < PARAMETER_COUNT; i++)
        if (tool->required_mask & ~parsed.present_mask & 1 << i)
            return fail(VIDX_BAD_INPUT, "%s needs the argument '%s'", name, parameters[i].name);
    /* A snapshot makes the hits and their names come from one commit. */
    SCOPED_INDEX(snapshot);
    if (tool->run != get_index_info)
        TRY(vidx_open_snapshot(context->index, true, &snapshot));
    tool_context snapshot_context = *context;
    snapshot_context.index = snapshot ? snapshot : context->index;
    TRY(tool->run(&snapshot_context, &parsed, result));
    return *result ? VIDX_OK : fail_no_memory();
}
