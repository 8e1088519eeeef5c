#include "ingest/source_names.h"

/* The length of the directory prefix: all of a directory, or up to a file's last slash. */
static size_t get_directory_length(const char *argument) {
    const char *slash = strrchr(argument, '/');
    return is_directory(argument) ? strlen(argument) : slash ? (size_t)(slash - argument) + 1 : 0;
}

vidx_status get_argument_directory(memory_arena *arena, const char *argument,
                                   const char **directory) {
    size_t length = get_directory_length(argument);
    *directory = TRY_ALLOC(length ? arena_copy(arena, argument, length) : ".");
    return VIDX_OK;
}

static vidx_status update_common_directory(memory_arena *arena, const char *directory,
                                           const char **common) {
    char *resolved;
    TRY(resolve_path(arena, directory, &resolved));
    if (*common) {
        size_t length = get_common_prefix_length(*common, resolved);
        resolved[length ? length : 1] = '\0';
    }
    *common = resolved;
    return VIDX_OK;
}

vidx_status find_common_directory(memory_arena *arena, const char *const *arguments, size_t count,
                                  const char **directory) {
    *directory = nullptr;
    size_t i = 0;
    do {
        const char *next;
        TRY(get_argument_directory(arena, arguments[i], &next));
        TRY(update_common_directory(arena, next, directory));
    } while (++i < count);
    return VIDX_OK;
}

/* Quotes `text` for a command that the user may paste into a shell. */
static char *quote_for_shell(memory_arena *arena, const char *text) {
    char *result = arena_allocate_zeroed(arena, 4 * strlen(text) + 3, 1), *end = result;
    if (!result)
        return nullptr;
    for (*end++ = '\''; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : (*end = *text, end + 1);
    *end = '\'';
    return result;
}

static vidx_status fail_outside_root(memory_arena *arena, const char *index_path, const char *root,
                                     const char *const *arguments, size_t count, const char *file) {
    const char *new_root;
    TRY(find_common_directory(arena, arguments, count, &new_root));
    if (is_directory(root))
        TRY(update_common_directory(arena, root, &new_root));
    const char *index = TRY_ALLOC(quote_for_shell(arena, index_path));
    const char *directory = TRY_ALLOC(quote_for_shell(arena, new_root));
    if (!is_directory(root))
        return fail(VIDX_BAD_INPUT,
                    "the index's root, %s, does not exist. If its photos moved along with %s, run: "
                    "vidx root %s %s",
                    root, file, index, directory);
    return fail(VIDX_BAD_INPUT,
                "%s is outside the index's root, %s. To include it, run: vidx root %s %s", file,
                root, index, directory);
}

vidx_status assign_file_names(memory_arena *arena, const char *index_path, const char *root,
                              const char *const *arguments, size_t count, const input_files *inputs,
                              const char ***names) {
    NEW(arena, *names, inputs->count);
    for (size_t i = 0; i < inputs->count;) {
        SCOPED_ARENA(scope);
        const char *directory, *prefix;
        size_t argument_index = inputs->files[i].argument_index;
        size_t directory_length = get_directory_length(arguments[argument_index]);
        TRY(get_argument_directory(&scope, arguments[argument_index], &directory));
        TRY(get_path_under_root(&scope, root, directory, &prefix));
        if (!prefix)
            return fail_outside_root(&scope, index_path, root, arguments, count,
                                     inputs->files[i].path);
        for (; i < inputs->count && inputs->files[i].argument_index == argument_index; i++) {
            const char *suffix = inputs->files[i].path + directory_length;
            (*names)[i] = TRY_PRINTF(arena, "%s%s", prefix, suffix + (*suffix == '/'));
        }
    }
    return VIDX_OK;
}
