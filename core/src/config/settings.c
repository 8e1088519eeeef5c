#include "config/settings.h"

#include "base/text_file.h"

#include <ctype.h>
#include <ini.h>

const setting *settings_find(const settings *list, const char *key) {
    FOR_EACH (entry, list->entries, list->count)
        if (equal_ignoring_case(entry->key, key))
            return entry;
    return nullptr;
}

const char *settings_get_value(const settings *list, const char *key) {
    const setting *entry = settings_find(list, key);
    return entry ? entry->value : nullptr;
}

vidx_status settings_put(memory_arena *arena, settings *list, const char *key, const char *value,
                         const char *origin) {
    setting entry = {};
    entry.key = TRY_ALLOC(arena_copy_lowercase(arena, key));
    entry.value = TRY_ALLOC(arena_copy_string(arena, value));
    TRY(copy_optional_string(arena, origin, &entry.origin));
    const setting *existing = settings_find(list, key);
    if (existing)
        list->entries[existing - list->entries] = entry;
    else
        APPEND(arena, list->entries, list->count, entry);
    return VIDX_OK;
}

vidx_status settings_put_all(memory_arena *arena, settings *list, const settings *source) {
    FOR_EACH (entry, source->entries, source->count)
        TRY(settings_put(arena, list, entry->key, entry->value, entry->origin));
    return VIDX_OK;
}

bool is_in_section(const setting *entry, const char *section) {
    size_t length = strlen(section);
    return strncmp(entry->key, section, length) == 0 && entry->key[length] == '.';
}

typedef struct ini_file {
    memory_arena *arena;
    settings *list;
    const char *path;
    string_list lines;
    size_t line_number; /* the number of lines passed to inih */
    vidx_status status;
} ini_file;

static int get_trimmed_length(const char *string) {
    size_t length = strlen(string);
    while (length && isspace((unsigned char)string[length - 1]))
        length--;
    return (int)vidx_min(length, INT32_MAX);
}

/* inih would join an indented line to the one before it, and split a long line in two. */
static char *read_next_line(char *buffer, int size, void *stream) {
    ini_file *file = stream;
    if (file->line_number == file->lines.count || file->status != VIDX_OK)
        return nullptr;
    const char *line = file->lines.strings[file->line_number++];
    line += strspn(line, " \t");
    if (*line == ';' || *line == '#')
        line = "";
    if (get_trimmed_length(line) >= size - 2) {
        file->status = fail(VIDX_BAD_CONFIG,
                            "%s:%zu: the line has %d bytes, so it is longer than the limit of %d",
                            file->path, file->line_number, get_trimmed_length(line), size - 3);
        return nullptr;
    }
    snprintf(buffer, size, "%.*s", get_trimmed_length(line), line);
    return buffer;
}

static vidx_status add_ini_setting(ini_file *file, const char *section, const char *name,
                                   const char *value) {
    SCOPED_ARENA(scope);
    section += strspn(section, " \t");
    const char *origin = TRY_PRINTF(&scope, "%s:%zu", file->path, file->line_number);
    if (!*section)
        return fail(VIDX_BAD_CONFIG, "%s: '%s' comes before any [section]", origin, name);
    const char *key = TRY_PRINTF(&scope, "%.*s.%s", get_trimmed_length(section), section, name);
    /* inih ends a value only at " ;". */
    const char *comment =
        strstr(strchr("\"'", *value) && *value ? strrchr(value, *value) : value, " #");
    if (comment)
        value = TRY_ALLOC(arena_copy(&scope, value, comment - value));
    value = TRY_ALLOC(arena_copy(&scope, value, get_trimmed_length(value)));
    size_t length = strlen(value);
    if (length >= 2 && (*value == '"' || *value == '\'') && value[length - 1] == *value)
        value = TRY_ALLOC(arena_copy(&scope, value + 1, length - 2));
    const setting *existing = settings_find(file->list, key);
    if (existing && strcmp(existing->value, value) != 0)
        return fail(VIDX_BAD_CONFIG, "%s: %s was already set to '%s' at %s", origin, existing->key,
                    existing->value, existing->origin);
    return settings_put(file->arena, file->list, key, value, origin);
}

static int handle_setting(void *user_data, const char *section, const char *name,
                          const char *value) {
    ini_file *file = user_data;
    file->status = add_ini_setting(file, section, name, value);
    return file->status == VIDX_OK;
}

vidx_status settings_read_ini(memory_arena *arena, settings *list, const char *path) {
    SCOPED_ARENA(scope);
    SCOPED_C_LOCALE(); /* for isspace, here and in inih */
    ini_file file = {.arena = arena, .list = list, .path = path};
    *list = (settings){};
    vidx_status status = file_read_lines(&scope, path, &file.lines);
    if (status != VIDX_OK)
        return status == VIDX_BAD_INPUT ? VIDX_BAD_CONFIG : status;
    int error_line = ini_parse_stream(read_next_line, &file, handle_setting, &file);
    TRY(file.status);
    if (error_line < 0)
        return fail_no_memory();
    if (error_line)
        return fail(VIDX_BAD_CONFIG, "%s:%d: expected '[section]' or 'key = value', not '%s'", path,
                    error_line, file.lines.strings[error_line - 1]);
    return VIDX_OK;
}

static size_t compute_edit_distance(const char *a, const char *b) {
    constexpr size_t MAX_LENGTH = 64;
    size_t row[MAX_LENGTH + 1], width = strnlen(b, MAX_LENGTH);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t substituted = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = vidx_min(substituted, vidx_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void consider_suggestion(suggestion *search, const char *candidate) {
    size_t length = strlen(search->candidates),
           distance = compute_edit_distance(search->name, candidate);
    snprintf(search->candidates + length, sizeof search->candidates - length, "%s%s",
             length ? ", " : "", candidate);
    if (!search->best || distance < search->distance) {
        search->best = candidate;
        search->distance = distance;
    }
}

bool has_extract_settings(const settings *list) {
    FOR_EACH (entry, list->entries, list->count)
        if (is_in_section(entry, "extract"))
            return true;
    return false;
}
