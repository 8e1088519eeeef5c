/* The id scanner and the surrogate replacement, against Jansson. */
#include "llm/request_id.h"
#include "fuzz.h"
#include "output/json.h"

static const char *const tokens[] = {"{",       "}",       "[",        "]",        ":",
                                     ",",       " ",       "\"",       "\\",       "7",
                                     "null",    "\"id\"",  "{\"id\":", ",\"id\":", "\"a\"",
                                     "\\ud83d", "\\ude00", "\\u00",    "\\\\",     "\\\""};

void fuzz_request_id(const fuzz_input *input) {
    size_t length;
    char *text = decode_text(input, tokens, COUNT_OF(tokens), &length);
    id_scanner scanner = {};
    for (size_t i = 0; i < length; i++)
        scan_request_byte(&scanner, text[i]);
    const char *id_text = get_request_id(&scanner);
    json_auto_t *strict = json_loadb(text, length, JSON_DECODE_ANY, nullptr),
                *message = parse_json(text, length, JSON_DECODE_ANY),
                *id = id_text ? parse_json(id_text, strlen(id_text), JSON_DECODE_ANY) : nullptr;
    REQUIRE(!strict || json_equal(strict, message));
    const json_t *expected_id = json_object_get(message, "id");
    /* The scanner does not decode escapes in keys. */
    if (message && length <= MAX_ID_BYTES && !strstr(text, "\\u006"))
        REQUIRE(json_is_string(expected_id) || json_is_number(expected_id)
                    ? json_equal(id, expected_id)
                    : !id_text);
    free(text);
}
