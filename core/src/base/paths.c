#include "base/paths.h"

#include <sys/stat.h>

size_t get_common_prefix_length(const char *a, const char *b) {
    size_t common_length = 0;
    for (size_t i = 1;; i++) {
        if ((!a[i] || a[i] == '/') && (!b[i] || b[i] == '/'))
            common_length = i > 1 ? i : 0;
        if (!a[i] || a[i] != b[i])
            return common_length;
    }
}

bool is_within_directory(const char *path, const char *directory) {
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

vidx_status make_relative_path(memory_arena *arena, const char *from, const char *to,
                               const char **relative) {
    size_t common_length = get_common_prefix_length(from, to);
    *relative = to + common_length + (to[common_length] == '/');
    for (const char *rest = from + common_length; *rest; rest++)
        if (rest[0] == '/' && rest[1])
            *relative = TRY_PRINTF(arena, "..%s%s", **relative ? "/" : "", *relative);
    if (!**relative)
        *relative = ".";
    return VIDX_OK;
}

/* Purely lexical, so the path need not exist. */
vidx_status join_paths(memory_arena *arena, const char *from, const char *relative,
                       const char **absolute) {
    char *rest;
    char *joined = TRY_PRINTF(arena, "%s/%s", *relative == '/' ? "" : from, relative);
    char *result = TRY_NEW(arena, char, strlen(joined) + 2);
    char *end = result;
    for (char *name = strtok_r(joined, "/", &rest); name; name = strtok_r(nullptr, "/", &rest)) {
        if (strcmp(name, "..") == 0)
            *(end = end > result ? strrchr(result, '/') : end) = '\0';
        else if (strcmp(name, ".") != 0)
            end = stpcpy(stpcpy(end, "/"), name);
    }
    *absolute = *result ? result : "/";
    return VIDX_OK;
}

static vidx_status find_path_under_root(memory_arena *arena, const char *root, const char *absolute,
                                        const char **prefix) {
    char *path = TRY_PRINTF(arena, "%s/", absolute[1] ? absolute : "");
    for (char *rest = path; !*prefix && (rest = strchr(rest, '/'));) {
        char next = *++rest;
        *rest = '\0';
        bool is_root = is_same_file(path, root);
        *rest = next;
        if (is_root)
            *prefix = rest;
    }
    return VIDX_OK;
}

/* Tries the unresolved path first, so that a symbolic link under `root` keeps its own name. */
vidx_status get_path_under_root(memory_arena *arena, const char *root, const char *directory,
                                const char **prefix) {
    char *working_directory, *resolved;
    const char *unresolved;
    *prefix = nullptr;
    TRY(resolve_path(arena, *directory == '/' ? "/" : ".", &working_directory));
    TRY(join_paths(arena, working_directory, directory, &unresolved));
    if (is_same_file(unresolved, directory))
        TRY(find_path_under_root(arena, root, unresolved, prefix));
    TRY(resolve_path(arena, directory, &resolved));
    return find_path_under_root(arena, root, resolved, prefix);
}

bool is_directory(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool get_file_identity(const char *path, file_identity *identity) {
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    *identity = (file_identity){status.st_dev, status.st_ino};
    return true;
}

bool is_same_file(const char *a, const char *b) {
    file_identity x, y;
    return get_file_identity(a, &x) && get_file_identity(b, &y) && is_same_identity(x, y);
}

vidx_status resolve_path(memory_arena *arena, const char *path, char **resolved) {
    *resolved = realpath(path, nullptr);
    if (!*resolved)
        return fail_errno(VIDX_NOT_FOUND, "%s", path);
    return arena_defer(arena, free, *resolved);
}

vidx_status make_absolute_path(memory_arena *arena, const char *path, const char **absolute) {
    char *directory = "";
    if (*path != '/')
        TRY(resolve_path(arena, ".", &directory));
    /* Resolves leading "./" and "../", so that the result stays valid if a directory that ".."
     * skips is removed. */
    for (size_t dot_count;
         *directory && (dot_count = strspn(path, ".")) && dot_count <= 2 && path[dot_count] == '/';
         path += dot_count + strspn(path + dot_count, "/"))
        if (dot_count == 2)
            *strrchr(directory, '/') = '\0';
    *absolute = TRY_PRINTF(arena, "%s/%s", directory, path + (*path == '/'));
    return VIDX_OK;
}
