#include "base/unicode.h"

#include <utf8proc.h>

bool is_ascii(const char *string) {
    while (*string && (unsigned char)*string < 0x80)
        string++;
    return !*string;
}

static vidx_status map_string(memory_arena *arena, const char *string, utf8proc_option_t form,
                              const char **result) {
    utf8proc_uint8_t *mapped;
    utf8proc_ssize_t length = utf8proc_map((const utf8proc_uint8_t *)string, 0, &mapped,
                                           UTF8PROC_NULLTERM | UTF8PROC_STABLE | form);
    if (length == UTF8PROC_ERROR_NOMEM)
        return fail_no_memory();
    *result = length < 0 ? string : (const char *)mapped;
    return length < 0 ? VIDX_OK : arena_defer(arena, free, mapped);
}

vidx_status normalize_string(memory_arena *arena, const char *string, const char **normalized) {
    return map_string(arena, string, UTF8PROC_COMPOSE, normalized);
}

/* Returns the length in bytes. An invalid byte counts as one code point. */
static int decode_code_point(const char *string, utf8proc_int32_t *code_point) {
    utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)string, -1, code_point);
    if (length > 0)
        return (int)length;
    *code_point = 0xfffd;
    return 1;
}

static vidx_status add_spelling(memory_arena *arena, const char *spelling, string_list *spellings) {
    FOR_EACH (existing, spellings->strings, spellings->count)
        if (strcmp(*existing, spelling) == 0)
            return VIDX_OK;
    APPEND(arena, spellings->strings, spellings->count, spelling);
    return VIDX_OK;
}

vidx_status list_cluster_spellings(memory_arena *arena, const char **string,
                                   string_list *spellings) {
    constexpr size_t MAX_PERMUTED_BYTES = 32;
    utf8proc_int32_t previous, next, break_state = 0;
    const char *end = *string + decode_code_point(*string, &previous);
    for (; *end; previous = next) {
        int length = decode_code_point(end, &next);
        if (utf8proc_grapheme_break_stateful(previous, next, &break_state))
            break;
        end += length;
    }
    const char *composed, *decomposed;
    const char *cluster = TRY_ALLOC(arena_copy(arena, *string, (size_t)(end - *string)));
    *string = end;
    TRY(normalize_string(arena, cluster, &composed));
    TRY(map_string(arena, cluster, UTF8PROC_DECOMPOSE, &decomposed));
    *spellings = (string_list){};
    TRY(add_spelling(arena, cluster, spellings));
    TRY(add_spelling(arena, composed, spellings));
    TRY(add_spelling(arena, decomposed, spellings));
    if (strlen(decomposed) > MAX_PERMUTED_BYTES)
        return VIDX_OK;
    int base_length = decode_code_point(decomposed, &next), mark_length;
    const char *marks = decomposed + base_length;
    for (const char *mark = marks; *mark; mark += mark_length) {
        const char *normalized;
        mark_length = decode_code_point(mark, &next);
        const char *pair =
            TRY_PRINTF(arena, "%.*s%.*s", base_length, decomposed, mark_length, mark);
        TRY(normalize_string(arena, pair, &pair));
        const char *spelling =
            TRY_PRINTF(arena, "%s%.*s%s", pair, (int)(mark - marks), marks, mark + mark_length);
        TRY(normalize_string(arena, spelling, &normalized));
        if (strcmp(normalized, composed) == 0)
            TRY(add_spelling(arena, spelling, spellings));
    }
    return VIDX_OK;
}
