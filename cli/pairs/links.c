/* Implements --link-dir, and detects photos that COLMAP would not find or read. */
#include "pairs/pairs.h"
#include "support/filesystem.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

static int stop_at_regular_file(const char *, const struct stat *, int type, struct FTW *) {
    return type == FTW_F;
}

/* Marks a directory that contains no user files, so that `add` ignores it and its stale hard links
 * may be replaced. Returns whether it is marked. The marker is a directory, since COLMAP reads
 * every file. */
static bool mark_link_directory(const char *directory) {
    constexpr int MAX_OPEN_DIRECTORIES = 16;
    char *marker = format_string("%s/" VIDX_IGNORE_MARKER, directory);
    create_parent_directories(marker);
    struct stat status;
    if (lstat(marker, &status) == 0)
        return S_ISDIR(status.st_mode);
    return nftw(directory, stop_at_regular_file, MAX_OPEN_DIRECTORIES, FTW_PHYS) == 0 &&
           mkdir(marker, 0777) == 0;
}

/* Prefers a hard link, since COLMAP 3.13 to 4.0.3 names a symbolic link after its target. */
static vidx_status create_link(const char *target, char *path, bool owns_directory) {
    struct stat existing, photo;
    create_parent_directories(path);
    if (lstat(path, &existing) == 0) {
        if (stat(target, &photo) == 0 && photo.st_dev == existing.st_dev &&
            photo.st_ino == existing.st_ino)
            return VIDX_OK;
        if (owns_directory || S_ISLNK(existing.st_mode))
            unlink(path);
    }
    if (linkat(AT_FDCWD, target, AT_FDCWD, path, AT_SYMLINK_FOLLOW) != 0 &&
        symlink(target, path) != 0)
        return fail_io("cannot create the link %s", path);
    return VIDX_OK;
}

static bool resolves_within(const char *path, const char *real_directory) {
    char real_path[PATH_MAX];
    return realpath(path, real_path) && is_within_directory(real_path, real_directory);
}

/* Photos may themselves be links, which must not be replaced. */
static bool contains_indexed_photos(const item_table *items, const char *directory) {
    char real_directory[PATH_MAX], real_root[PATH_MAX];
    if (!realpath(directory, real_directory) || !realpath(items->root, real_root))
        return false;
    if (resolves_within(real_root, real_directory))
        return strcmp(real_root, real_directory) == 0;
    FOR_EACH (name, items->names, items->count) {
        char *parent = format_string("%s/%s", items->root, *name);
        *strrchr(parent, '/') = '\0';
        if (resolves_within(parent, real_directory))
            return true;
    }
    return false;
}

vidx_status create_safe_links(item_table *items, const char *directory) {
    if (!items->root)
        return fail(VIDX_BAD_CONFIG, "--link-dir is for an index of photos");
    if (contains_indexed_photos(items, directory))
        return fail(VIDX_BAD_CONFIG,
                    "--link-dir %s holds indexed photos, expected a separate directory", directory);
    bool owns_directory = mark_link_directory(directory);
    ALLOCATE(items->labels, items->count);
    for (size_t i = 0; i < items->count; i++) {
        const char *name = items->names[i];
        if (strstr(format_string("/%s/", name), "/../"))
            return fail(VIDX_BAD_INPUT, "the name '%s' resolves to a path outside %s", name,
                        directory);
        items->labels[i] = encode_safe_name(name);
        TRY(create_link(format_string("%s/%s", items->root, name),
                        format_string("%s/%s", directory, items->labels[i]), owns_directory));
    }
    return VIDX_OK;
}

/* As pycolmap 3.13.0 and 4.2.1 behave. */
typedef enum colmap_problem {
    NO_PROBLEM,
    LINKED_DIRECTORY,
    LINKED_FILE,
    UNSUPPORTED_FORMAT,
    PROBLEM_COUNT
} colmap_problem;

static bool is_symbolic_link(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

static colmap_problem find_colmap_problem(const char *image_path, const char *name) {
    if (!has_suffix(
            name,
            "jpg|jpeg|jpe|jfif|jfi|jif|pjp|pjpeg|jps|apng|mpo|png|tif|tiff|bmp|pbm|pgm|ppm|pnm"))
        return UNSUPPORTED_FORMAT;
    char *path = format_string("%s/%s", image_path, name);
    bool is_linked_file = is_symbolic_link(path);
    for (char *slash; (slash = strrchr(path + strlen(image_path) + 1, '/'));) {
        *slash = '\0';
        if (is_symbolic_link(path))
            return LINKED_DIRECTORY;
    }
    return is_linked_file ? LINKED_FILE : NO_PROBLEM;
}

void warn_of_colmap_problems(const item_table *items, const char *link_directory) {
    const char *const causes[PROBLEM_COUNT] = {
        [LINKED_DIRECTORY] = "it does not enter a linked directory. Use --link-dir",
        [LINKED_FILE] = link_directory
                            ? "3.13 to 4.0.3 resolves symbolic links. Put --link-dir on the "
                              "photos' file system, to get hard links"
                            : "3.13 to 4.0.3 resolves symbolic links. Use --link-dir",
        [UNSUPPORTED_FORMAT] = "pycolmap 4.2 does not decode HEIC, AVIF, WebP and the like. "
                               "Convert them to JPEG"};
    size_t counts[PROBLEM_COUNT] = {};
    const char *examples[PROBLEM_COUNT] = {};
    for (size_t i = 0; i < items->count; i++) {
        colmap_problem problem =
            find_colmap_problem(link_directory ? link_directory : items->root, items->labels[i]);
        if (!counts[problem]++)
            examples[problem] = items->labels[i];
    }
    for (colmap_problem problem = LINKED_DIRECTORY; problem < PROBLEM_COUNT; problem++)
        if (counts[problem])
            print_warning("COLMAP will not read %zu photo%s, such as %s: %s", counts[problem],
                          get_plural_suffix(counts[problem]), examples[problem], causes[problem]);
}
