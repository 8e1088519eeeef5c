#include "formats/lists.h"

#include "base/ids.h"
#include "base/text_file.h"
#include "formats/array_file.h"
#include "formats/encoding.h"
#include "formats/fields.h"

#define BLANKS " \t"

static vidx_status check_count(const char *path, const char *list_name, uint64_t count,
                               uint64_t item_count) {
    if (count == item_count)
        return VIDX_OK;
    return fail(VIDX_BAD_INPUT, "%s%sthere are %" PRIu64 " %s for %" PRIu64 " items",
                path ? path : "", path ? ": " : "", count, list_name, item_count);
}

/* Checks the length before anything is allocated for it. */
static vidx_status open_list_array(memory_arena *arena, const char *path, array_role role,
                                   uint64_t item_count, array_file *file) {
    const char *list_name = role == ROLE_IDS ? "ids" : "names";
    TRY(array_open_request(arena, path, (array_request){.role = role, .default_name = list_name},
                           file));
    if (file->rows > 1 && file->columns > 1)
        return fail(VIDX_BAD_INPUT,
                    "%s: the array is %" PRIu64 " x %" PRIu64
                    ", and %s must be one row or one column",
                    path, file->rows, file->columns, list_name);
    return check_count(path, list_name, file->rows * file->columns, item_count);
}

static vidx_status read_id_array(memory_arena *arena, const char *path, uint64_t item_count,
                                 id_list *list) {
    SCOPED_ARENA(scope);
    array_file file;
    TRY(open_list_array(&scope, path, ROLE_IDS, item_count, &file));
    list->count = item_count;
    NEW(arena, list->ids, item_count);
    return array_read_integers(&file, list->ids);
}

static vidx_status read_name_array(memory_arena *arena, const char *path, uint64_t item_count,
                                   string_list *names) {
    SCOPED_ARENA(scope);
    array_file file;
    TRY(open_list_array(&scope, path, ROLE_NAMES, item_count, &file));
    names->count = item_count;
    NEW(arena, names->strings, item_count);
    TRY(array_read_strings(arena, &file, names->strings));
    for (size_t i = 0; i < item_count; i++)
        TRY(add_error_context(check_utf8(names->strings[i]), "%s: row %zu", path, i));
    return VIDX_OK;
}

/* Trims `leading` and `trailing` characters in place. Also skips a byte order mark, which
 * concatenated files have on later lines too. */
