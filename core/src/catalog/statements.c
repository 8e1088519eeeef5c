/* Running statements on a catalog, and reporting their failures. */
#include "catalog/statements.h"

#include "base/hash.h"
#include "catalog/internal.h"
#include "catalog/migrations.h"
#include "catalog/vfs.h"

#include <stdarg.h>

bool record_status(catalog *self, vidx_status status) {
    if (self->status == VIDX_OK && status != VIDX_OK) {
        self->status = status;
        self->message = error_save();
    }
    return self->status == VIDX_OK;
}

vidx_status describe_sqlite_error(const catalog *self, int code) {
    int error_number = vfs_take_errno();
    bool has_details = self->database && sqlite3_errcode(self->database) == code;
    int extended_code = has_details ? sqlite3_extended_errcode(self->database) : code;
    const char *cause = error_number && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN)
                            ? describe_errno(error_number)
                        : has_details ? sqlite3_errmsg(self->database)
                                      : sqlite3_errstr(code);
    if (extended_code == SQLITE_IOERR_SHORT_READ)
        return fail(VIDX_CORRUPT, "%s was truncated or deleted while in use", self->wal_path);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return fail(VIDX_CORRUPT, "%s is corrupt: %s", self->path, cause);
    /* If the schema is intact, a failed statement does not indicate corruption. */
    if (code == SQLITE_ERROR) {
        fail(VIDX_IO_ERROR, "%s", cause);
        return self->database && check_schema(self->database) == SQLITE_OK
                   ? add_error_context(VIDX_IO_ERROR, "%s: an SQL statement failed", self->path)
                   : add_error_context(VIDX_CORRUPT, "%s is corrupt", self->path);
    }
    /* A read-only connection gets the last two while a writer initializes the WAL index. */
    bool is_busy = code == SQLITE_BUSY || extended_code == SQLITE_READONLY_RECOVERY ||
                   extended_code == SQLITE_READONLY_CANTINIT;
    bool is_out_of_memory = code == SQLITE_NOMEM || extended_code == SQLITE_IOERR_NOMEM;
    return fail(is_out_of_memory ? VIDX_NO_MEMORY
                : is_busy        ? VIDX_BUSY
                                 : VIDX_IO_ERROR,
                "%s: %s", self->path, cause);
}

bool check_result(catalog *self, int code) {
    if (self->status != VIDX_OK || code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE)
        return self->status == VIDX_OK;
    return record_status(self, describe_sqlite_error(self, code));
}

bool execute_sql(catalog *self, const char *sql) {
    return self->status == VIDX_OK &&
           check_result(self, sqlite3_exec(self->database, sql, nullptr, nullptr, nullptr));
}

void reset_statements(catalog *self) {
    for (size_t i = 0; i < MAX_CACHED_STATEMENTS && self->statements[i].sql; i++)
        if (sqlite3_stmt_busy(self->statements[i].statement))
            sqlite3_reset(self->statements[i].statement);
}

static sqlite3_stmt *prepare_statement(catalog *self, const char *sql) {
    cached_statement *slot = self->statements;
    while (slot->sql && slot->sql != sql && slot + 1 < self->statements + MAX_CACHED_STATEMENTS)
        slot++;
    if (slot->sql != sql) {
        sqlite3_finalize(slot->statement);
        bool is_prepared = check_result(
            self, sqlite3_prepare_v2(self->database, sql, -1, &slot->statement, nullptr));
        slot->sql = is_prepared ? sql : nullptr;
    }
    sqlite3_reset(slot->statement);
    return slot->statement;
}

void bind_field(row_cursor cursor, int parameter_number, char type, const void *value) {
    sqlite3_stmt *statement = cursor.statement;
    const byte_span *blob = value;
    if (cursor.catalog->status != VIDX_OK)
        return;
    int code;
    if (type == 'i' || (type == 'o' && *(const int64_t *)value >= 0))
        code = sqlite3_bind_int64(statement, parameter_number, *(const int64_t *)value);
    else if (type == 'r')
        code = sqlite3_bind_double(statement, parameter_number, *(const double *)value);
    else if (type == 't')
        code = sqlite3_bind_text(statement, parameter_number, *(const char *const *)value, -1,
                                 SQLITE_STATIC);
    else if (type == 'b')
        code = sqlite3_bind_blob64(statement, parameter_number, blob->bytes, blob->length,
                                   SQLITE_STATIC);
    else if (type == 'h' && digest_is_set(value))
        code = sqlite3_bind_text(statement, parameter_number, format_digest(value).text, -1,
                                 SQLITE_TRANSIENT);
    else
        code = sqlite3_bind_null(statement, parameter_number);
    check_result(cursor.catalog, code);
}

void read_field(row_cursor cursor, int column, char type, void *value) {
    sqlite3_stmt *row = cursor.statement;
    bool is_null = type != 'i' && sqlite3_column_type(row, column) == SQLITE_NULL;
    if (type == 'i' || type == 'o') {
        *(int64_t *)value = is_null ? -1 : sqlite3_column_int64(row, column);
    } else if (type == 'r') {
        *(double *)value = sqlite3_column_double(row, column);
    } else if (type == 'b') {
        const uint8_t *bytes = sqlite3_column_blob(row, column);
        *(byte_span *)value = (byte_span){bytes, bytes ? sqlite3_column_bytes(row, column) : 0};
    } else {
        const char *string = (const char *)sqlite3_column_text(row, column);
        check_result(cursor.catalog, string || is_null ? SQLITE_OK : SQLITE_NOMEM);
        if (type == 't')
            *(const char **)value = string;
        else
            *(digest *)value = parse_digest(string ? string : "");
    }
}

row_cursor catalog_query(catalog *self, const char *sql, const char *types, ...) {
    row_cursor cursor = {self, self->status == VIDX_OK ? prepare_statement(self, sql) : nullptr};
    self->pinned_statement_count++;
    va_list arguments;
    va_start(arguments);
    for (int i = 0; types[i]; i++)
        bind_field(cursor, i + 1, types[i],
                   types[i] == 'i'   ? (const void *)&(int64_t){va_arg(arguments, int64_t)}
                   : types[i] == 'r' ? (const void *)&(double){va_arg(arguments, double)}
                   : types[i] == 't'
                       ? (const void *)&(const char *){va_arg(arguments, const char *)}
                       : va_arg(arguments, const void *));
    va_end(arguments);
    return cursor;
}

bool catalog_step(row_cursor cursor) {
    if (cursor.catalog->status != VIDX_OK)
        return false;
    int code = sqlite3_step(cursor.statement);
    return check_result(cursor.catalog, code) && code == SQLITE_ROW;
}

int64_t fetch_integer(row_cursor cursor) {
    return catalog_step(cursor) ? sqlite3_column_int64(cursor.statement, 0) : 0;
}
