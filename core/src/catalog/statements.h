/* Running SQL statements. This header is private to catalog/. */
#pragma once

#include "catalog/catalog.h"

/* The lists start with a comma, so `empty` has tokens only if tables.h is not included. */
#define STRINGIFY_REST(empty, ...) empty #__VA_ARGS__
#define STRINGIFY_LIST(...) STRINGIFY_REST(__VA_ARGS__)
#define LIST_NAME(type, name) , name
// clang-format off
#define LIST_PARAMETER(type, name) , :name
// clang-format on
/* "id, name, source" */
#define COLUMN_NAMES(table) STRINGIFY_LIST(COLUMNS_##table(LIST_NAME))
#define COLUMN_PARAMETERS(table) STRINGIFY_LIST(COLUMNS_##table(LIST_PARAMETER))

/* An SQL condition that is true, or else fails the statement with VIDX_CORRUPT. Put it after any
 * "column = ?": SQLite passes it the parameter in place of that column, unless it is "+column". */
#define CHECKSUM_VALID(table) " verify_checksum('" #table "', checksum, " COLUMN_NAMES(table) ")"
#define UPDATE_CHECKSUM(table) "UPDATE " #table " SET checksum = checksum(" COLUMN_NAMES(table) ")"

#define SELECT_ROWS(table, condition)                                                              \
    "SELECT " COLUMN_NAMES(table) " FROM " #table " WHERE " condition " AND" CHECKSUM_VALID(table)
#define INSERT_ROW(verb, table)                                                                    \
    verb " INTO " #table " (" COLUMN_NAMES(table) ", checksum) VALUES (" COLUMN_PARAMETERS(        \
        table) ", checksum(" COLUMN_PARAMETERS(table) "))"

/* `sql` is a literal, whose statement is cached. `types` has a letter for each argument: i
 * (int64_t), r (double), t (string), h (const digest *) or b (const byte_span *). */
row_cursor catalog_query(catalog *self, const char *sql, const char *types, ...);
/* Returns whether there is another row. */
bool catalog_step(row_cursor cursor);
#define CATALOG_RUN(self, ...) ((void)catalog_step(catalog_query(self, __VA_ARGS__)))

/* Returns the first column of the next row, or 0 if there is none. */
int64_t fetch_integer(row_cursor cursor);

/* `type` is one of the letters of catalog_query or o (optional integer), and `value` points to a
 * field of that type. */
void bind_field(row_cursor cursor, int parameter_number, char type, const void *value);
void read_field(row_cursor cursor, int column, char type, void *value);
