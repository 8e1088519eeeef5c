/* The commands `tools` and `ask`. */
#include "commands/commands.h"
#include "llm/chat.h"
#include "llm/tools.h"
#include "output/output.h"

static vidx_status run_tools(invocation *) {
    json_auto_t *tools = describe_tools_for_openai();
    return print_json_document(tools, JSON_INDENT(2));
}

const command_spec tools_command = {
    .name = "tools",
    .usage = "",
    .summary = "Print the search tools, as an OpenAI `tools` array",
    .details = "These are the tools that `vidx ask` offers to a model, and that `vidx mcp` serves.",
    .examples = "  vidx tools > tools.json\n",
    .run = run_tools,
};

enum { ALLOW, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {[ALLOW] = ALLOW_OPTION};

#define INSTRUCTIONS "You help the user to search an index of photos, by calling exactly one tool."

/* Methods of requesting a tool call, from the most capable server to the least. */
enum { METHOD_TOOL_CALL, METHOD_SCHEMA, METHOD_PROMPT, METHOD_COUNT };

static json_t *make_call_schema() {
    json_auto_t *tools = describe_tools("arguments");
    json_t *choices = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        /* Without this, constrained decoding permits undeclared arguments. */
        json_object_set_new(json_object_get(tool, "arguments"), "additionalProperties",
                            json_false());
        json_array_append_new(
            choices, json_pack("{ss s{s{ss s[O]} sO} s[ss] sb}", "type", "object", "properties",
                               "tool", "type", "string", "enum", json_object_get(tool, "name"),
                               "arguments", json_object_get(tool, "arguments"), "required", "tool",
                               "arguments", "additionalProperties", false));
    }
    return json_pack("{ss s{ss s{so}}}", "type", "json_schema", "json_schema", "name", "call",
                     "schema", "anyOf", choices);
}

static vidx_status request_call(chat_endpoint *model, int method, const char *user_text,
                                json_t **message) {
    json_auto_t *request = json_pack("{si so*}", "temperature", 0, "response_format",
                                     method == METHOD_SCHEMA ? make_call_schema() : nullptr);
    if (method == METHOD_TOOL_CALL) {
        json_object_update_new(request, json_pack("{so ss}", "tools", describe_tools_for_openai(),
                                                  "tool_choice", "required"));
        return request_chat_completion(model, (const char *[]){INSTRUCTIONS, user_text, nullptr},
                                       request, message);
    }
    json_auto_t *tools = describe_tools("arguments");
    const char *turns[] = {
        format_string(INSTRUCTIONS " Reply with only the call, as JSON. The tools are:\n%s",
                      (char *)adopt_allocation(json_dumps(tools, 0))),
        "how many pictures do I have?",
        "{\"tool\": \"index_info\", \"arguments\": {}}",
        "more like item 12",
        "{\"tool\": \"find_similar\", \"arguments\": {\"id\": \"12\"}}",
        "what looks like the file scans/a.png?",
        "{\"tool\": \"search_by_image\", \"arguments\": {\"path\": \"scans/a.png\"}}",
        "show me red cars",
        "{\"tool\": \"search_by_text\", \"arguments\": {\"text\": \"red cars\"}}",
        user_text,
        nullptr};
    return request_chat_completion(model, turns, request, message);
}

static vidx_status select_tool_call(chat_endpoint *model, const char *user_text,
                                    json_t **tool_call) {
    for (int method = METHOD_TOOL_CALL;; method++) {
        json_auto_t *message = nullptr;
        vidx_status status = request_call(model, method, user_text, &message);
        if ((*tool_call = read_tool_call(message)))
            return VIDX_OK;
        bool is_last = method + 1 == METHOD_COUNT;
        if (status != VIDX_OK && (is_last || !is_unsupported_request(model)))
            return status;
        const char *content = get_json_string(message, "content");
        if (is_last)
            return fail(VIDX_BAD_INPUT, "the model called no tool%s; it said '%.200s'",
                        describe_incomplete_message(message), content ? content : "");
        take_error_message(status);
    }
}

static cell convert_to_cell(const json_t *value) {
    return json_is_integer(value) ? make_integer_cell((uint64_t)json_integer_value(value))
           : json_is_real(value)  ? make_real_cell(json_real_value(value))
                                  : make_text_cell(json_string_value(value));
}

static vidx_status print_result(output_format format, json_t *result) {
    static const char *const columns[] = {"rank", "id", "name", "score"};
    const json_t *hits = json_object_get(result, "results");
    row_writer writer =
        hits ? (row_writer){.format = format, .columns = columns, .column_count = COUNT_OF(columns)}
             : create_record_writer(format);
    vidx_status status = VIDX_OK;
    for (size_t i = 0; i < json_array_size(hits) && status == VIDX_OK; i++) {
        cell row[COUNT_OF(columns)] = {make_integer_cell(i + 1)};
        for (size_t column = 1; column < COUNT_OF(columns); column++)
            row[column] =
                convert_to_cell(json_object_get(json_array_get(hits, i), columns[column]));
        status = write_row(&writer, row);
    }
    const char *key;
    json_t *value;
    json_object_foreach (hits ? nullptr : result, key, value) {
        if (status == VIDX_OK)
            status = write_row(&writer, (cell[]){make_text_cell(key), convert_to_cell(value)});
    }
    return finish_rows(&writer, status);
}

static vidx_status run_ask(invocation *call) {
    chat_endpoint model;
    json_auto_t *tool_call = nullptr, *result = nullptr;
    TRY(load_chat_endpoint(call, &model));
    TRY(resolve_allowed_paths(call->options[ALLOW]));
    TRY(vidx_open(call->arguments.strings[0], VIDX_READ, call->config, &call->index));
    tool_context context = {call->index, .allowed = call->options[ALLOW],
                            .request = call->arguments.strings[1]};
    TRY(select_tool_call(&model, context.request, &tool_call));
    const char *name = get_json_string(tool_call, "tool");
    const json_t *arguments = json_object_get(tool_call, "arguments");
    vidx_status status = run_tool(&context, name, arguments, &result);
    if (call->format != JSON) {
        print_message("The model chose %s %s", name,
                      (char *)adopt_allocation(json_dumps(arguments, JSON_ENCODE_ANY)));
        return status == VIDX_OK ? print_result(call->format, result) : status;
    }
    const char *cause =
        status == VIDX_OK ? nullptr : format_string("%s", take_error_message(status));
    json_object_set_new(tool_call, "result",
                        cause ? json_pack("{so}", "error", make_json_string(cause))
                              : json_incref(result));
    json_object_set_new(tool_call, "success", json_boolean(!cause));
    TRY(print_json_document(tool_call, JSON_INDENT(2)));
    return cause ? fail(status, "%s", cause) : VIDX_OK;
}

const command_spec ask_command = {
    .name = "ask",
    .usage = "INDEX TEXT [--allow PATH]",
    .summary = "Let a language model choose a search, and run it",
    .details =
        "The model is any OpenAI-compatible chat endpoint, set by llm.url and llm.model; its key\n"
        "is VIDX_LLM_KEY. The model receives TEXT and the tool definitions, and no index data.",
    .examples =
        "  vidx ask photos.vidx \"find me some puppies\" -s llm.url=http://localhost:8080/v1\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {2, 2},
    .run = run_ask,
};