static char *trim_line(const char *line, const char *leading, const char *trailing) {
    char *text = (char *)line + (strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    text += strspn(text, leading);
    for (size_t length = strlen(text); length && strchr(trailing, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static vidx_status read_id_lines(memory_arena *arena, const char *path, uint64_t item_count,
                                 id_list *list) {
    SCOPED_ARENA(scope);
    string_list lines;
    TRY(file_read_lines(&scope, path, &lines));
    NEW(arena, list->ids, lines.count);
    size_t entry_count = 0;
    for (size_t i = 0; i < lines.count; i++) {
        const char *entry = trim_line(lines.strings[i], BLANKS "\"", BLANKS "\",;");
        lines.strings[i] = *entry == '#' ? "" : entry;
        entry_count += *lines.strings[i] != '\0';
    }
    bool may_have_header = entry_count == item_count + 1;
    for (size_t i = 0; i < lines.count; i++) {
        const char *entry = lines.strings[i];
        if (!*entry)
            continue;
        const char *cause = parse_exact_integer(entry, &list->ids[list->count]);
        if (cause && (!may_have_header || strpbrk(entry, "0123456789")))
            return fail(VIDX_BAD_INPUT,
                        "%s:%zu: '%.60s' is not an id: %s. Expected one integer from 0 to 2^63-1 "
                        "on each line, with no title; pass string keys as names",
                        path, i + 1, entry, cause);
        list->count += !cause;
        may_have_header = false;
    }
    return VIDX_OK;
}

/* Returns the end of the quoted field at the start of `text`, or null if there is none. */
static const char *skip_quoted_field(const char *text) {
    if (*text != '"')
        return nullptr;
    while ((text = strchr(text + 1, '"')) && text[1] == '"')
        text++;
    return text ? text + 1 : nullptr;
}

/* Returns the separator that every line has outside its first field's quotes, or 0. */
static char find_separator(const string_list *lines, bool only_at_end) {
    for (const char *separator = "\t;,"; *separator; separator++) {
        size_t i = 0;
        for (; i < lines->count; i++) {
            const char *rest = skip_quoted_field(lines->strings[i]);
            const char *last = strrchr(rest ? rest : lines->strings[i], *separator);
            if (!last || (only_at_end && last[1]))
                break;
        }
        if (i == lines->count)
            return *separator;
    }
    return 0;
}

/* Whether the quotes are CSV's. A spreadsheet leaves no quote unescaped, and quotes either every
 * field or those that need it. */
static bool has_csv_quoting(const string_list *names, bool is_table) {
    bool quotes_all = true, quotes_minimally = true;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->strings[i], *end = skip_quoted_field(name);
        if (end ? *end != '\0' : strchr(name, '"') != nullptr)
            return false;
        quotes_all &= end != nullptr;
        quotes_minimally &= !end || strpbrk(name + 1, "\t;,\"") < end - 1;
    }
    return is_table || quotes_all || quotes_minimally;
}

static void remove_empty_lines(string_list *lines) {
    size_t count = 0;
    FOR_EACH (line, lines->strings, lines->count)
        if (**line)
            lines->strings[count++] = *line;
    lines->count = count;
}

static vidx_status read_name_lines(memory_arena *arena, const char *path, uint64_t item_count,
                                   string_list *names) {
    bool is_table = has_suffix(path, "csv|tsv");
    TRY(file_read_lines(arena, path, names));
    for (size_t i = 0; i < names->count; i++) {
        TRY(add_error_context(check_utf8(names->strings[i]), "%s:%zu", path, i + 1));
        names->strings[i] = trim_line(names->strings[i], BLANKS, BLANKS);
    }
    remove_empty_lines(names);
    /* A spreadsheet's empty columns end every line with separators. */
    const char trailing[] = {find_separator(names, true), ' ', '\0'};
    for (size_t i = 0; *trailing && (is_table || names->count > 1) && i < names->count; i++)
        names->strings[i] = trim_line(names->strings[i], "", trailing);
    remove_empty_lines(names);
    if (is_table && names->count && find_separator(names, false))
        return fail(VIDX_BAD_INPUT,
                    "%s: the table has several columns, as in '%.60s'; expected one, of names",
                    path, names->strings[0]);
    if (has_csv_quoting(names, is_table))
        for (size_t i = 0; i < names->count; i++)
            split_fields((char *)names->strings[i], '\0', (char *[MAX_FIELDS]){});
    remove_empty_lines(names);
    if (names->count > item_count)
        return fail(VIDX_BAD_INPUT,
                    "%s: there are %zu names for %" PRIu64
                    " items; if the first, '%.60s', is a header or a title, remove it",
                    path, names->count, item_count, names->strings[0]);
    return VIDX_OK;
}

static vidx_status load_ids(memory_arena *arena, const vidx_add_options *options, uint64_t count,
                            const int64_t **ids) {
    SCOPED_ARENA(scope);
    const char *path = options->ids_path;
    id_list list = {(int64_t *)options->ids, path ? 0 : options->id_count};
    if (path)
        TRY((has_input_suffix(path, VECTOR_SUFFIXES) ? read_id_array
                                                     : read_id_lines)(arena, path, count, &list));
    TRY(check_count(path, "ids", list.count, count));
    TRY(check_ids(list.ids, count));
    int64_t *sorted = TRY_ALLOC(arena_copy(&scope, list.ids, count * sizeof *sorted));
    sort_ids((id_list){sorted, count});
    for (size_t i = 1; i < count; i++)
        if (sorted[i - 1] == sorted[i])
            return fail(VIDX_BAD_INPUT, "the id %" PRId64 " appears twice, but ids must be unique",
                        sorted[i]);
    *ids = list.ids;
    return VIDX_OK;
}

static vidx_status load_names(memory_arena *arena, const vidx_add_options *options, uint64_t count,
                              const char *const **names) {
    SCOPED_ARENA(scope);
    string_list list = {(const char **)options->names, options->name_count};
    if (options->names_path)
        TRY((has_input_suffix(options->names_path, VECTOR_SUFFIXES)
                 ? read_name_array
                 : read_name_lines)(arena, options->names_path, count, &list));
    TRY(check_count(options->names_path, "names", list.count, count));
    for (size_t i = 0; i < count; i++)
        if (!list.strings[i] || !*list.strings[i])
            return fail(VIDX_BAD_INPUT, "the name in row %zu is empty", i);
    const char **sorted = TRY_ALLOC(arena_copy(&scope, list.strings, count * sizeof *sorted));
    qsort(sorted, count, sizeof *sorted, compare_strings);
    for (size_t i = 1; i < count; i++)
        if (strcmp(sorted[i - 1], sorted[i]) == 0)
            return fail(VIDX_BAD_INPUT, "the name '%s' appears twice, but names must be unique",
                        sorted[i]);
    *names = list.strings;
    return VIDX_OK;
}

vidx_status read_id_and_name_lists(memory_arena *arena, const vidx_add_options *options,
                                   uint64_t count, const int64_t **ids, const char *const **names) {
    *ids = nullptr;
    *names = nullptr;
    if (options->ids && options->ids_path)
        return fail(VIDX_BAD_CONFIG, "vidx_add_options sets both ids and ids_path");
    if (options->names && options->names_path)
        return fail(VIDX_BAD_CONFIG, "vidx_add_options sets both names and names_path");
    if (options->ids || options->ids_path)
        TRY(load_ids(arena, options, count, ids));
    if (options->names || options->names_path)
        TRY(load_names(arena, options, count, names));
    return VIDX_OK;
}
