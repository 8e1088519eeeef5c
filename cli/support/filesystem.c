#include "support/filesystem.h"

#include "support/memory.h"

#include <sys/stat.h>

void create_parent_directories(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

const char *get_parent_directory(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? format_string("%.*s", (int)(slash - path + 1), path) : ".";
}

vidx_status write_text_file(const char *path, const char *mode, const char *text) {
    FILE *file = fopen(path, mode);
    bool is_written = file && fputs(text, file) >= 0;
    if (file && fclose(file) == 0 && is_written)
        return VIDX_OK;
    return fail_io("cannot write %s", path);
}
