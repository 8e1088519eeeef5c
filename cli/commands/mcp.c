/* The Model Context Protocol over stdio: JSON-RPC, a message on each line. Clients up to 2025-11-25
 * begin with `initialize`; later ones name their version in each request. */
#include "commands/commands.h"
#include "llm/index_source.h"
#include "llm/request_id.h"
#include "llm/tools.h"

#define META "io.modelcontextprotocol/"

constexpr int MAX_MESSAGE_BYTES = 1 << 20;
constexpr int CACHE_MILLISECONDS = 3600000;

enum {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    UNKNOWN_METHOD = -32601,
    INVALID_PARAMETERS = -32602,
    UNKNOWN_VERSION = -32022
};

static const char stateless_version[] = "2026-07-28";
static const char handshake_versions[] = "2025-11-25|2025-06-18|2025-03-26|2024-11-05";

typedef struct mcp_server {
    index_source source;
    string_list allowed_paths;
    bool uses_null_id; /* for an error without a known id; from 2025-11-25 on, the id is omitted */
} mcp_server;

/* These create a reply without its id, which handle_message adds. */
static json_t *make_result(json_t *result) {
    return json_pack("{so}", "result", result);
}

static json_t *make_error(int code, const char *message, json_t *data) {
    return json_pack("{s{si ss so*}}", "error", "code", code, "message", message, "data", data);
}

static json_t *make_server_info() {
    return json_pack("{ss ss}", "name", "vidx", "version", vidx_version());
}

static json_t *initialize_session(mcp_server *server, const char *version) {
    if (!version || find_choice(handshake_versions, version) < 0)
        version = "2025-11-25";
    server->uses_null_id = strcmp(version, "2025-11-25") < 0;
    return make_result(json_pack("{ss s{s{}} so}", "protocolVersion", version, "capabilities",
                                 "tools", "serverInfo", make_server_info()));
}

static json_t *list_tools() {
    json_t *tools = describe_tools("inputSchema");
    for (size_t i = 0; i < json_array_size(tools); i++)
        json_object_set_new(json_array_get(tools, i), "annotations",
                            json_pack("{sb sb}", "readOnlyHint", true, "openWorldHint", false));
    return make_result(json_pack("{so}", "tools", tools));
}

typedef struct tool_call {
    string_list allowed_paths;
    const char *name;
    const json_t *arguments;
    json_t **result;
} tool_call;

static vidx_status run_tool_call(index_handle *handle, void *user_data) {
    const tool_call *call = user_data;
    tool_context context = {handle->index, .allowed = call->allowed_paths};
    return run_tool(&context, call->name, call->arguments, call->result);
}

/* A tool's failure is a result, so that the model sees it and can try again. */
static json_t *call_tool(mcp_server *server, const json_t *parameters) {
    const char *name = get_json_string(parameters, "name");
    json_t *result = nullptr;
    if (!is_tool_name(name))
        return make_error(INVALID_PARAMETERS, "there is no such tool", nullptr);
    tool_call call = {server->allowed_paths, name, json_object_get(parameters, "arguments"),
                      &result};
    vidx_status status = index_source_call(&server->source, run_tool_call, &call);
    char *encoded = json_dumps(result, JSON_COMPACT);
    json_t *text = make_json_string(status == VIDX_OK ? encoded : take_error_message(status));
    free(encoded);
    return make_result(json_pack("{s[{ss so}] so* sb}", "content", "type", "text", "text", text,
                                 "structuredContent", result, "isError", status != VIDX_OK));
}

static json_t *dispatch_method(mcp_server *server, const char *method, const json_t *parameters) {
    if (strcmp(method, "initialize") == 0)
        return initialize_session(server, get_json_string(parameters, "protocolVersion"));
    if (strcmp(method, "server/discover") == 0)
        return make_result(json_pack("{s[s] s{s{}}}", "supportedVersions", stateless_version,
                                     "capabilities", "tools"));
    if (strcmp(method, "ping") == 0)
        return make_result(json_object());
    if (strcmp(method, "tools/list") == 0)
        return list_tools();
    if (strcmp(method, "tools/call") == 0)
        return call_tool(server, parameters);
    return make_error(UNKNOWN_METHOD, "there is no such method", nullptr);
}

static json_t *handle_method(mcp_server *server, const char *method, const json_t *parameters) {
    const char *version =
        get_json_string(json_object_get(parameters, "_meta"), META "protocolVersion");
    if (version && strcmp(version, stateless_version) != 0)
        return make_error(
            UNKNOWN_VERSION, "this protocol version is not supported",
            json_pack("{s[s] ss}", "supported", stateless_version, "requested", version));
    json_t *reply = dispatch_method(server, method, parameters),
           *result = json_object_get(reply, "result");
    if (!version || !result)
        return reply;
    json_object_update_new(result, json_pack("{ss s{so}}", "resultType", "complete", "_meta",
                                             META "serverInfo", make_server_info()));
    if (strcmp(method, "tools/call") != 0)
        json_object_update_new(
            result, json_pack("{si ss}", "ttlMs", CACHE_MILLISECONDS, "cacheScope", "public"));
    return reply;
}

