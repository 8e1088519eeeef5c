/* An immutable view of an index at one commit. Its files are opened on demand, and are shared with
 * later snapshots. */
#pragma once

#include "plugin/host.h"
#include "storage/item_file.h"

/* The single row of the table `state`, with the journal applied. schema.item_type is 0 until the
 * first add. */
typedef struct index_state {
    int64_t generation, sequence; /* see catalog_version */
    int64_t highest_id;
    vidx_schema schema;
    digest development_hash;
    const char *root; /* relative to the index; or null */
    asset model;
    uint64_t trained_items;
    /* Items added since training. Negative until all items of the training set are committed. */
    int64_t fresh_items;
} index_state;

/* Consecutive rows with the same group and ingest task: one row of the table `spans`. */
typedef struct row_range {
    uint32_t first_row, row_count;
    const char *group; /* or null */
    int64_t task_id;   /* or 0 */
} row_range;

typedef struct opened_model {
    ref_counted header;
    vidx_file file;
    const mapping *mapping;
} opened_model;

typedef struct opened_segment {
    ref_counted header;
    atomic_bool has_items, has_file;
    const opened_model *held_model;
    item_table table;
    vidx_file file;
    const mapping *mapping; /* of `file` */
} opened_segment;

/* A segment, or the write buffer. */
typedef struct segment_entry {
    int64_t id; /* in the table `segments`; 0 for the write buffer */
    item_file_record item_file;
    asset segment_file;
    const digest *checkpoints; /* hash checkpoints of `segment_file` */
    double misfit;
    row_range *ranges;
    size_t range_count;
    uint64_t *live; /* null if nothing is deleted */
    uint32_t live_count;
    ref_counted *live_owner; /* set if `live` has removals that are only in the journal */
    uint64_t live_serial;    /* of the snapshot that allocated `live` */
    opened_segment *opened;
    vidx_segment view; /* passed to the backend */
} segment_entry;

typedef enum load_flags {
    LOAD_CATALOG = 0,
    LOAD_ITEMS = 1,        /* the item files */
    LOAD_BACKEND = 2,      /* the backend and its model, once the index has a schema */
    LOAD_BUFFER_CODES = 4, /* the write buffer's codes; request only through LOAD_SEGMENTS */
    LOAD_SEGMENTS = 8 | LOAD_BUFFER_CODES | LOAD_ITEMS | LOAD_BACKEND,
} load_flags;

/* The write buffer's columns, shared by the snapshots of a generation. Each snapshot reads its own
 * prefix, and only the newest appends. */
typedef struct buffer_rows {
    uint32_t capacity;
    int64_t *ids, *sequences;
    uint8_t *vectors;
} buffer_rows;

/* The backend's quantized codes of the write buffer. The backend chooses their layout, so they grow
 * in place only while one snapshot refers to them. */
typedef struct buffer_codes {
    ref_counted header;
    uint32_t row_count, capacity;
    uint8_t *bytes;
} buffer_codes;

/* State shared by the snapshots of one generation. Only the holder of the handle's load_lock writes
 * a member, and then publishes it by setting its flag in `loaded`. */
typedef struct generation_state {
    ref_counted header;
    atomic_uint loaded;
    backend_instance instance;
    _Atomic(opened_model *) model;
} generation_state;

typedef struct snapshot {
    ref_counted header;
    uint64_t serial; /* distinct within the process */
    generation_state *shared;
    index_state state;
    settings stored;
    segment_entry *entries; /* the segments, oldest first, then the write buffer */
    size_t entry_count;     /* includes the write buffer only if it has live items */
    size_t segment_count;
    uint64_t live_count;
    buffer_rows buffer;
    buffer_codes *codes;
    size_t journaled_removal_count;
    atomic_bool has_buffer_codes; /* written under the catalog's lock, as `codes` is */
    vidx_snapshot view;           /* passed to the backend */
} snapshot;

typedef struct item_location {
    uint32_t entry, row; /* `entry` is an index into snapshot.entries */
} item_location;

typedef struct removed_row {
    int64_t id;
    item_location location;
} removed_row;

/* Holds a new reference to a ref_counted object until `arena` is freed. */
static inline vidx_status retain_until_freed(memory_arena *arena, void *object) {
    return arena_defer(arena, release_reference, retain_reference(object));
}

/* Fails if a mapped file was truncated or became unreadable. Call after reading the files. */
vidx_status snapshot_check_mappings(const snapshot *self);

/* Lists the item files, the segment files and the model. */
vidx_status snapshot_list_assets(const snapshot *self, memory_arena *arena, asset **files,
                                 size_t *count);
/* Lists the hashes of the same files, sorted. */
vidx_status snapshot_list_hashes(const snapshot *self, memory_arena *arena, digest_list *hashes);

/* Returns whether a live item has `id`, and sets *location if so. Needs LOAD_ITEMS. */
bool snapshot_find(const snapshot *self, int64_t id, item_location *location);

/* Gets the verified data of one item. Needs LOAD_ITEMS. */
vidx_status snapshot_get_item(const snapshot *self, item_location location, byte_span *item);
const row_range *snapshot_get_range(const snapshot *self, item_location location);

const row_range *find_row_range(const segment_entry *self, uint32_t row);
uint32_t count_live_rows(const segment_entry *self, uint32_t first_row, uint32_t row_count);
