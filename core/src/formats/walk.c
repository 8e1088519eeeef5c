#include "formats/walk.h"

#include "base/directories.h"
#include "formats/array_file.h"

#include <sys/stat.h>

/* The thumbnails, recycle bins and snapshots of Synology, QNAP, Windows, macOS and Linux. */
static const char SYSTEM_DIRECTORIES[] =
    "@eaDir|#recycle|#snapshot|@sharesnap|@Recycle|@Recently-Snapshot|@__thumb|$RECYCLE.BIN|"
    "RECYCLER|System Volume Information|__MACOSX|Network Trash Folder|lost+found";

typedef struct ancestor {
    const struct ancestor *parent;
    file_identity identity;
} ancestor;

typedef struct walk_context {
    memory_arena *arena;
    call_context *context;
    input_files *result;
    file_identity *excluded;
    size_t excluded_count;
    bool has_one_argument;
} walk_context;

static vidx_status add_ignored(const walk_context *self, string_list *list, const char *category) {
    category = TRY_ALLOC(arena_copy_string(self->arena, category));
    APPEND(self->arena, list->strings, list->count, category);
    return VIDX_OK;
}

static bool is_excluded(const walk_context *self, file_identity identity) {
    FOR_EACH (excluded, self->excluded, self->excluded_count)
        if (is_same_identity(identity, *excluded))
            return true;
    return false;
}

static vidx_status visit_path(const walk_context *self, input_file entry, const char *name,
                              const ancestor *parent);

/* Follows symbolic links, except to an ancestor directory. */
static vidx_status visit_directory(const walk_context *self, input_file directory, const char *name,
                                   const ancestor *parent) {
    for (const ancestor *entry = parent; entry; entry = entry->parent)
        if (is_same_identity(entry->identity, directory.identity))
            return VIDX_OK;
    TRY(call_poll(self->context));
    SCOPED_ARENA(scope);
    string_list names;
    vidx_status status = list_directory_entries(&scope, directory.path, true, &names);
    if (status == VIDX_IO_ERROR && parent) {
        call_warn(self->context, "skipped %s", get_error_message());
        self->result->skipped_count++;
        return VIDX_OK;
    }
    TRY(status);
    if ((parent || !self->has_one_argument) && names.count &&
        bsearch(&(const char *){VIDX_IGNORE_MARKER}, names.strings, names.count, sizeof(char *),
                compare_strings))
        return add_ignored(self, &self->result->ignored_directories, name);
    const char *separator = directory.path[strlen(directory.path) - 1] == '/' ? "" : "/";
    FOR_EACH (child_name, names.strings, names.count) {
        input_file child = {.argument_index = directory.argument_index,
                            .is_linked = directory.is_linked};
        child.path = TRY_PRINTF(self->arena, "%s%s%s", directory.path, separator, *child_name);
        TRY(visit_path(self, child, *child_name, &(ancestor){parent, directory.identity}));
    }
    return VIDX_OK;
}

static vidx_status visit_path(const walk_context *self, input_file entry, const char *name,
                              const ancestor *parent) {
    input_files *result = self->result;
    struct stat status;
    bool exists = lstat(entry.path, &status) == 0;
    if (exists && S_ISLNK(status.st_mode)) {
        entry.is_linked = true;
        exists = stat(entry.path, &status) == 0;
    }
    if (!exists && !parent && !find_array_selector(entry.path))
        return fail_errno(VIDX_NOT_FOUND, "%s", entry.path);
    if (exists)
        entry.identity = (file_identity){status.st_dev, status.st_ino};
    bool is_hidden = parent && *name == '.';
    if (!exists || !S_ISDIR(status.st_mode)) {
        if (is_hidden)
            return add_ignored(self, &result->ignored_files, "hidden");
        if (!parent || !is_excluded(self, entry.identity))
            APPEND(self->arena, result->files, result->count, entry);
        return VIDX_OK;
    }
    if (is_excluded(self, entry.identity))
        return VIDX_OK;
    /* Among several arguments, a system directory comes from a shell wildcard. */
    if (is_hidden ||
        ((parent || !self->has_one_argument) && find_choice(SYSTEM_DIRECTORIES, name) >= 0))
        return add_ignored(self, &result->ignored_directories, name);
    return visit_directory(self, entry, name, parent);
}