static bool is_valid_id(const json_t *id) {
    return json_is_string(id) || json_is_number(id);
}

static json_t *make_reply(mcp_server *server, const json_t *message) {
    const char *method = get_json_string(message, "method");
    if (!message)
        return make_error(PARSE_ERROR, "a message must be JSON in UTF-8, of at most 1 MiB",
                          nullptr);
    if (!method)
        return make_error(INVALID_REQUEST, "a message must be an object with a method", nullptr);
    if (!is_valid_id(json_object_get(message, "id")))
        return make_error(INVALID_REQUEST, "a request's id must be a string or an integer",
                          nullptr);
    return handle_method(server, method, json_object_get(message, "params"));
}

/* Returns null if `message` is a notification or a response. */
static json_t *handle_message(mcp_server *server, const json_t *message) {
    json_t *id = json_object_get(message, "id");
    if (get_json_string(message, "method")
            ? !id
            : json_object_get(message, "result") || json_object_get(message, "error"))
        return nullptr;
    json_t *reply = make_reply(server, message);
    id = is_valid_id(id) ? id : server->uses_null_id ? json_null() : nullptr;
    json_object_update_new(reply, json_pack("{ss sO*}", "jsonrpc", "2.0", "id", id));
    return reply;
}

/* Accepts null characters and integers beyond 64 bits, so that the tool rejects them and the model
 * sees the reason. */
static json_t *parse_message(const char *line, size_t length) {
    size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    if (length > MAX_MESSAGE_BYTES)
        return nullptr;
    json_t *message = parse_json(line, length, flags);
    return message ? message : parse_json(line, length, flags | JSON_DECODE_INT_AS_REAL);
}

/* A client matches the id exactly, even one that Jansson cannot represent. */
static vidx_status print_with_id(json_t *reply, const char *id_text) {
    json_object_del(reply, "id");
    char *members = json_dumps(reply, JSON_COMPACT | JSON_EMBED);
    if (!members)
        return fail_no_memory();
    bool is_printed = printf("{\"id\":%s,%s}\n", id_text, members) > 0 && fflush(stdout) == 0;
    free(members);
    return is_printed ? VIDX_OK : VIDX_IO_ERROR;
}

static vidx_status handle_line(mcp_server *server, const char *line, size_t length,
                               const char *id_text) {
    json_auto_t *message = parse_message(line, length);
    json_auto_t *reply = json_array_size(message) ? json_array() : handle_message(server, message);
    for (size_t i = 0; i < json_array_size(message); i++) /* version 2025-03-26 has batches */
        json_array_append_new(reply, handle_message(server, json_array_get(message, i)));
    if (json_object_size(reply) && id_text)
        return print_with_id(reply, id_text);
    return json_object_size(reply) || json_array_size(reply)
               ? print_json_document(reply, JSON_COMPACT)
               : VIDX_OK;
}

static vidx_status serve_stdin(mcp_server *server) {
    char *line = allocate_zeroed(MAX_MESSAGE_BYTES + 1, 1);
    for (int byte = 0; byte != EOF;) {
        size_t length = 0;
        id_scanner scanner = {};
        while ((byte = getchar_unlocked()) != EOF && byte != '\n') {
            scan_request_byte(&scanner, (char)byte);
            if (length <= MAX_MESSAGE_BYTES)
                line[length++] = (char)byte;
        }
        if (length > (*line == '\r'))
            TRY(handle_line(server, line, length, get_request_id(&scanner)));
    }
    return VIDX_OK;
}

enum { ALLOW, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {[ALLOW] = ALLOW_OPTION};

static vidx_status run(invocation *call) {
    mcp_server server = {.allowed_paths = call->options[ALLOW]};
    TRY(resolve_allowed_paths(server.allowed_paths));
    TRY(index_source_open(&server.source, call->arguments.strings[0], call->config));
    vidx_status status = serve_stdin(&server);
    index_source_close(&server.source);
    return status;
}

const command_spec mcp_command = {
    .name = "mcp",
    .usage = "INDEX [--allow PATH]",
    .summary = "Serve the search tools to an MCP client, over stdin and stdout",
    .details = "The tools are read-only. They open no file unless --allow covers it.",
    .examples = "  vidx mcp photos.vidx --allow ~/Downloads\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {1, 1},
    .run = run,
};
