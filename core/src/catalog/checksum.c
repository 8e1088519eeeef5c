#include "catalog/checksum.h"

#include "base/hash.h"

/* docs/formats.md defines the encoding. */
static int64_t compute_checksum(sqlite3_value **values, int count) {
    hasher state = hash_start();
    for (sqlite3_value **value = values; value < values + count; value++) {
        uint8_t prefix[9] = {(uint8_t)sqlite3_value_type(*value)};
        const void *bytes = nullptr;
        if (*prefix == SQLITE_FLOAT) {
            vidx_put_f64(prefix + 1, sqlite3_value_double(*value) + 0.0); /* -0 is stored as 0 */
        } else if (*prefix == SQLITE_INTEGER) {
            vidx_put_u64(prefix + 1, (uint64_t)sqlite3_value_int64(*value));
        } else {
            bytes = sqlite3_value_blob(*value);
            vidx_put_u64(prefix + 1, (uint64_t)sqlite3_value_bytes(*value));
        }
        hash_add(&state, prefix, sizeof prefix);
        if (bytes)
            hash_add(&state, bytes, vidx_get_u64(prefix + 1));
    }
    return (int64_t)vidx_get_u64(hash_finish(&state).bytes);
}

static void return_checksum(sqlite3_context *context, int count, sqlite3_value **values) {
    sqlite3_result_int64(context, compute_checksum(values, count));
}

static void verify_checksum(sqlite3_context *context, int count, sqlite3_value **values) {
    if (count > 2 && compute_checksum(values + 2, count - 2) == sqlite3_value_int64(values[1])) {
        sqlite3_result_int(context, true);
        return;
    }
    char message[80];
    snprintf(message, sizeof message, "a row of '%s' does not match its checksum",
             count ? (const char *)sqlite3_value_text(values[0]) : "");
    sqlite3_result_error(context, message, -1);
    sqlite3_result_error_code(context, SQLITE_CORRUPT);
}

int checksum_register(sqlite3 *database) {
    int flags = SQLITE_UTF8 | SQLITE_DIRECTONLY;
    int code = sqlite3_create_function(database, "checksum", -1, flags, nullptr, return_checksum,
                                       nullptr, nullptr);
    return code == SQLITE_OK ? sqlite3_create_function(database, "verify_checksum", -1, flags,
                                                       nullptr, verify_checksum, nullptr, nullptr)
                             : code;
}
