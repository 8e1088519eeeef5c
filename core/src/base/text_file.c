#include "base/text_file.h"

/* Reads up to the first zero byte, and rejects the file if there is one. */
static vidx_status read_text(memory_arena *arena, const char *path, char **text) {
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(VIDX_BAD_INPUT, "%s", path);
    size_t capacity = 0;
    *text = nullptr;
    ssize_t length = getdelim(text, &capacity, '\0', file);
    vidx_status status = VIDX_OK;
    if (length < 0 && !feof(file))
        status = fail_errno(VIDX_BAD_INPUT, "%s", path);
    else if (length > 0 && (*text)[length - 1] == '\0')
        status =
            fail(VIDX_BAD_INPUT, "%s: not UTF-8 text; if it is UTF-16, save it as UTF-8", path);
    fclose(file);
    TRY(arena_defer(arena, free, *text));
    if (length <= 0)
        *text = "";
    return status;
}

vidx_status file_read_lines(memory_arena *arena, const char *path, string_list *lines) {
    char *text = nullptr;
    TRY(read_text(arena, path, &text));
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3;
    *lines = (string_list){};
    while (*text) {
        APPEND(arena, lines->strings, lines->count, text);
        char *end = text + strcspn(text, "\r\n");
        text = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
    }
    return VIDX_OK;
}
