/* The mirror: a page-for-page copy of the catalog, which needs no WAL. Comparison with it detects a
 * corrupt or outdated page of the catalog file, and vidx_repair restores the catalog from it.
 *
 * Each commit's pages are copied from the WAL without a sync, and the mirror is synced before each
 * checkpoint. So even after a power failure, every page that is not in the WAL is identical in both
 * files, and the next writer copies the others again. */
#pragma once

#include "base/arena.h"
#include "catalog/wal.h"

#define MIRROR_FILE "mirror.db"

typedef struct mirror {
    const char *path, *temporary_path;
    int descriptor; /* or -1 */
    bool is_writable;
    /* The frames that this connection has copied: */
    uint64_t salt;
    uint32_t frame_count, page_count;
} mirror;

vidx_status mirror_init(memory_arena *arena, const char *index_path, mirror *self);

/* Leaves the descriptor at -1 if the file does not exist. */
vidx_status mirror_open(mirror *self, bool writable);
void mirror_close(mirror *self);
bool mirror_is_unlinked(const mirror *self);

/* Whether the mirror has these bytes at `offset`. */
bool mirror_has_bytes(const mirror *self, const void *bytes, size_t length, uint64_t offset);
bool mirror_equals_file(const mirror *self, int descriptor);

/* Whether this connection has copied every frame. */
bool mirror_is_current(const mirror *self, const wal_state *wal);
/* Copies the pages of the frames that are not yet mirrored. An invalid frame is VIDX_CORRUPT. */
vidx_status mirror_update(mirror *self, const wal_state *wal);
vidx_status mirror_sync(const mirror *self);

/* Atomically replaces the mirror with a synced copy of a database file and its WAL. The caller
 * syncs the directory. */
vidx_status mirror_replace(mirror *self, const char *database_path, int database_descriptor,
                           const wal_state *wal);
