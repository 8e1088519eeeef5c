/* The content-addressed store: immutable files under assets/, each named by its SHA-256. */
#pragma once

#include "base/call.h"
#include "base/mapping.h"
#include "storage/pending_files.h"

typedef struct asset {
    digest hash;
    uint64_t length;
} asset;

/* "assets/<2 hex>/<sha256>" */
typedef struct asset_name {
    char text[sizeof "assets/ab/" + sizeof(hex_digest)];
} asset_name;

asset_name get_asset_name(const digest *hash);

/* For a non-empty index: returns VIDX_IO_ERROR if assets/ is missing, empty or a dangling link. The
 * readers here check this before they report a file as missing. */
vidx_status assets_check_reachable(const char *index_path);

/* A missing file is VIDX_CORRUPT. */
vidx_status asset_stat(const char *index_path, const digest *hash, asset *file,
                       struct timespec *modified);

/* Maps the file until the arena is freed. A missing file or a wrong length is VIDX_CORRUPT. */
vidx_status asset_map(memory_arena *arena, const char *index_path, const asset *file,
                      const uint8_t **bytes);
/* Reads a file, truncated or zero-padded to file->length. A missing file is VIDX_CORRUPT. */
vidx_status asset_read_partial(memory_arena *arena, const char *index_path, const asset *file,
                               uint8_t **bytes);
/* Requests huge pages for a mapping of which most will be read, in random order. */
void asset_advise_random_access(const asset *file, const uint8_t *bytes);
vidx_status asset_check_hash(const asset *file, const uint8_t *bytes);

/* A hash checkpoint is the SHA-256 state after each block of CHECKPOINT_INTERVAL_BYTES except the
 * last. Checkpoints let threads verify blocks in parallel; the last block must yield file->hash. */
constexpr size_t CHECKPOINT_INTERVAL_BYTES = 8 << 20;
static inline size_t count_hash_checkpoints(const asset *file) {
    return file->length ? (file->length - 1) / CHECKPOINT_INTERVAL_BYTES : 0;
}
vidx_status asset_check_in_parallel(call_context *context, const asset *file,
                                    const digest *checkpoints, const uint8_t *bytes);
/* As asset_check_hash, for a file that is not mapped. The error message names the file. */
vidx_status asset_check(const char *index_path, const asset *file);

/* Prefixes the current error message with the file's name, and "is corrupt" for VIDX_CORRUPT. */
vidx_status add_asset_context(vidx_status status, const digest *hash);

/* Fails if the mapped file was truncated or became unreadable. */
vidx_status asset_check_mapping(const asset *file, const mapping *file_mapping);

/* Requires the writer's lock. An index has only one asset_writer at a time. */
typedef struct asset_writer {
    vidx_writer writer;
    call_context *call;
    const char *index_path, *temporary_path;
    int descriptor;
    uint8_t *buffer;
    size_t buffered_length;  /* bytes in `buffer` */
    uint64_t flushed_length; /* bytes written to the file */
    hasher file_hasher;
    bool defers_hashing; /* while set, the owner must add the written bytes to `file_hasher` */
    /* Unused while `defers_hashing` is set: */
    memory_arena *arena;
    digest *checkpoints;
    size_t checkpoint_count;
    vidx_status status;
} asset_writer;

/* Creates a temporary file, which arena_free deletes unless it has been published. */
vidx_status asset_create(memory_arena *arena, call_context *context, const char *index_path,
                         asset_writer *output);
vidx_status asset_write(asset_writer *output, const void *bytes, size_t length);
/* Maps what has been written so far. */
vidx_status asset_map_written(memory_arena *arena, asset_writer *output, const uint8_t **bytes);

/* The directories that have new entries. Syncing them together takes only one commit of the file
 * system's journal. */
typedef struct unsynced_directories {
    bool has_any, subdirectories[UINT8_MAX + 1];
} unsynced_directories;

/* Returns false if any directory could not be synced. */
bool assets_sync_directories(const char *index_path, unsynced_directories *unsynced);

/* The next three functions add a new file to `pending`, unless that is null. They replace an
 * existing file that does not match its hash. */

/* Syncs the file and links it under its hash. */
vidx_status asset_publish(asset_writer *output, asset *published, pending_files *pending,
                          unsynced_directories *unsynced);

/* Stores `bytes` under file->hash. Without `checks_hash` they may be a partly repaired copy. */
vidx_status asset_store_copy(call_context *context, const char *index_path, const asset *file,
                             const uint8_t *bytes, bool checks_hash, pending_files *pending,
                             unsynced_directories *unsynced);

/* Hard-links a file of the index `from` into `to`, or else moves it if `may_move` is set. */
vidx_status asset_share(const char *from, const char *to, const asset *file, bool may_move,
                        pending_files *pending, unsynced_directories *unsynced);

/* Creates assets/ if it is missing, since copying tools may omit an empty directory. */
vidx_status assets_get_directory(memory_arena *arena, const char *index_path,
                                 const char **directory);

/* Lists the file as pending, so that it is deleted unless a commit refers to it. */
vidx_status add_gc_candidate(pending_files *pending, const asset *file);

vidx_status asset_delete(const char *index_path, const digest *hash);
