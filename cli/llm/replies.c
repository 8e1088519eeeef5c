/* Parses chat completions. Models surround their answers with reasoning, code fences, list markers
 * and commentary. */
#include "llm/chat.h"

#include <ctype.h>

constexpr int MAX_EXPANSION_BYTES = 500;
constexpr int MAX_JSON_ATTEMPTS = 16;

static json_t *get_first_choice(const json_t *reply) {
    return json_array_get(json_object_get(reply, "choices"), 0);
}

static const char *get_part_text(const json_t *part) {
    const char *type = get_json_string(part, "type");
    if (json_is_string(part))
        return json_string_value(part);
    return !type || strcmp(type, "text") == 0 || strcmp(type, "output_text") == 0
               ? get_json_string(part, "text")
               : nullptr; /* such as reasoning */
}

static json_t *join_text_parts(const json_t *parts) {
    char *text = nullptr;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return nullptr;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *part = get_part_text(json_array_get(parts, i));
        fputs(part ? part : "", stream);
    }
    json_t *joined = fclose(stream) == 0 ? json_string(text) : nullptr;
    free(text);
    return joined;
}

vidx_status read_message(const char *body, size_t length, json_t **message) {
    json_auto_t *reply = parse_json(body, length, 0);
    json_t *choice = get_first_choice(reply), *choice_message = json_object_get(choice, "message");
    /* Azure and Gemini omit the message if a filter stops it, or reasoning uses all tokens. */
    if (!json_is_object(choice_message) && !get_json_string(choice, "finish_reason"))
        return fail(VIDX_BAD_INPUT, length ? "the model's reply is not a chat completion"
                                           : "the model's reply is empty");
    *message = json_is_object(choice_message) ? json_incref(choice_message) : json_object();
    json_t *content = json_object_get(choice_message, "content");
    if (json_is_array(content))
        json_object_set_new(*message, "content", join_text_parts(content));
    json_object_set(*message, "finish_reason", json_object_get(choice, "finish_reason"));
    return VIDX_OK;
}

/* Servers nest the description under these keys, and Gemini and FastAPI also in an array. */
static const char *find_error_text(const json_t *value) {
    static const char *const keys[] = {"error", "message", "detail", "msg"};
    if (json_is_array(value))
        return find_error_text(json_array_get(value, 0));
    const char *text = json_string_value(value);
    for (size_t i = 0; !text && json_is_object(value) && i < COUNT_OF(keys); i++)
        text = find_error_text(json_object_get(value, keys[i]));
    return text;
}

json_t *read_server_error(const char *body, size_t length, long *status) {
    constexpr size_t MAX_PLAIN_TEXT_BYTES = 1000;
    json_auto_t *reply = parse_json(body, length, 0);
    const json_t *error = json_object_get(reply, "error");
    if (*status == 200) { /* OpenRouter sends the status before it calls the model */
        const json_t *choice = get_first_choice(reply);
        error = choice ? json_object_get(choice, "error") : error;
        json_int_t code = json_integer_value(json_object_get(error, "code"));
        *status = code >= 400 && code < 600 ? (long)code : 200;
    }
    const char *text = find_error_text(error || *status == 200 ? error : reply);
    const char *upstream_text = get_json_string(json_object_get(error, "metadata"), "raw");
    if (text && upstream_text)
        return json_sprintf("%s: %s", text, upstream_text);
    if (text || reply || *status == 200)
        return json_string(text);
    bool is_plain_text = length && length <= MAX_PLAIN_TEXT_BYTES && *body != '<';
    return is_plain_text ? json_stringn(body, length) : nullptr;
}

static bool is_truncated(const json_t *message) {
    static const char *const reasons[] = {"length", "max_tokens", "model_length", "content_filter",
                                          "error"};
    const char *reason = get_json_string(message, "finish_reason");
    for (size_t i = 0; reason && i < COUNT_OF(reasons); i++)
        if (strncasecmp(reason, reasons[i], strlen(reasons[i])) == 0)
            return true;
    return false;
}

const char *describe_incomplete_message(const json_t *message) {
    const char *refusal = get_json_string(message, "refusal");
    if (refusal && *refusal)
        return format_string("; it refused: %.200s", refusal);
    return is_truncated(message) ? format_string("; its reply was cut off (finish_reason: %.100s)",
                                                 get_json_string(message, "finish_reason"))
                                 : "";
}

static const char *get_answer_text(const json_t *message) {
    static const char closing_tag[] = "</think>";
    const char *content = get_json_string(message, "content"),
               *reasoning_end = content ? strstr(content, closing_tag) : nullptr;
    return reasoning_end                            ? reasoning_end + strlen(closing_tag)
           : content && !strstr(content, "<think>") ? content
                                                    : "";
}

static json_t *parse_json_prefix(const char *text) {
    return json_loads(text, JSON_DISABLE_EOF_CHECK, nullptr);
}

static void trim_characters(const char **start, const char **end, const char *characters) {
    while (*start < *end && strchr(characters, **start))
        ++*start;
    while (*end > *start && strchr(characters, (*end)[-1]))
        --*end;
}

