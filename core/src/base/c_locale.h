/* Parsing and formatting that do not depend on the locale that the host program has set. */
#pragma once

#include <locale.h>
#include <stddef.h>

locale_t get_c_locale();

static inline void restore_locale(const locale_t *previous) {
    uselocale(*previous);
}

/* Switches this thread to the C locale until the end of the block, which must not call back into
 * the host program. */
#define SCOPED_C_LOCALE()                                                                          \
    [[gnu::cleanup(restore_locale), maybe_unused]] locale_t previous_locale =                      \
        uselocale(get_c_locale())

/* These fold only ASCII letters. In a Turkish locale, strcasecmp would not match "I" with "i". */
bool equal_ignoring_case(const char *a, const char *b);
bool prefix_equal_ignoring_case(const char *a, const char *b, size_t length);

/* strerror, untranslated. */
const char *describe_errno(int error_number);
