#include "formats/encoding.h"

#include "base/unicode.h"

#include <iconv.h>

/* `output` has *output_length bytes, and receives the length that was used. Sets errno. */
static bool convert_encoding(const char *to, const char *from, const char *input, size_t length,
                             char *output, size_t *output_length) {
    iconv_t converter = iconv_open(to, from);
    if ((intptr_t)converter == -1)
        return false;
    size_t unused_length = *output_length;
    bool succeeded =
        iconv(converter, (char **)&input, &length, &output, &unused_length) != (size_t)-1;
    int error_number = errno;
    iconv_close(converter);
    errno = error_number;
    *output_length -= unused_length;
    return succeeded;
}

vidx_status convert_ucs4_to_utf8(memory_arena *arena, const char *ucs4, size_t length,
                                 const char **out_utf8, size_t *out_length) {
    SCOPED_ARENA(scope);
    char *buffer = TRY_ALLOC(arena_allocate(&scope, length + 1, 1));
    *out_length = length;
    if (!convert_encoding("UTF-8", "UCS-4LE", ucs4, length, buffer, out_length))
        return fail_errno(VIDX_BAD_INPUT, "the string is not valid Unicode");
    *out_utf8 = TRY_ALLOC(arena_copy(arena, buffer, *out_length));
    return VIDX_OK;
}

vidx_status check_utf8(const char *string) {
    if (is_ascii(string))
        return VIDX_OK;
    SCOPED_ARENA(scope);
    size_t length = strlen(string), capacity = 4 * length;
    char *buffer = TRY_ALLOC(arena_allocate(&scope, capacity, 1));
    if (convert_encoding("UCS-4LE", "UTF-8", string, length, buffer, &capacity))
        return VIDX_OK;
    return fail(
        errno == ENOMEM ? VIDX_NO_MEMORY : VIDX_BAD_INPUT,
        "the text is not UTF-8; if it is Windows-1252 or another code page, save it as UTF-8");
}
