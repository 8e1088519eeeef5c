#include "formats/fields.h"

#define DIGITS "0123456789"

const char ROUNDED_NUMBER_CAUSE[] = "scientific notation may have lost digits";

size_t split_fields(char *line, char separator, char **fields) {
    size_t count = 0, nonempty_count = 0;
    for (bool has_next = true; has_next && count < MAX_FIELDS;) {
        line += strspn(line, " ");
        char *end = fields[count++] = line;
        bool is_quoted = *line == '"';
        for (line += is_quoted; *line && (is_quoted || *line != separator); line++) {
            if (is_quoted && *line == '"' && *++line != '"') {
                is_quoted = false;
                line--;
            } else {
                *end++ = *line;
            }
        }
        has_next = *line++ != '\0';
        while (end > fields[count - 1] && end[-1] == ' ')
            end--;
        *end = '\0';
        nonempty_count = *fields[count - 1] ? count : nonempty_count;
    }
    return nonempty_count;
}

bool is_empty_row(const char *line) {
    return !line[strspn(line, " \t,;\"")];
}

const char *parse_exact_integer(const char *text, int64_t *out_value) {
    text += *text == '+';
    size_t integer_length = strspn(text, DIGITS);
    if (!integer_length)
        return *text == '-' && strspn(text + 1, DIGITS) ? "the value is negative"
                                                        : "the value is not a number";
    const char *fraction = text + integer_length;
    if (!*fraction) {
        errno = 0;
        *out_value = strtoll(text, nullptr, 10);
        return errno ? "the value is above 2^63-1" : nullptr;
    }
    fraction += *fraction == '.';
    size_t fraction_length = strspn(fraction, DIGITS);
    char *end = (char *)fraction + fraction_length;
    bool has_exponent = (*end == 'e' || *end == 'E') && strspn(end + 1, "+" DIGITS);
    /* "1.000" is 1 or 1000, depending on the writer's locale. */
    if (!has_exponent && (*end || fraction_length == 3))
        return strpbrk(text + integer_length, ".,;' \t\xC2\xE2")
                   ? "the value has a thousands separator, a decimal comma or a second column"
                   : "the value is not a number";
    size_t exponent = has_exponent ? strtoul(end + 1, &end, 10) : 0;
    if (*end)
        return "a second column or other text follows the number";
    bool is_rounded = exponent > fraction_length;
    if (!is_rounded && strspn(fraction + exponent, "0") < fraction_length - exponent)
        return "the value is not an integer";
    double value = strtod_l(text, nullptr, get_c_locale());
    if (value >= 0x1p53)
        return "the value was written as a float of 2^53 or more, which may have lost digits";
    *out_value = (int64_t)value;
    return is_rounded ? ROUNDED_NUMBER_CAUSE : nullptr;
}
