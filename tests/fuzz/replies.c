/* Fuzzes a language model's reply: the entire body, or the content of a valid one. */
#include "fuzz.h"
#include "llm/chat.h"

static const char *const tokens[] = {"\n",
                                     "\r\n",
                                     " ",
                                     "dog",
                                     "1.",
                                     "(2)",
                                     "- ",
                                     "* ",
                                     "\u2022",
                                     ":",
                                     ",",
                                     "\"",
                                     "```",
                                     "<think>",
                                     "</think>",
                                     "[",
                                     "]",
                                     "{",
                                     "}",
                                     "null",
                                     "\\u0000",
                                     "{\"name\":\"index_info\"",
                                     "{\"function\":",
                                     ",\"arguments\":",
                                     "\"{}\"",
                                     "{\"choices\":[{\"message\":",
                                     "{\"content\":",
                                     "{\"text\":",
                                     "{\"error\":",
                                     ",\"finish_reason\":\"length\"",
                                     "{\"tool_calls\":["};

void fuzz_replies(const fuzz_input *input) {
    size_t length, max_count = 1 + input->variant / 8;
    char *text = decode_text(input, tokens, COUNT_OF(tokens), &length);
    json_auto_t *message = nullptr, *expansions = json_array();
    if (input->variant % 2 || read_message(text, length, &message) != VIDX_OK)
        message = json_pack("{so}", "content", make_json_string(text));
    json_auto_t *error = read_server_error(text, length, &(long){input->variant & 2 ? 200 : 400});
    REQUIRE(!error || json_is_string(error));
    free(text);
    read_expansions(message, max_count, expansions);
    REQUIRE(json_array_size(expansions) <= max_count);
    for (size_t i = 0; i < json_array_size(expansions); i++)
        REQUIRE(json_string_length(json_array_get(expansions, i)) > 0);
    json_auto_t *call = read_tool_call(message);
    REQUIRE(!call || (get_json_string(call, "tool") && json_object_get(call, "arguments")));
}
