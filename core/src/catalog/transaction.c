/* A catalog's transactions, and the operations on the entire file. */
#include "base/call.h"
#include "base/clock.h"
#include "base/files.h"
#include "catalog/internal.h"
#include "catalog/migrations.h"
#include "catalog/statements.h"
#include "catalog/vfs.h"

#include <math.h>
#include <unistd.h>

/* WAL recovery and the last checkpoint exclude other connections briefly, so even a lower
 * index.lock_timeout waits this long. */
constexpr double MIN_TIMEOUT_SECONDS = 1;
constexpr unsigned RETRY_DELAY_MICROSECONDS = 2000;

catalog_version catalog_get_version(catalog *self) {
    if (self->has_version)
        return self->version;
    row_cursor cursor =
        catalog_query(self,
                      "SELECT generation, max(generation,"
                      " (SELECT ifnull(max(position), 0) FROM tail),"
                      " (SELECT ifnull(max(position), 0) FROM removals)) FROM state",
                      "");
    if (!catalog_step(cursor)) {
        record_status(self, fail_corrupt_catalog("the table 'state' has no row"));
        return (catalog_version){-1, -1};
    }
    self->version = (catalog_version){sqlite3_column_int64(cursor.statement, 0),
                                      sqlite3_column_int64(cursor.statement, 1)};
    self->has_version = true;
    return self->version;
}

void abort_transaction(catalog *self) {
    reset_statements(self);
    bool is_open = self->database && !sqlite3_get_autocommit(self->database);
    /* Closing rolls back too. A private WAL index would keep the owner from deleting the WAL. */
    if ((is_open && sqlite3_exec(self->database, "ROLLBACK", nullptr, nullptr, nullptr)) ||
        (self->is_read_only && (!self->wal_index || self->status != VIDX_OK)))
        close_connection(self);
}

static vidx_status inspect_files(catalog *self, bool write) {
    if (self->options.has_history)
        return history_inspect_files(self, write);
    return self->database ? VIDX_OK : catalog_check_identity(self);
}

void start_transaction(catalog *self, bool write) {
    self->status = VIDX_OK;
    self->has_version = self->has_failed_sync = false;
    self->is_writing = write;
    if (write && self->is_read_only)
        close_connection(self);
    /* Inspects again after connecting, since the last connection to close may change the files. */
    while (record_status(self, inspect_files(self, write)) && !self->database) {
        open_connection(self, write);
        if (self->status != VIDX_OK)
            break;
    }
    CATALOG_RUN(self, write ? "BEGIN IMMEDIATE" : "BEGIN", "");
    if (self->status == VIDX_OK && self->options.has_history)
        record_status(self, history_check_version(self));
    if (self->status == VIDX_OK && write)
        record_status(self, history_prepare_write(self));
}

static vidx_status wait_unlocked(catalog *self, call_context *context) {
    unsigned depth = self->lock_depth;
    for (unsigned i = 0; i < depth; i++)
        catalog_unlock(self);
    usleep(RETRY_DELAY_MICROSECONDS);
    vidx_status status = call_poll(context);
    for (unsigned i = 0; i < depth; i++)
        catalog_lock(self);
    return status;
}

static void retry_while_busy(catalog *self, bool write) {
    double timeout = fmax(self->options.lock_timeout, MIN_TIMEOUT_SECONDS);
    double deadline = get_monotonic_seconds() + timeout;
    call_context context;
    call_start(&context, 1, VIDX_SCALAR, self->options.observer);
    call_begin_phase(&context, "waiting for the catalog", 0);
    while (self->status == VIDX_BUSY) {
        abort_transaction(self);
        vidx_status status = wait_unlocked(self, &context);
        if (status == VIDX_OK && get_monotonic_seconds() >= deadline)
            status =
                fail(VIDX_BUSY, "another program locked %s for %g seconds (index.lock_timeout)",
                     self->path, timeout);
        self->status = VIDX_OK;
        if (!record_status(self, status))
            return;
        start_transaction(self, write);
    }
}

