/* The commit mark: a small file that records the latest commit outside the catalog, to detect a
 * catalog that was rolled back. docs/formats.md gives the layout.
 *
 * The mark is overwritten after each commit without a sync, so after a power failure it may be
 * older than the catalog, but never newer. Only the holder of the writer's lock, or the last
 * connection, writes it. */
#pragma once

#include "base/mapping.h"

#define MARK_FILE "commit.mark"

enum mark_flags {
    MARK_WAL_IN_USE = 1,    /* without it, a WAL that has another salt belongs to another catalog */
    MARK_CHECKPOINTING = 2, /* vidx is changing the catalog file, so catalog_stamp is out of date */
    MARK_BACKUP = 4,        /* vidx_backup wrote the index, and nothing has written to it since */
};

typedef struct commit_mark {
    char magic[8];
    uint32_t format_version, flags;
    int64_t sequence, highest_id;
    uint64_t revision;      /* increases with each write; 0 if there is no mark */
    uint64_t index_id;      /* shared by an index and its backups */
    uint64_t catalog_stamp; /* of the catalog file, as vidx last left it */
    uint64_t epoch;         /* changes when vidx accepts a catalog file with another stamp */
    uint64_t wal_salt, wal_frame_count;
    uint64_t checksum;
} commit_mark;

/* The file is mapped, so that reading the mark takes no system call. */
typedef struct mark_file {
    const char *path, *catalog_path;
    int descriptor; /* for writing, or -1 */
    mapping mapping;
    unsigned fork_count; /* when it was mapped */
} mark_file;

vidx_status mark_file_init(memory_arena *arena, const char *index_path, mark_file *self);

/* The next use reopens the path. */
void mark_file_close(mark_file *self);

/* A mark that is missing or does not match its checksum reads as all zeros. */
vidx_status mark_read(mark_file *self, commit_mark *mark);

/* Returns the revision currently in the file, or 0 if the file is not open. */
uint64_t mark_peek_revision(const mark_file *self);

/* Increments mark->revision and writes the mark. Creates the file if it is missing. */
vidx_status mark_write(mark_file *self, commit_mark *mark, bool syncs);

/* Returns the index_id of an index that was stored without a mark. */
uint64_t derive_index_id(const char *index_path);
