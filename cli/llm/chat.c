#include "llm/chat.h"

#include "http/retry.h"

#include <unistd.h>

#define KEY_VARIABLE "VIDX_LLM_KEY"
#define COMPLETIONS "/chat/completions"

constexpr int MAX_REPLY_BYTES = 1 << 20;
constexpr int MAX_RETRY_COUNT = 4;

enum { URL, MODEL, TIMEOUT, KEY_COUNT };

static const vidx_parameter keys[KEY_COUNT] = {
    [URL] = {"url", VIDX_TEXT, .default_value = ""},
    [MODEL] = {"model", VIDX_TEXT, .default_value = ""},
    [TIMEOUT] = {"timeout", VIDX_REAL, .default_value = "60", .minimum = 0.01, .maximum = 86400},
};

/* Appends to the path of a base URL, which may have a query. */
static const char *make_completions_url(const char *base_url) {
    size_t length = strcspn(base_url, "?#");
    const char *query = base_url + length;
    while (length && base_url[length - 1] == '/')
        length--;
    bool is_complete = !length || memmem(base_url, length, COMPLETIONS, strlen(COMPLETIONS));
    return format_string("%.*s%s%s", (int)length, base_url, is_complete ? "" : COMPLETIONS, query);
}

vidx_status load_chat_endpoint(const invocation *call, chat_endpoint *endpoint) {
    const char *directory = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME"),
               *key = getenv(KEY_VARIABLE);
    const char *user_config = directory && *directory ? format_string("%s/vidx/llm.ini", directory)
                              : home ? format_string("%s/.config/vidx/llm.ini", home)
                                     : "";
    vidx_value values[KEY_COUNT];
    SCOPED_CONFIG(config);
    TRY(vidx_config_new(&config));
    if (access(user_config, F_OK) == 0)
        TRY(vidx_config_load(config, user_config));
    TRY(apply_settings(call, config));
    TRY(vidx_config_read_llm(config, keys, KEY_COUNT, values));
    *endpoint = (chat_endpoint){.url = make_completions_url(values[URL].text),
                                .model = format_string("%s", values[MODEL].text),
                                .key = key ? key : "",
                                .timeout_seconds = values[TIMEOUT].real};
    return is_valid_bearer(endpoint->key)
               ? VIDX_OK
               : fail(VIDX_BAD_CONFIG, KEY_VARIABLE " contains white space or a control character");
}

static const char *encode_request(const chat_endpoint *endpoint, const char *const *turns,
                                  json_t *request) {
    json_t *messages = json_array();
    for (size_t i = endpoint->omits_system_role; turns[i]; i++) {
        const char *role = i % 2 ? "user" : i ? "assistant" : "system";
        const char *content = i == 1 && endpoint->omits_system_role
                                  ? format_string("%s\n\n%s", turns[0], turns[1])
                                  : turns[i];
        json_array_append_new(
            messages, json_pack("{ss so}", "role", role, "content", make_json_string(content)));
    }
    json_object_set_new(request, "messages", messages);
    if (*endpoint->model)
        json_object_set_new(request, "model", make_json_string(endpoint->model));
    if (endpoint->omits_temperature)
        json_object_del(request, "temperature");
    if (endpoint->omits_tool_choice)
        json_object_del(request, "tool_choice");
    return adopt_allocation(json_dumps(request, JSON_COMPACT | JSON_REAL_PRECISION(6)));
}

typedef struct chat_exchange {
    http_call call;
    char *body;
    size_t length;
    const char *error; /* the server's description, or null */
} chat_exchange;

