/* A catalog that stays in one read transaction. */
#include "catalog/internal.h"
#include "catalog/statements.h"
#include "catalog/vfs.h"

/* Below this many statements, even a small catalog is not worth copying. */
constexpr uint64_t MIN_PINNED_STATEMENTS = 256;

static void move_connection(catalog *from, catalog *to) {
    to->database = from->database;
    to->wal_index = from->wal_index;
    to->is_read_only = from->is_read_only;
    memcpy(to->statements, from->statements, sizeof to->statements);
    vfs_set_read_validator(to->database, history_validate_read, to);
    from->database = nullptr;
    from->wal_index = nullptr;
    memset(from->statements, 0, sizeof from->statements);
}

/* Opening a connection takes longer than most searches, so it is reused. */
static void return_connection(void *resource) {
    catalog *self = resource, *pin_source = self->pin_source;
    catalog_lock(self);
    abort_transaction(self);
    catalog_lock(pin_source);
    if (self->wal_index && !pin_source->database && pin_source->epoch == self->epoch &&
        pin_source->stamp == self->stamp)
        move_connection(self, pin_source);
    catalog_unlock(pin_source);
    catalog_unlock(self);
}

static vidx_status open_pinned(catalog *self, memory_arena *arena, catalog **pinned) {
    int64_t page_count = fetch_integer(catalog_query(self, "PRAGMA page_count", ""));
    TRY(self->status);
    TRY(catalog_open(arena, &self->options, pinned));
    catalog *copy = *pinned;
    copy->pinned_page_count = (uint64_t)page_count;
    copy->pin_source = self;
    copy->opened_file = self->opened_file;
    copy->has_version = self->has_version;
    copy->version = self->version;
    copy->mark = self->mark;
    copy->stamp = self->stamp;
    copy->epoch = self->epoch;
    if (self->validates_pages)
        TRY(mirror_open(&copy->mirror, false));
    copy->validates_pages = copy->mirror.descriptor >= 0;
    return arena_defer(arena, return_connection, copy);
}

vidx_status catalog_pin(catalog *self, memory_arena *arena, catalog **pinned) {
    vidx_status status = open_pinned(self, arena, pinned);
    if (status != VIDX_OK)
        return catalog_end(self, status);
    reset_statements(self);
    move_connection(self, *pinned);
    catalog_unlock(self);
    return VIDX_OK;
}

void resume_pinned_transaction(catalog *self) {
    self->status = VIDX_OK;
    if (!self->database || (!self->is_in_memory && sqlite3_get_autocommit(self->database)))
        record_status(self, fail(VIDX_IO_ERROR,
                                 "the snapshot of %s was ended by a fork or an earlier failure",
                                 self->options.directory));
}

/* A pinned transaction prevents WAL reuse, and so blocks vidx_compact. Once its statements have
 * cost as much as copying the catalog, it continues on a copy in memory. */
void move_to_memory_if_due(catalog *self) {
    if (self->is_in_memory || self->status != VIDX_OK ||
        self->pinned_statement_count < self->pinned_page_count + MIN_PINNED_STATEMENTS)
        return;
    self->pinned_statement_count = 0;
    sqlite3 *copy;
    if (sqlite3_open(":memory:", &copy) != SQLITE_OK ||
        copy_database(self->database, copy) != SQLITE_DONE) {
        sqlite3_close(copy);
        return;
    }
    close_connection(self);
    self->database = copy;
    self->is_in_memory = true;
    configure_connection(self);
}

void catalog_add_pin_cost(catalog *self, uint64_t result_count) {
    catalog_lock(self);
    self->pinned_statement_count += result_count;
    if (self->database)
        move_to_memory_if_due(self);
    catalog_unlock(self);
}
