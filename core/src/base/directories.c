#include "base/directories.h"

#include <dirent.h>
#include <ftw.h>
#include <unistd.h>

static void close_directory(void *directory) {
    closedir(directory);
}

vidx_status list_directory_entries(memory_arena *arena, const char *path, bool includes_hidden,
                                   string_list *names) {
    SCOPED_ARENA(scope);
    *names = (string_list){};
    DIR *directory = opendir(path);
    if (!directory)
        return fail_errno(errno == ENOENT ? VIDX_NOT_FOUND : VIDX_IO_ERROR, "%s", path);
    TRY(arena_defer(&scope, close_directory, directory));
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry && errno)
            return fail_io("%s", path);
        if (!entry)
            break;
        if (includes_hidden ? find_choice(".|..", entry->d_name) >= 0 : entry->d_name[0] == '.')
            continue;
        const char *name = TRY_ALLOC(arena_copy_string(arena, entry->d_name));
        APPEND(arena, names->strings, names->count, name);
    }
    if (names->count)
        qsort(names->strings, names->count, sizeof *names->strings, compare_strings);
    return VIDX_OK;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

bool remove_directory(const char *path) {
    constexpr int MAX_OPEN_DIRECTORIES = 4;
    return nftw(path, remove_entry, MAX_OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) == 0 ||
           errno == ENOENT;
}

typedef struct temporary_directory {
    const char *path;
    pid_t owner;
} temporary_directory;

/* A forked child does not remove the directory, which the parent may still be using. */
static void remove_temporary_directory(void *resource) {
    const temporary_directory *self = resource;
    if (self->owner == getpid())
        remove_directory(self->path);
}

vidx_status reserve_temporary_directory(memory_arena *arena, const char *prefix,
                                        const char **path) {
    uint64_t suffix;
    if (getentropy(&suffix, sizeof suffix) != 0)
        return fail_io("cannot generate a random suffix for %s", prefix);
    *path = TRY_PRINTF(arena, "%s.%016" PRIx64, prefix, suffix);
    temporary_directory *self = TRY_NEW(arena, temporary_directory, 1);
    *self = (temporary_directory){*path, getpid()};
    return arena_defer(arena, remove_temporary_directory, self);
}
