#include "formats/overlaps.h"

#include "base/paths.h"
#include "base/text_file.h"
#include "formats/fields.h"

#include <sqlite3.h>
#include <sys/stat.h>

constexpr uint32_t DEFAULT_TABLE_MIN_INLIERS = 30;

/* `a` and `b` must remain valid as long as self->arena. */
static vidx_status append_overlap(overlap_reader *self, const char *a, const char *b) {
    APPEND(self->arena, self->overlaps, self->overlap_count, ((overlap){.names = {a, b}}));
    return VIDX_OK;
}

static void close_database(void *database) {
    sqlite3_close(database);
}

static void finalize_statement(void *statement) {
    sqlite3_finalize(statement);
}

/* A pair's id is 2147483647 times the lower image id, plus the higher. Configuration 1 is a
 * degenerate geometry, and 7 a shared watermark. */
static vidx_status read_colmap(overlap_reader *self, sqlite3 *database) {
    SCOPED_ARENA(scope);
    sqlite3_stmt *row = nullptr;
    int code = sqlite3_prepare_v2(database,
                                  "SELECT a.name, b.name FROM two_view_geometries AS pair"
                                  " JOIN images AS a ON a.image_id = pair.pair_id / 2147483647"
                                  " JOIN images AS b ON b.image_id = pair.pair_id % 2147483647"
                                  " WHERE pair.rows >= max(?, 1) AND pair.config NOT IN (1, 7)",
                                  -1, &row, nullptr);
    TRY(arena_defer(&scope, finalize_statement, row));
    if (code == SQLITE_OK)
        code = sqlite3_bind_int64(row, 1, self->min_inliers);
    while ((code == SQLITE_OK || code == SQLITE_ROW) && (code = sqlite3_step(row)) == SQLITE_ROW) {
        const char *a, *b;
        TRY(copy_optional_string(self->arena, (const char *)sqlite3_column_text(row, 0), &a));
        TRY(copy_optional_string(self->arena, (const char *)sqlite3_column_text(row, 1), &b));
        TRY(append_overlap(self, a, b));
    }
    if (code != SQLITE_DONE)
        return fail(VIDX_BAD_INPUT, "%s: not a readable COLMAP database: %s", self->path,
                    sqlite3_errmsg(database));
    return VIDX_OK;
}

typedef struct table_layout {
    char separator;       /* 0 until the first row */
    size_t a, b, inliers; /* column indices; `inliers` is SIZE_MAX if there is no such column */
    size_t column_count;
} table_layout;

/* Derives the column indices from the first row. Returns whether that row is a header: it contains
 * "inliers", or has neither a file name nor a count. */
static bool read_layout(char **fields, size_t count, table_layout *table) {
    bool is_header = !strchr(fields[0], '.') && !strchr(fields[1], '.') &&
                     (count < 3 || parse_exact_integer(fields[2], &(int64_t){}));
    table->column_count = count;
    table->inliers = count > 2 ? 2 : SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        if (strcasestr(fields[i], "inliers") && !strchr(fields[i], '.')) {
            table->inliers = i;
            is_header = true;
        }
    }
    table->a = table->inliers == 0;
    for (size_t i = 0; is_header && i < count; i++)
        if (strcasecmp(fields[i], "a") == 0)
            table->a = i;
    table->b = table->a + 1 + (table->inliers == table->a + 1);
    for (size_t i = 0; is_header && i < count; i++)
        if (strcasecmp(fields[i], "b") == 0)
            table->b = i;
    return is_header;
}

static vidx_status read_table(overlap_reader *self) {
    SCOPED_C_LOCALE();
    string_list lines;
    table_layout table = {};
    int64_t min_inliers = self->min_inliers ? self->min_inliers : DEFAULT_TABLE_MIN_INLIERS;
    TRY(file_read_lines(self->arena, self->path, &lines));
    for (size_t i = 0; i < lines.count; i++) {
        char *line = (char *)lines.strings[i], *fields[MAX_FIELDS];
        if (*line == '#' || is_empty_row(line))
            continue;
        bool is_first = !table.separator;
        if (is_first)
            table.separator = strchr(line, '\t')  ? '\t'
                              : strchr(line, ';') ? ';'
                              : strchr(line, ',') ? ','
                                                  : ' ';
        size_t count = split_fields(line, table.separator, fields);
        if (is_first && count >= 2 && read_layout(fields, count, &table))
            continue;
        bool has_count = table.inliers != SIZE_MAX;
        if (count < 2 || count > table.column_count || count <= table.a || count <= table.b ||
            (has_count && count <= table.inliers))
            return fail(
                VIDX_BAD_INPUT,
                "%s:%zu: the row has %zu field%s; expected two photo names%s, in the same columns "
                "as on the first line, which must not be a title",
                self->path, i + 1, count, count == 1 ? "" : "s",
                has_count && !is_first ? " and a count of inliers" : "");
        int64_t inliers = INT64_MAX;
        const char *cause =
            has_count ? parse_exact_integer(fields[table.inliers], &inliers) : nullptr;
        /* Rounding changes a count by less than a factor of 2. */
        if (cause == ROUNDED_NUMBER_CAUSE &&
            (inliers >= 2 * min_inliers || 2 * inliers < min_inliers))
            cause = nullptr;
        if (cause)
            return fail(VIDX_BAD_INPUT,
                        "%s:%zu: the count of inliers must be an integer, not '%s': %s", self->path,
                        i + 1, fields[table.inliers], cause);
        if (inliers >= min_inliers)
            TRY(append_overlap(self, fields[table.a], fields[table.b]));
    }
    return VIDX_OK;
}

/* Only SQLite may open a database: closing any other descriptor of the file would drop the POSIX
 * locks of every connection that this process has on it. */
vidx_status read_overlap_file(overlap_reader *self) {
    SCOPED_ARENA(scope);
    char *absolute_path; /* SQLite cannot mistake this for a URI */
    struct stat file_status;
    TRY(resolve_path(&scope, self->path, &absolute_path));
    if (stat(absolute_path, &file_status) != 0 || !S_ISREG(file_status.st_mode))
        return fail(VIDX_BAD_INPUT, "%s: not a regular file", self->path);
    sqlite3 *database;
    int code = sqlite3_open_v2(absolute_path, &database, SQLITE_OPEN_READONLY, nullptr);
    TRY(arena_defer(&scope, close_database, database));
    if (code != SQLITE_OK) {
        errno = database ? sqlite3_system_errno(database) : ENOMEM;
        return fail_io("%s", self->path);
    }
    /* SQLite reads a file of 0 or 1 bytes as an empty database. */
    bool is_table =
        file_status.st_size <= 1 ||
        sqlite3_exec(database, "PRAGMA schema_version", nullptr, nullptr, nullptr) == SQLITE_NOTADB;
    return is_table ? read_table(self) : read_colmap(self, database);
}
