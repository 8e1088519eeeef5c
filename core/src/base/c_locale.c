#include "base/c_locale.h"

#include <string.h>
#include <strings.h>

static locale_t c_locale;

/* For "C", glibc and musl return a static object, so newlocale cannot fail. */
[[gnu::constructor]] static void create_c_locale() {
    c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
}

locale_t get_c_locale() {
    /* A statically linked program's constructor may run before this library's. */
    return c_locale ? c_locale : newlocale(LC_ALL_MASK, "C", nullptr);
}

bool equal_ignoring_case(const char *a, const char *b) {
    return strcasecmp_l(a, b, get_c_locale()) == 0;
}

bool prefix_equal_ignoring_case(const char *a, const char *b, size_t length) {
    return strncasecmp_l(a, b, length, get_c_locale()) == 0;
}

const char *describe_errno(int error_number) {
    return strerror_l(error_number, get_c_locale());
}
