#include "config/model_directory.h"

#include "base/paths.h"

vidx_status canonicalize_model_directory(memory_arena *arena, const setting *entry,
                                         const char **persisted) {
    const char *value = entry->value, *home = getenv("HOME");
    const char *slash = entry->origin && *value != '/' ? strrchr(entry->origin, '/') : nullptr;
    char *path;
    if (home && strncmp(value, "~/", 2) == 0)
        path = TRY_PRINTF(arena, "%s%s", home, value + 1);
    else
        path = TRY_PRINTF(arena, "%.*s%s", slash ? (int)(slash + 1 - entry->origin) : 0,
                          slash ? entry->origin : "", value);
    *persisted = value;
    if (!is_directory(path))
        return VIDX_OK;
    TRY(resolve_path(arena, path, &path));
    *persisted = path;
    return VIDX_OK;
}

vidx_status locate_model_directory(memory_arena *arena, const char *persisted, const char **path) {
    const char *data_home = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    *path = persisted;
    if (*persisted == '/')
        return VIDX_OK;
    if (data_home && *data_home)
        *path = TRY_PRINTF(arena, "%s/vidx/models/%s", data_home, persisted);
    else if (home)
        *path = TRY_PRINTF(arena, "%s/.local/share/vidx/models/%s", home, persisted);
    else
        return fail(VIDX_BAD_CONFIG,
                    "cannot locate model '%s': neither XDG_DATA_HOME nor HOME is set", persisted);
    return VIDX_OK;
}