static void post_request(const http_client *client, chat_endpoint *endpoint, const char *request,
                         chat_exchange *exchange) {
    /* Azure's versioned API documents only this header for a key. */
    bool is_azure = *endpoint->key && strstr(endpoint->url, "api-version=");
    *exchange = (chat_exchange){
        .call = {.url = endpoint->url,
                 .json = request,
                 .bearer = *endpoint->key ? endpoint->key : nullptr,
                 .header = is_azure ? format_string("api-key: %s", endpoint->key) : nullptr,
                 .timeout_seconds = endpoint->timeout_seconds,
                 .max_response_bytes = MAX_REPLY_BYTES}};
    http_call *call = &exchange->call;
    call->body = require_memory(open_memstream(&exchange->body, &exchange->length));
    client->perform(call);
    fclose(call->body);
    adopt_allocation(exchange->body);
    json_auto_t *error = call->outcome == HTTP_COMPLETE
                             ? read_server_error(exchange->body, exchange->length, &call->status)
                             : nullptr;
    exchange->error = error ? format_string("%s", json_string_value(error)) : nullptr;
    endpoint->last_status = call->outcome == HTTP_COMPLETE ? call->status : 0;
}

/* OpenRouter returns 404, and llama.cpp 500. */
bool is_unsupported_request(const chat_endpoint *endpoint) {
    long status = endpoint->last_status;
    return status == 400 || status == 404 || status == 422 || status == 500 || status == 501;
}

static bool is_rejected_field(const json_t *request, const char *body, const char *field) {
    return json_object_get(request, field) && strcasestr(body, field);
}

/* After a rejection, omits an optional feature from later requests. Returns false if none is left.
 * Only the caller drops tools or a response format. */
static bool simplify_requests(chat_endpoint *endpoint, const json_t *request, const char *body) {
    if (is_rejected_field(request, body, "temperature"))
        return endpoint->omits_temperature = true;
    if (is_rejected_field(request, body, "tool_choice"))
        return endpoint->omits_tool_choice = true;
    /* Servers have no common wording for a system message that a model cannot take. */
    if (endpoint->omits_system_role || json_object_get(request, "tools") ||
        json_object_get(request, "response_format"))
        return false;
    return endpoint->omits_system_role = endpoint->omits_temperature = true;
}

static const char *redact_key(const chat_endpoint *endpoint, const char *text) {
    const char *key = *endpoint->key ? strstr(text, endpoint->key) : nullptr;
    char *redacted = format_string("%s", text);
    for (; key; key = strstr(key + 1, endpoint->key))
        memset(redacted + (key - text), '*', strlen(endpoint->key));
    return redacted;
}

vidx_status request_chat_completion(chat_endpoint *endpoint, const char *const *turns,
                                    json_t *request, json_t **message) {
    const http_client *client;
    if (!*endpoint->url)
        return fail(VIDX_BAD_CONFIG, "no language model is set; set llm.url and llm.model with -c "
                                     "or -s, or in ~/.config/vidx/llm.ini");
    TRY(load_http_client(&client));
    chat_exchange exchange;
    retry_budget budget = {.max_retry_count = MAX_RETRY_COUNT,
                           .remaining_seconds = endpoint->timeout_seconds};
    for (;;) {
        post_request(client, endpoint, encode_request(endpoint, turns, request), &exchange);
        if (endpoint->last_status == 200 && !exchange.error)
            return read_message(exchange.body, exchange.length, message);
        /* 500 is as often a rejection as a transient failure, so it is repeated only once. */
        if (is_transient_failure(&exchange.call) &&
            (endpoint->last_status != 500 || !budget.retry_count) &&
            wait_before_retry(&exchange.call, &budget))
            continue;
        if (!is_unsupported_request(endpoint) ||
            !simplify_requests(endpoint, request, exchange.body))
            break;
    }
    if (!endpoint->last_status)
        return fail(VIDX_IO_ERROR, "the model's server did not respond: %s", exchange.call.failure);
    return fail(VIDX_IO_ERROR, "the model's server gave %s%s%.500s",
                describe_http_failure(&exchange.call), exchange.error ? ": " : "",
                exchange.error ? redact_key(endpoint, exchange.error) : "");
}
