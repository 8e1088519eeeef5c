/* Restricts the files that a model's tool call can read. */
#include "llm/tools.h"
#include "support/filesystem.h"

#include <limits.h>
#include <sys/stat.h>

vidx_status resolve_allowed_paths(string_list allowed) {
    FOR_EACH (path, allowed.strings, allowed.count) {
        char *real_path = realpath(*path, nullptr);
        if (!real_path)
            return fail(VIDX_BAD_CONFIG, "--allow %s: %s", *path, strerror(errno));
        *path = adopt_allocation(real_path);
    }
    return VIDX_OK;
}

#define WHITE_SPACE " \t\r\n"

/* Whether `request` contains `path` as complete words, or as an entire quoted string: "my
 * old/b.jpg" names neither old/b.jpg nor b.jpg. */
static bool is_named_in_request(const char *request, const char *path) {
    size_t length = strlen(path);
    for (const char *word = request; word && *(word += strspn(word, WHITE_SPACE "(<"));) {
        const char *closing_quote = strchr("\"'`", *word) ? strchr(word + 1, *word) : nullptr;
        if (closing_quote
                ? word + 1 + length == closing_quote && strncmp(word + 1, path, length) == 0
                : strncmp(word, path, length) == 0 &&
                      strchr(WHITE_SPACE, word[length + strspn(word + length, ")>.,;:!?")]))
            return true;
        word = closing_quote ? closing_quote + 1 : word + strcspn(word, WHITE_SPACE);
    }
    return false;
}

static bool is_allowed(string_list allowed, const char *real_path) {
    FOR_EACH (directory, allowed.strings, allowed.count)
        if (is_within_directory(real_path, *directory) || strcmp(*directory, "/") == 0)
            return true;
    return false;
}

const char *get_permitted_path(memory_arena *arena, const tool_context *context, const char *path) {
    const char *home = strncmp(path, "~/", 2) == 0 ? getenv("HOME") : nullptr;
    const char *expanded = home ? arena_printf(arena, "%s%s", home, path + 1) : path;
    char real_path[PATH_MAX];
    struct stat status;
    bool is_permitted =
        expanded && realpath(expanded, real_path) &&
        (is_named_in_request(context->request, path) || is_allowed(context->allowed, real_path)) &&
        stat(real_path, &status) == 0 && S_ISREG(status.st_mode);
    /* Not the canonical path, since a symbolic link's own suffix determines the file type. */
    return is_permitted ? expanded : nullptr;
}
