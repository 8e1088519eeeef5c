#include "output/output.h"

#if HAVE_JSON
#include "output/json.h"

json_t *make_json_string(const char *text) {
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    char *escaped = value ? nullptr : malloc(4 * strlen(text) + 1), *end = escaped;
    if (!escaped)
        return value;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        end += snprintf(end, 5, *byte < 0x80 ? "%c" : "\\x%02x", *byte);
    value = json_stringn(escaped, end - escaped);
    free(escaped);
    return value;
}

json_t *make_json_id(int64_t id) {
    return id < INT64_C(1) << 53 ? json_integer(id) : json_sprintf("%lld", (long long)id);
}

/* Returns the code unit of a \uXXXX escape at the start of the text, or 0. */
static unsigned long parse_unicode_escape(const char *text) {
    char digits[5] = {};
    if (text[0] != '\\' || text[1] != 'u')
        return 0;
    memcpy(digits, text + 2, strnlen(text + 2, 4));
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtoul(digits, nullptr, 16) : 0;
}

json_t *parse_json(const char *text, size_t length, size_t flags) {
    constexpr unsigned long HIGH_SURROGATE = 0xd800;
    constexpr unsigned long LOW_SURROGATE = 0xdc00;
    constexpr unsigned long VALUE_BITS = 0x3ff;
    static const char replacement[] = {'\\', 'u', 'f', 'f', 'f', 'd'};
    char *copy = calloc(length + 2, 1);
    if (!copy)
        return nullptr;
    memcpy(copy, text, length);
    for (char *escape = copy; (escape = strchr(escape, '\\')); escape += 2) {
        unsigned long range = parse_unicode_escape(escape) & ~VALUE_BITS;
        if (range == HIGH_SURROGATE &&
            (parse_unicode_escape(escape + sizeof replacement) & ~VALUE_BITS) == LOW_SURROGATE)
            escape += sizeof replacement;
        else if (range == HIGH_SURROGATE || range == LOW_SURROGATE)
            memcpy(escape, replacement, sizeof replacement);
    }
    json_t *value = json_loadb(copy, length, flags, nullptr);
    free(copy);
    return value;
}

vidx_status print_json_document(const json_t *document, size_t flags) {
    if (!document)
        return fail_no_memory();
    bool is_printed =
        json_dumpf(document, stdout, flags) == 0 && putchar('\n') != EOF && fflush(stdout) == 0;
    return is_printed ? VIDX_OK : VIDX_IO_ERROR;
}

bool print_json(cell value) {
    if (value.type == ARRAY) {
        putchar('[');
        print_matrix(stdout, value.array);
        return putchar(']') != EOF;
    }
    if (value.type == INTEGER) /* Jansson's setup would dominate the time for a row */
        return printf("%lld", (long long)value.integer) > 0;
    json_t *json = value.type == TEXT      ? make_json_string(value.text)
                   : value.type == BOOLEAN ? json_boolean(value.integer)
                   : value.type == REAL    ? json_real(value.real)
                                           : json_null();

    bool is_printed = json_dumpf(json, stdout, JSON_ENCODE_ANY) == 0;
    json_decref(json);
    return is_printed;
}
#else
bool print_json(cell) {
    return false; /* unreachable: --format json is rejected earlier */
}
#endif
