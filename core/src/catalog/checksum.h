/* Row checksums. SQLite detects corruption of page structure, but not of values. */
#pragma once

#include <sqlite3.h>

/* Defines the SQL functions checksum(values...) and verify_checksum(table, checksum, values...). */
int checksum_register(sqlite3 *database);