static int compare_paths(const void *left, const void *right) {
    return strcmp(((const input_file *)left)->path, ((const input_file *)right)->path);
}

vidx_status list_input_files(memory_arena *arena, call_context *context, string_list arguments,
                             string_list excluded_paths, input_files *result) {
    *result = (input_files){};
    walk_context self = {arena, context, result, .has_one_argument = arguments.count == 1};
    NEW(arena, self.excluded, excluded_paths.count);
    FOR_EACH (path, excluded_paths.strings, excluded_paths.count)
        if (*path)
            self.excluded_count += get_file_identity(*path, &self.excluded[self.excluded_count]);
    call_begin_phase(context, "listing files", 0);
    for (size_t i = 0; i < arguments.count; i++) {
        const char *path = arguments.strings[i];
        size_t start = result->count, length = strlen(path);
        while (length && path[length - 1] == '/')
            length--;
        const char *trimmed = TRY_ALLOC(arena_copy(arena, path, length));
        TRY(visit_path(&self, (input_file){path, i, .is_argument = true}, basename(trimmed),
                       nullptr));
        if (result->count > start)
            qsort(result->files + start, result->count - start, sizeof(input_file), compare_paths);
    }
    if (!result->count)
        return fail(VIDX_BAD_INPUT, "%s holds no files%s", arguments.strings[0],
                    result->ignored_files.count || result->ignored_directories.count
                        ? ", apart from hidden and system files"
                        : "");
    return VIDX_OK;
}

typedef struct category_count {
    const char *category;
    size_t count;
} category_count;

static int compare_counts(const void *left, const void *right) {
    const category_count *a = left, *b = right;
    return a->count != b->count ? COMPARE(b->count, a->count) : strcmp(a->category, b->category);
}

static vidx_status report_categories(const call_context *context, string_list list,
                                     const char *entry_type) {
    constexpr size_t MAX_LISTED_CATEGORIES = 20;
    if (!list.count)
        return VIDX_OK;
    SCOPED_ARENA(scope);
    size_t distinct_count = 0, unlisted_count = list.count;
    category_count *counts = TRY_NEW(&scope, category_count, list.count);
    qsort(list.strings, list.count, sizeof *list.strings, compare_strings);
    for (size_t i = 0; i < list.count; i++) {
        if (!i || strcmp(list.strings[i - 1], list.strings[i]) != 0)
            counts[distinct_count++].category = list.strings[i];
        counts[distinct_count - 1].count++;
    }
    qsort(counts, distinct_count, sizeof *counts, compare_counts);
    const char *summary = "";
    for (size_t i = 0; i < distinct_count && i < MAX_LISTED_CATEGORIES; i++) {
        summary = TRY_PRINTF(&scope, "%s%s%zu %s", summary, i ? ", " : "", counts[i].count,
                             counts[i].category);
        unlisted_count -= counts[i].count;
    }
    if (unlisted_count)
        summary = TRY_PRINTF(&scope, "%s, and %zu more", summary, unlisted_count);
    call_warn(context, "ignored %zu %s: %s", list.count, entry_type, summary);
    return VIDX_OK;
}

vidx_status report_ignored_inputs(const call_context *context, const input_files *inputs) {
    string_list files = inputs->ignored_files, directories = inputs->ignored_directories;
    TRY(report_categories(context, directories,
                          directories.count == 1 ? "directory" : "directories"));
    return report_categories(context, files, files.count == 1 ? "file" : "files");
}