void catalog_begin(catalog *self, bool write) {
    catalog_lock(self);
    if (self->pin_source) {
        resume_pinned_transaction(self);
        return;
    }
    bool was_connected = self->database != nullptr;
    start_transaction(self, write);
    /* If this connection's WAL was deleted, other connections may have started a new one. */
    if (self->status == VIDX_CORRUPT && was_connected) {
        close_connection(self);
        self->was_replaced = true;
        start_transaction(self, write);
    }
    if (self->status == VIDX_BUSY)
        retry_while_busy(self, write);
}

void catalog_migrate(catalog *writer, int version) {
    if (writer->status == VIDX_OK)
        check_result(writer, apply_migrations(writer->database, catalog_migrations, version));
}

int copy_database(sqlite3 *source, sqlite3 *destination) {
    sqlite3_backup *backup = sqlite3_backup_init(destination, "main", source, "main");
    if (!backup)
        return sqlite3_errcode(destination);
    int code = sqlite3_backup_step(backup, -1);
    sqlite3_backup_finish(backup);
    return code;
}

static vidx_status finish_call(catalog *self, vidx_status status) {
    if (self->status != VIDX_OK)
        status = fail(self->status, "%s", self->message.text);
    if (!self->pin_source)
        abort_transaction(self);
    catalog_unlock(self);
    return status;
}

vidx_status catalog_end(catalog *self, vidx_status status) {
    reset_statements(self);
    if (self->wal_index && vfs_has_lost_wal_index(self->database))
        record_status(self, fail(VIDX_CORRUPT, "%s-shm: " MAPPING_FAULT_MESSAGE, self->path));
    if (self->pin_source) {
        move_to_memory_if_due(self);
    } else if (status == VIDX_OK) {
        CATALOG_RUN(self, "COMMIT", "");
        if (self->status == VIDX_OK && self->is_writing)
            history_record_commit(self); /* the next write retries, and reports a failure */
    }
    return finish_call(self, status);
}

vidx_status catalog_copy(catalog *self, const char *path) {
    int descriptor;
    sqlite3 *copy;
    TRY(self->status);
    TRY(create_file_like(self->path, path, &descriptor));
    close(descriptor);
    int code = vfs_open_database(path, SQLITE_OPEN_READWRITE, &copy);
    if (code == SQLITE_OK)
        code = sqlite3_exec(copy, "PRAGMA journal_mode = OFF; PRAGMA synchronous = FULL", nullptr,
                            nullptr, nullptr);
    if (code == SQLITE_OK)
        code = copy_database(self->database, copy);
    sqlite3_close(copy);
    TRY(self->status); /* a page may have differed from the mirror's */
    int error_number = vfs_take_errno();
    if (code == SQLITE_DONE)
        return VIDX_OK;
    return fail(code == SQLITE_NOMEM || error_number == ENOMEM ? VIDX_NO_MEMORY : VIDX_IO_ERROR,
                "cannot copy %s to %s: %s", self->path, path,
                error_number ? describe_errno(error_number) : sqlite3_errstr(code));
}

vidx_status catalog_disable_wal(catalog *self) {
    catalog_begin(self, false);
    self->wal_index = nullptr;
    execute_sql(self, "COMMIT; PRAGMA journal_mode = DELETE; BEGIN");
    return catalog_end(self, VIDX_OK);
}

vidx_status catalog_vacuum(catalog *self) {
    catalog_begin(self, true);
    reset_statements(self);
    if (execute_sql(self, "COMMIT; VACUUM"))
        record_status(self, history_record_commit(self));
    return finish_call(self, VIDX_OK);
}

vidx_status catalog_truncate_wal(catalog *self, bool *is_truncated) {
    catalog_begin(self, true);
    reset_statements(self);
    vidx_status status = VIDX_OK;
    if (execute_sql(self, "COMMIT") && self->wal_index)
        status = history_checkpoint(self, SQLITE_CHECKPOINT_TRUNCATE);
    *is_truncated = status == VIDX_OK;
    return finish_call(self, status == VIDX_BUSY ? VIDX_OK : status);
}
