/* A client of an OpenAI-compatible chat endpoint, and parsers of its replies. */
#pragma once

#include "output/json.h"

typedef struct chat_endpoint {
    const char *url, *model, *key; /* each may be empty */
    double timeout_seconds;
    long last_status; /* the HTTP status, or 0 without a response */
    /* Features that the server has rejected, which later requests omit. */
    bool omits_temperature, omits_tool_choice, omits_system_role;
} chat_endpoint;

/* Reads the user's llm.ini, then -c and -s, and the key from the environment. */
vidx_status load_chat_endpoint(const invocation *call, chat_endpoint *endpoint);

/* `turns` holds the system prompt, then alternating user and assistant messages, then null.
 * `request` holds any fields besides the model and the messages. Sets *message to the reply's. */
vidx_status request_chat_completion(chat_endpoint *endpoint, const char *const *turns,
                                    json_t *request, json_t **message);

/* Whether the latest status is one that servers give for a feature that they lack. */
bool is_unsupported_request(const chat_endpoint *endpoint);

/* ---- replies.c ---- */

/* Sets *message to the first choice's, with "content" joined and "finish_reason" added. */
vidx_status read_message(const char *body, size_t length, json_t **message);

/* Returns the error's description as a string, or null. *status is the HTTP status; if that is 200,
 * an error in the body replaces it with its own code. */
json_t *read_server_error(const char *body, size_t length, long *status);

/* Returns why `message` may be unusable, as a clause to append to an error message, or "". */
const char *describe_incomplete_message(const json_t *message);

/* Appends distinct paraphrases to the string array `expansions`, until it has `max_count`. */
void read_expansions(const json_t *message, size_t max_count, json_t *expansions);

/* Returns {"tool": name, "arguments": any value}, or null. */
json_t *read_tool_call(const json_t *message);
