/* Fields of text files, as spreadsheets and numpy.savetxt write them. */
#pragma once

#include "base/error.h"

constexpr size_t MAX_FIELDS = 32;

/* Splits `line` in place into at most MAX_FIELDS fields. A field may be quoted, with "" for a
 * quote. Returns the field count, excluding trailing empty fields. */
size_t split_fields(char *line, char separator, char **fields);

/* Whether the line has only blanks, separators and quotes, as a spreadsheet's empty row does. */
bool is_empty_row(const char *line);

/* Returned for input such as "1.5e2", in which case *out_value still receives the rounded value. */
extern const char ROUNDED_NUMBER_CAUSE[];

/* Parses an integer from 0 to 2^63-1. A decimal point or an exponent is accepted only if the text
 * proves that no digit was lost. Returns the cause of a failure, or null. */
const char *parse_exact_integer(const char *text, int64_t *out_value);