static bool has_text(const json_t *expansions, const char *text, size_t length) {
    for (size_t i = 0; i < json_array_size(expansions); i++) {
        const char *existing = json_string_value(json_array_get(expansions, i));
        if (strlen(existing) == length && strncasecmp(existing, text, length) == 0)
            return true;
    }
    return false;
}

/* "3 dogs" and "2.5 m waves" start with no list marker. */
static const char *skip_list_marker(const char *line) {
    static const char bullet[] = "\xe2\x80\xa2";
    const char *number = line + (*line == '('), *delimiter = number + strspn(number, "0123456789");
    if (delimiter > number && *delimiter && strchr(".):", *delimiter) &&
        !isdigit((unsigned char)delimiter[1]))
        return delimiter + 1;
    return strncmp(line, bullet, strlen(bullet)) == 0 ? line + strlen(bullet)
                                                      : line + (*line == '-');
}

static void add_expansion(const char *start, const char *end, size_t max_count,
                          json_t *expansions) {
    static const char wrappers[] = " \t\"*`";
    trim_characters(&start, &end, wrappers);
    start = skip_list_marker(start);
    trim_characters(&start, &end, " \t\"*`.,");
    /* A line that ends in a colon introduces the list. */
    if (start < end && end - start <= MAX_EXPANSION_BYTES && end[-1] != ':' &&
        json_array_size(expansions) < max_count &&
        !has_text(expansions, start, (size_t)(end - start)))
        json_array_append_new(expansions, json_stringn(start, (size_t)(end - start)));
}

/* Adds the strings of every array in `value`, at any depth. */
static void add_list_strings(json_t *value, bool is_in_list, size_t max_count, json_t *expansions) {
    const char *key, *text = json_string_value(value);
    json_t *member;
    if (text && is_in_list)
        add_expansion(text, text + strlen(text), max_count, expansions);
    for (size_t i = 0; i < json_array_size(value); i++)
        add_list_strings(json_array_get(value, i), true, max_count, expansions);
    json_object_foreach (value, key, member) {
        add_list_strings(member, is_in_list, max_count, expansions);
    }
}

static bool is_list_item(const char *line) {
    line += strspn(line, " \t");
    return skip_list_marker(line) != line || strncmp(line, "* ", 2) == 0;
}

static bool has_list(const char *text) {
    while (*text && !is_list_item(text)) {
        text += strcspn(text, "\r\n");
        text += strspn(text, " \t\r\n");
    }
    return *text;
}

void read_expansions(const json_t *message, size_t max_count, json_t *expansions) {
    const char *line = get_answer_text(message), *fence = strstr(line, "```");
    if (fence && strchr(fence, '\n'))
        line = strchr(fence, '\n');
    bool skips_other_lines = has_list(line); /* text around a list is commentary */
    for (const char *end; *(line += strspn(line, " \t\r\n")) && strncmp(line, "```", 3) != 0;
         line = end) {
        if (*line == '[' || *line == '{') {
            json_auto_t *list = parse_json_prefix(line);
            add_list_strings(list, false, max_count, expansions);
            return;
        }
        end = line + strcspn(line, "\r\n");
        if ((!skips_other_lines || is_list_item(line)) && (*end || !is_truncated(message)))
            add_expansion(line, end, max_count, expansions);
    }
}

static json_t *get_either_member(const json_t *object, const char *key, const char *other_key) {
    json_t *value = json_object_get(object, key);
    return value ? value : json_object_get(object, other_key);
}

/* The API writes the arguments as a string of JSON. */
static json_t *parse_tool_call(const json_t *candidate, bool may_be_truncated) {
    const json_t *inner = get_either_member(candidate, "function", "tool_call"),
                 *call = json_is_object(inner) ? inner : candidate;
    json_t *name = get_either_member(call, "tool", "name"),
           *arguments = get_either_member(call, "arguments", "parameters");
    if (!json_is_string(name))
        return nullptr;
    const char *encoded = json_string_value(arguments);
    if (may_be_truncated) { /* absent or malformed arguments are then not the model's intent */
        json_t *complete =
            encoded ? parse_json(encoded, strlen(encoded), 0) : json_incref(arguments);
        return json_pack("{sO so}", "tool", name, "arguments", complete); /* null without them */
    }
    json_t *decoded = !arguments || (encoded && !*encoded) ? json_object()
                      : encoded                            ? parse_json(encoded, strlen(encoded), 0)
                                                           : nullptr;
    return json_pack("{sO so}", "tool", name, "arguments",
                     decoded ? decoded : json_incref(arguments));
}

json_t *read_tool_call(const json_t *message) {
    json_t *call = parse_tool_call(json_array_get(json_object_get(message, "tool_calls"), 0),
                                   is_truncated(message));
    const char *text = get_answer_text(message);
    for (int attempt = 0; !call && attempt < MAX_JSON_ATTEMPTS && (text = strchr(text, '{'));
         attempt++) {
        json_auto_t *candidate = parse_json_prefix(text++);
        call = parse_tool_call(candidate, is_truncated(message));
    }
    return call;
}
