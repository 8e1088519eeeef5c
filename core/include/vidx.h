/* libvidx: durable indexes of vectors and photos.
 *
 * These rules apply to every declaration, unless its comment says otherwise.
 *
 * Errors. A function that fails returns a vidx_status other than VIDX_OK, sets the message of
 * vidx_last_error, and leaves its outputs unspecified. Any function that returns a status can
 * return VIDX_NO_MEMORY. Any that accesses an index can also return VIDX_IO_ERROR, VIDX_CORRUPT,
 * VIDX_UNSUPPORTED_VERSION, VIDX_CANCELLED (see vidx_observer), and VIDX_BAD_CONFIG or
 * VIDX_BAD_PLUGIN if a plugin that it needs is missing or faulty. Comments list only other errors.
 *
 * Writers. A function marked "Writer" holds the index's writer lock, which excludes other writers
 * in all threads and processes, but no reader. It returns VIDX_BUSY if it waits longer than the
 * setting index.lock_timeout, in seconds, and VIDX_BAD_CONFIG for a read-only handle. Each of its
 * commits is atomic and durable. Every other function reads the latest commit.
 *
 * Threads. A handle may be used from several threads at once, and remains usable in a child after
 * fork. No object may be released while another thread uses it. Callbacks run on the calling
 * thread, and receive `user_data` unchanged. If a callback returns a status other than VIDX_OK, the
 * function stops and returns that status. Nothing depends on the program's locale.
 *
 * Ownership. Pointers must not be NULL. Arguments are borrowed for the duration of the call, and a
 * callback's arguments are valid until it returns. Strings are NUL-terminated.
 *
 * Options. In a struct that starts with `size`, set `size` to sizeof the struct, so that later
 * versions can append fields. A field that is zero has its default. An invalid `size`, or a
 * non-zero field that this version lacks, is VIDX_BAD_CONFIG.
 *
 * Terms. An *item* is one vector or one set of local features. It has an id from 0 to 2^63-1 (a
 * negative id is VIDX_BAD_INPUT), an optional unique name, and an optional group. A *photo* is a
 * source file from which the index's extractor plugin computes an item; its name is its path under
 * the index's *root* directory. An item's *original* is its stored, unquantized data. A *segment*
 * is an immutable batch of items that the backend plugin has indexed. Small adds go to a *write
 * buffer* instead. The *catalog* is the SQLite database that lists all of these. */
#ifndef VIDX_H
#define VIDX_H

#include <vidx/types.h>

/* Marks an exported function whose result must be checked. */
#define VIDX_API VIDX_NODISCARD VIDX_EXPORT

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the library's version, such as "0.1.0", as a static string. */
VIDX_EXPORT const char *vidx_version(void);

/* Returns the message of this thread's latest failure. The library owns the string, and the
 * thread's next call may overwrite it. */
VIDX_EXPORT const char *vidx_last_error(void);

/* Returns a static string: "corrupt" for VIDX_CORRUPT and so on, or "unknown". */
VIDX_EXPORT const char *vidx_status_name(vidx_status status);

/* ---- Configuration ---- */

/* A list of settings. A later value of a key overrides an earlier one, and values are validated
 * when they are used. Threads may share a config while none of them modifies it. */
typedef struct vidx_config vidx_config;

/* Creates an empty config. Release *config with vidx_config_free. */
VIDX_API vidx_status vidx_config_new(vidx_config **config);

/* Adds the settings of the INI file `ini_path`. A syntax error is VIDX_BAD_CONFIG, and an
 * unreadable file is an error too. */
VIDX_API vidx_status vidx_config_load(vidx_config *config, const char *ini_path);

/* Copies one setting, such as "index.metric". A key without a section is VIDX_BAD_CONFIG. */
VIDX_API vidx_status vidx_config_set(vidx_config *config, const char *section_dot_key,
                                     const char *value);

/* `config` may be NULL. Handles that were opened with it stay valid. */
VIDX_EXPORT void vidx_config_free(vidx_config *config);

/* Parses the section [llm], which belongs to the program: no index reads or stores it. Sets
 * values[i] to the setting or the default of parameters[i], for each i < `count`. The values'
 * strings point into `config` or `parameters`. An unknown key or an invalid value is
 * VIDX_BAD_CONFIG. */
VIDX_API vidx_status vidx_config_read_llm(const vidx_config *config,
                                          const vidx_parameter *parameters, uint32_t count,
                                          vidx_value *values);

/* Sets *path to the directory of the fetched model `name`, whether or not it exists. Release *path
 * with free. VIDX_BAD_CONFIG if neither XDG_DATA_HOME nor HOME is set. */
VIDX_API vidx_status vidx_model_folder(const char *name, char **path);

/* ---- Opening ---- */

/* The handle of an open index. */
typedef struct vidx_index vidx_index;

typedef enum vidx_open_mode {
    VIDX_READ,   /* read-only; VIDX_NOT_FOUND if there is no index */
    VIDX_WRITE,  /* VIDX_NOT_FOUND if there is no index */
    VIDX_CREATE, /* stores the config's settings; VIDX_EXISTS if there is an index */
    /* Creates the index if it is absent. vidx_close then deletes it if nothing was written. */
    VIDX_WRITE_OR_CREATE,
} vidx_open_mode;

/* Opens the index in the directory `path`. Release *index with vidx_close; it is NULL on failure.
 * `config` is copied, and may be NULL. VIDX_BAD_CONFIG if a setting is invalid, if a build-time
 * setting differs from the stored one, or if a new index's directory contains other files. */
VIDX_API vidx_status vidx_open(const char *path, vidx_open_mode mode, const vidx_config *config,
                               vidx_index **index);

/* `index` may be NULL. Close its snapshot handles first. */
VIDX_EXPORT void vidx_close(vidx_index *index);

/* Opens a read-only handle that stays at the latest commit of `index`, so that the hits, names and
 * originals of several calls agree. Set `is_searched` if it will be searched: it then also opens
 * the backend's files, before a writer can delete them. Release *snapshot with vidx_close promptly,
 * since vidx_compact may wait for it. It is not usable after fork. VIDX_BAD_CONFIG if `index` is
 * itself a snapshot handle. */
VIDX_API vidx_status vidx_open_snapshot(vidx_index *index, bool is_searched, vidx_index **snapshot);

/* Callbacks for progress and warnings. Either may be NULL. */
typedef struct vidx_observer {
    /* Called about 20 times a second during long operations. The unit of `done` and `total` depends
     * on `phase`, and `total` is 0 if it is unknown. Return false to end the call with
     * VIDX_CANCELLED. After a write's last commit, that cancels only the merging, and the write
     * succeeds. While the call loads files, a nested call that must load files is VIDX_BUSY. */
    bool (*progress)(void *user_data, const char *phase, uint64_t done, uint64_t total);
    /* A *notice* is a non-fatal warning: for example a skipped input, a photo without features, a
     * corrupt file, or a count of ignored files. */
    void (*notice)(void *user_data, const char *message);
    void *user; /* passed as `user_data` */
} vidx_observer;

/* Copies `observer` into the handle, or removes the observer if it is NULL. Not thread-safe: call
 * it before other threads use the handle. */
VIDX_EXPORT void vidx_observe(vidx_index *index, const vidx_observer *observer);

/* ---- Writing ---- */

/* Every pointer may be NULL. */
typedef struct vidx_add_options {
    uint32_t size;
    bool replace;       /* delete an item that has the same id or name, in the same commit */
    bool report_ids;    /* fill in vidx_add_report.ids */
    const int64_t *ids; /* one for each item; by default, ids follow the highest so far */
    size_t id_count;
    const char *const *names; /* one for each vector; photos are named by their paths */
    size_t name_count;
    const char *ids_path;   /* instead of `ids`: a text file with one id per line, or a .npy file */
    const char *names_path; /* instead of `names`: a text file with one name per line */
    const char *group;      /* of the new items; must not be empty */
    const char *root;       /* the root directory; by default, the inputs' common directory */
    const struct vidx_builder *builder; /* makes vidx_add_files build its segments remotely */
} vidx_add_options;

/* Counts of items. Filled in on failure too, since earlier commits are not undone. Release it with
 * vidx_report_free. */
typedef struct vidx_add_report {
    uint64_t added; /* includes `replaced` */
    uint64_t replaced;
    uint64_t unchanged; /* already in the index from an earlier add */
    uint64_t skipped;   /* unreadable files; each caused a notice */
    int64_t *ids;       /* with report_ids: the `added + unchanged` ids, in input order */
    /* The items are visible, but a directory could not be synced, so power loss may undo them. */
    bool published_not_durable;
} vidx_add_report;

/* Writer. Adds `count` row-major vectors of `dimension` floats, in one commit. `options` and
 * `report` may be NULL. Errors: VIDX_BAD_INPUT for another dimension than the index's, a non-finite
 * value, or a zero vector under cosine; VIDX_EXISTS for an id or name that is in use, without
 * `replace`; VIDX_LIMIT if the backend's capacity or the ids are exhausted. */
VIDX_API vidx_status vidx_add_vectors(vidx_index *index, const float *vectors, size_t count,
                                      uint32_t dimension, const vidx_add_options *options,
                                      vidx_add_report *report);

/* A directory that has an entry of this name is ignored when its parent is searched for inputs. */
#define VIDX_IGNORE_MARKER ".vidx-ignore"

/* Writer. Adds the `count` paths, which are vector files or photos, or directories of either, with
 * one commit for each segment. Rows and photos that are in the index are not added again, so
 * repeating an interrupted call resumes it. `options`, `report` and the errors are as for
 * vidx_add_vectors; a malformed vector file or a photo outside the root is VIDX_BAD_INPUT. */
VIDX_API vidx_status vidx_add_files(vidx_index *index, const char *const *paths, size_t count,
                                    const vidx_add_options *options, vidx_add_report *report);

/* Frees report->ids and sets it to NULL. The struct itself belongs to the caller. */
VIDX_EXPORT void vidx_report_free(vidx_add_report *report);

/* Writer. Copies the items, ids, names and groups of `source` into `index`, in one commit. Errors:
 * VIDX_EXISTS if `index` has ever had an add; VIDX_BAD_CONFIG if the extractor settings differ,
 * since nothing is extracted again; VIDX_BAD_INPUT or VIDX_LIMIT if the backend of `index` rejects
 * the items. */
VIDX_API vidx_status vidx_copy_items(vidx_index *index, vidx_index *source);

/* Items by id, by name, or by group. Setting more than one of the three is VIDX_BAD_CONFIG. */
typedef struct vidx_selection {
    const int64_t *ids;
    const char *const *names;
    size_t count; /* of `ids` or `names` */
    const char *group;
} vidx_selection;

/* Writer. Removes `items` in one commit, and sets *removed_count. An item that is not in the index
 * is no error, and is not counted. */
VIDX_API vidx_status vidx_remove(vidx_index *index, const vidx_selection *items,
                                 uint64_t *removed_count);

/* Writer. Merges small segments, purges removed items, and deletes unreferenced files. Also
 * VIDX_BUSY if a rebuild, a snapshot handle or another reader of the catalog outlasts the
 * timeout. */
VIDX_API vidx_status vidx_compact(vidx_index *index);

/* Writer, but holds the lock only for its last step. Retrains the model and rebuilds every segment
 * from the originals, and then switches to them in one commit. `config` may be NULL; its settings
 * override the stored ones, and may change the backend or the extractor. A new extractor reads
 * every photo again. Errors: VIDX_BAD_CONFIG for an invalid setting; VIDX_BAD_INPUT for a missing
 * or changed photo, or an item that the backend rejects; VIDX_LIMIT for the backend's capacity. */
VIDX_API vidx_status vidx_rebuild(vidx_index *index, const vidx_config *config);

/* Writer. Sets the root to `directory`: either the photos' new location, or an ancestor of the old
 * root, in which case their names gain a prefix. Errors: VIDX_BAD_CONFIG if the index has no root;
 * VIDX_BAD_INPUT if `directory` is neither. */
VIDX_API vidx_status vidx_set_root(vidx_index *index, const char *directory);

/* ---- Searching ---- */

/* An allow-list of ids. Any number of threads, searches and indexes may share one. */
typedef struct vidx_filter vidx_filter;

/* Copies the `count` ids, which need not exist. Release *filter with vidx_filter_free. */
VIDX_API vidx_status vidx_filter_new(const int64_t *ids, size_t count, vidx_filter **filter);

/* `filter` may be NULL. */
VIDX_EXPORT void vidx_filter_free(vidx_filter *filter);

/* Setting more than one kind of query is VIDX_BAD_CONFIG. An item is never its own result. */
typedef struct vidx_queries {
    uint32_t size;
    uint32_t dimension;          /* of `vectors` */
    const float *vectors;        /* row-major */
    const char *const *paths;    /* vector files, photos or directories */
    const char *const *texts;    /* for an extractor that embeds text */
    size_t count;                /* of `vectors`, `paths` or `texts` */
    const vidx_selection *items; /* indexed items as the queries */
    bool all_items;              /* every indexed item as a query */
    const void *file_bytes;      /* the content of one photo */
    size_t file_length;          /* in bytes */
} vidx_queries;

/* The groups that may be returned, relative to the query's. The group of a query that is not an
 * indexed item is vidx_search_options.group, which must then be set. */
typedef enum vidx_scope {
    VIDX_ANY_GROUP,
    VIDX_SAME_GROUP,
    VIDX_OTHER_GROUPS,
} vidx_scope;

#define VIDX_DEFAULT_K 10

/* Every pointer may be NULL. */
typedef struct vidx_search_options {
    uint32_t size;
    /* The *evidence* of a hit is the number of the query's features that match it. Only the metric
     * VIDX_EVIDENCE has one. */
    uint32_t min_evidence;
    uint64_t k;    /* hits per query; the default is VIDX_DEFAULT_K, or no limit with a radius */
    double radius; /* the worst score to return, if `has_radius` */
    bool has_radius;
    bool exclude_same_source; /* omit items whose source file has the same hash as the query's */
    vidx_scope scope;
    const char *group; /* return only items of this group; but see vidx_scope */
    vidx_filter *filter;
    const vidx_config *settings; /* query-time settings for this search */
} vidx_search_options;

/* An *answer* is the result of one query. */
typedef struct vidx_answer {
    uint64_t number;      /* the id of an indexed item, or else the query's index from 0 */
    const char *name;     /* an item's name, a file's path, a text, or NULL */
    const vidx_hit *hits; /* best first */
    size_t count;         /* of `hits` */
} vidx_answer;

/* A *receiver* is the result callback of a search. It is called once per query, in query order. */
typedef vidx_status (*vidx_receiver)(void *user_data, const vidx_answer *result);

typedef struct vidx_search_report {
    uint64_t skipped;    /* unreadable photos; each caused a notice */
    uint64_t considered; /* allowed items, summed over the queries, if the backend counts them */
    uint64_t evaluated;  /* how many of those were scored in full */
} vidx_search_report;

/* Runs all `queries` against one commit. `options` and `report` may be NULL. Errors: VIDX_BAD_INPUT
 * for a query that is invalid for the index; VIDX_NOT_FOUND for an unknown id or name in
 * queries->items; VIDX_BAD_CONFIG for an invalid option, such as a `k` above the backend's max_k.
 */
VIDX_API vidx_status vidx_search(vidx_index *index, const vidx_queries *queries,
                                 const vidx_search_options *options, vidx_receiver on_result,
                                 void *user_data, vidx_search_report *report);

/* ---- Pairs ---- */

/* Writer. Pairs each item with its best options->k hits, stores the pairs as a numbered run, and
 * sets *run to its number. After an interruption, the same call on the same items resumes that run.
 * Both items of a pair are in options->group, except with VIDX_OTHER_GROUPS, where one is. A photo
 * whose file is missing is omitted, with a notice. `options` may be NULL. A filter or another
 * invalid option is VIDX_BAD_CONFIG. */
VIDX_API vidx_status vidx_find_pairs(vidx_index *index, const vidx_search_options *options,
                                     uint64_t *run);

typedef struct vidx_pair {
    int64_t a, b;      /* ids; a < b */
    double score;      /* the better of the two directions */
    uint32_t evidence; /* the number of matching features */
    /* Whether `evidence` reaches the backend's threshold for a match that is not due to chance. */
    bool convincing;
    uint64_t first_run; /* the first run that found the pair since either item was last replaced */
} vidx_pair;

typedef vidx_status (*vidx_pair_visitor)(void *user_data, const vidx_pair *pair);

/* Calls `visitor` for each pair of `run`, ordered by (a, b). VIDX_NOT_FOUND unless `run` is the
 * latest run and is finished. */
VIDX_API vidx_status vidx_list_pairs(vidx_index *index, uint64_t run, vidx_pair_visitor visitor,
                                     void *user_data);

/* ---- Several machines ----
 * They must see the index and the inputs at the same paths, on storage that has hard links. */

/* The input of one segment. Exactly one of `photos` and `vector_file` is set. */
typedef struct vidx_batch {
    uint32_t size;
    uint32_t count;            /* of photos or rows: 1 to the capacity of a segment */
    const char *const *photos; /* paths */
    const char *vector_file;   /* a path */
    uint64_t first_row;        /* in `vector_file`, from 0 */
    int64_t first_id;
    const int64_t *ids; /* `count` ids, or NULL for consecutive ids from `first_id` */
} vidx_batch;

/* Callbacks that distribute an add. A *kit* is a read-only template index with the settings and the
 * trained model. A *parcel* is the output of one batch: an index with at most one segment.
 *
 * The add writes the kit and starts every batch. It then waits for each batch in order, verifies
 * its parcel, and commits it. The index gets the same files as without a builder. */
typedef struct vidx_builder {
    /* Schedules a call of vidx_build_batch with these arguments, on any machine. */
    vidx_status (*start)(void *user_data, const char *kit_path, const vidx_batch *batch,
                         const char *parcel_path);
    /* Returns VIDX_OK once that call has succeeded. Batches are numbered from 0, as started. */
    vidx_status (*wait)(void *user_data, uint64_t batch_number);
    void *user; /* passed as `user_data` */
} vidx_builder;

/* Builds `batch` into a new directory, `parcel_path`. Open `kit` with vidx_open and VIDX_READ. The
 * directory appears atomically, and building the same batch again is harmless. Errors:
 * VIDX_BAD_CONFIG for an invalid `kit` or `batch`; VIDX_BAD_INPUT for invalid rows or ids. */
VIDX_API vidx_status vidx_build_batch(vidx_index *kit, const vidx_batch *batch,
                                      const char *parcel_path);

typedef struct vidx_shards {
    const char *const *paths; /* open each with vidx_open and VIDX_READ */
    uint32_t count;           /* at least 1 */
} vidx_shards;

/* Writer. Partitions the segments of the latest commit into at most `max_shard_count` read-only
 * indexes, which exist until vidx_shards_free(*shards). Only the write buffer's vectors are copied.
 * Scores under VIDX_EVIDENCE depend on all items, so such an index always yields one shard. The
 * items' names are included only if there is one shard. *shards is NULL on failure. */
VIDX_API vidx_status vidx_split(vidx_index *index, uint32_t max_shard_count, vidx_shards **shards);

/* Deletes the shards' directories, and frees `shards`, which may be NULL. */
VIDX_EXPORT void vidx_shards_free(vidx_shards *shards);

/* ---- Lookup ---- */

/* Sets *ids to the *count ids of all items, ascending. Release *ids with free. */
VIDX_API vidx_status vidx_list_ids(vidx_index *index, int64_t **ids, size_t *count);

/* As vidx_list_ids, for the items of `group`, or for all items if `group` is NULL. */
VIDX_API vidx_status vidx_list_group_ids(vidx_index *index, const char *group, int64_t **ids,
                                         size_t *count);

/* As vidx_list_ids, for the photos whose files no longer exist under the root. If the root itself
 * is unreachable, the list is empty and there is a notice. */
VIDX_API vidx_status vidx_list_missing(vidx_index *index, int64_t **ids, size_t *count);

/* Writes the ids of items that have a name, as all photos do, ascending from `first_id`. On entry
 * *count is the capacity of `ids`, and on return the number of ids written. */
VIDX_API vidx_status vidx_list_named(vidx_index *index, int64_t first_id, int64_t *ids,
                                     size_t *count);

/* Sets (*names)[i] to the name of ids[i], for each i < `count`, or to NULL for an unnamed or
 * unknown item. Release *names, with its strings, by one call of free. */
VIDX_API vidx_status vidx_names(vidx_index *index, const int64_t *ids, size_t count, char ***names);

/* Sets ids[i] to the id of names[i], for each i < `count`. Errors: VIDX_NOT_FOUND for an unknown
 * name; VIDX_BAD_INPUT for one that matches several names only after Unicode normalization. */
VIDX_API vidx_status vidx_ids(vidx_index *index, const char *const *names, size_t count,
                              int64_t *ids);

/* Receives one item's original. For VIDX_VECTORS, `values` is `dimension` floats and `row_count` is
 * 1. For VIDX_FEATURE_SETS, it starts with `row_count` descriptors of `dimension` bytes. */
typedef vidx_status (*vidx_original_visitor)(void *user_data, vidx_item_type type,
                                             const void *values, size_t row_count,
                                             uint32_t dimension);

/* Calls `visitor` for each of the `count` ids, in order. VIDX_NOT_FOUND for an unknown id. */
VIDX_API vidx_status vidx_get(vidx_index *index, const int64_t *ids, size_t count,
                              vidx_original_visitor visitor, void *user_data);

/* Sets scores[i] to the exact score of ids[i] against `query`, for each i < `count`, with any
 * backend. Errors: VIDX_NOT_FOUND for an unknown id; VIDX_BAD_INPUT if the items are not vectors of
 * `dimension` floats, or if `query` is not finite, or is zero under cosine. */
VIDX_API vidx_status vidx_score_items(vidx_index *index, const float *query, uint32_t dimension,
                                      const int64_t *ids, size_t count, double *scores);

/* Encodes the photo `id` as a JPEG of *length bytes, at most `max_side` pixels wide and high.
 * Release *jpeg with free. Errors: VIDX_BAD_CONFIG if the extractor does not support thumbnails;
 * VIDX_NOT_FOUND for an unknown id; VIDX_BAD_INPUT if the file has changed since it was added. */
VIDX_API vidx_status vidx_thumbnail(vidx_index *index, int64_t id, uint32_t max_side, void **jpeg,
                                    size_t *length);

/* Sets *item_count to the number of items, without removed ones. */
VIDX_API vidx_status vidx_count(vidx_index *index, uint64_t *item_count);

/* A *fact* is a named property of an index. Its value is `text`, or `number` if `text` is NULL. */
typedef vidx_status (*vidx_fact_visitor)(void *user_data, const char *name, const char *text,
                                         uint64_t number);

/* Calls `visitor` for each property that `vidx info` prints, and then for each stored setting,
 * named "section.key". Reads only the catalog, and loads no plugin. */
VIDX_API vidx_status vidx_info(vidx_index *index, vidx_fact_visitor visitor, void *user_data);

/* ---- Verification ---- */

/* Checks every file against its hash, and every segment against its originals. On VIDX_CORRUPT, the
 * message describes the first error, and there is a notice for each of the others. */
VIDX_API vidx_status vidx_verify(vidx_index *index);

/* As vidx_list_ids, for the *damaged* items: those whose originals are corrupt or missing. A
 * corrupt catalog is VIDX_CORRUPT. */
VIDX_API vidx_status vidx_list_damaged(vidx_index *index, int64_t **ids, size_t *count);

/* Writer. Repairs the headers and chunk tables of corrupt data files, removes the items whose
 * originals are unrecoverable, and merges the affected segments. Sets *removed_count on failure
 * too. */
VIDX_API vidx_status vidx_remove_damaged(vidx_index *index, uint64_t *removed_count);

/* ---- Backup and repair ---- */

typedef struct vidx_backup_report {
    uint64_t item_count;
    uint64_t copied_bytes, reused_bytes; /* of data files; the catalog is always copied */
} vidx_backup_report;

/* Copies the latest commit to the directory `destination`, and verifies the copy against its hashes
 * and checksums. It does not block writers. The directory must be absent, empty, or an unmodified
 * earlier backup of this index, which stays valid until the new one is complete; anything else is
 * VIDX_EXISTS. `report` may be NULL. Other errors: VIDX_BAD_CONFIG for a snapshot handle or a
 * destination inside the index; VIDX_BUSY if the destination stays locked. */
VIDX_API vidx_status vidx_backup(vidx_index *index, const char *destination,
                                 vidx_backup_report *report);

/* Release it with vidx_repair_report_free. It is all zeros after a failure. */
typedef struct vidx_repair_report {
    bool was_needed;     /* the catalog was replaced */
    bool has_losses;     /* the lost items below, or other losses that notices described */
    uint64_t item_count; /* after the repair */
    size_t lost_count;   /* of `lost_ids` and `lost_names` */
    int64_t *lost_ids;   /* ascending */
    char **lost_names;   /* NULL for an item without a name */
} vidx_repair_report;

/* Writer. Restores the corrupt or rolled-back catalog of the index at `path`, and recovers the
 * items of any data file that the catalog does not refer to. It deletes nothing. Handles that are
 * open must then be reopened. `config` replaces settings that were lost; it and `observer` may be
 * NULL. VIDX_NOT_FOUND if there is no index. */
VIDX_API vidx_status vidx_repair(const char *path, const vidx_config *config,
                                 const vidx_observer *observer, vidx_repair_report *report);

/* Frees the report's arrays and clears it. The struct itself belongs to the caller. */
VIDX_EXPORT void vidx_repair_report_free(vidx_repair_report *report);

/* ---- Measuring and testing backends ---- */

typedef struct vidx_array {
    uint64_t rows, columns;
    void *values;    /* row-major; release it with free */
    char metric[32]; /* the metric that the file states, or "" */
} vidx_array;

/* Reads the entire vector file `path` as float, or as int64_t if `as_integers`. `dataset` is the
 * array to prefer in a file that has several, unless `path` is FILE:NAME. A malformed file is
 * VIDX_BAD_INPUT. */
VIDX_API vidx_status vidx_load_array(const char *path, const char *dataset, bool as_integers,
                                     vidx_array *array);

/* Lists the vector files that a new index would read from these files and directories, in order.
 * *file_count is 0 if it would read photos or feature sets. Release *files, with its strings, by
 * one call of free. VIDX_BAD_CONFIG if `path_count` is 0. */
VIDX_API vidx_status vidx_list_vector_files(const char *const *paths, size_t path_count,
                                            char ***files, size_t *file_count);

/* Receives the ids of two photos. An id is -1 if the index has no item of that name. */
typedef vidx_status (*vidx_overlap_visitor)(void *user_data, int64_t a, int64_t b);

/* Reads the pairs of overlapping photos from `path`: a table of two names and an optional inlier
 * count, or the verified pairs of a COLMAP database. Pairs with fewer than `min_inliers` are
 * omitted; 0 means 30 for a table, and no minimum for a database. `visitor` is called after the
 * file is read, and may use `index`. A malformed file is VIDX_BAD_INPUT. */
VIDX_API vidx_status vidx_read_overlaps(vidx_index *index, const char *path, uint32_t min_inliers,
                                        vidx_overlap_visitor visitor, void *user_data);

/* Corrupts the copy of a file in `bytes`. It may decrease *length, but must not increase it. */
typedef void (*vidx_damager)(void *user_data, uint8_t *bytes, size_t *length);

/* How a backend handled a corrupt file. */
typedef enum vidx_damage_outcome {
    VIDX_REFUSED_BY_OPEN,    /* its `open` or `open_model` rejected the file */
    VIDX_REFUSED_BY_VERIFY,  /* its `verify` rejected the file */
    VIDX_ACCEPTED_UNCHANGED, /* `verify` passed, and the results are the same */
    VIDX_ACCEPTED_WRONGLY,   /* `verify` passed, but the search failed or its results differ */
    VIDX_NOTHING_TO_DAMAGE,  /* there is no such file, or the first segment has no live item */
} vidx_damage_outcome;

/* Passes a copy of the first segment file, or of the model if `in_model`, to `corrupt`. Then has
 * the backend open, search and verify that copy as if its hash had matched, and sets *outcome.
 * Guard pages follow the copy, so an out-of-bounds read in the backend crashes the process. The
 * index is not modified. */
VIDX_API vidx_status vidx_try_damage(vidx_index *index, bool in_model, vidx_damager corrupt,
                                     void *user_data, vidx_damage_outcome *outcome);

/* ---- Plugins ---- */

typedef struct vidx_plugin_info {
    const char *kind;
    uint32_t version;
    bool is_extractor; /* or else it is a backend */
    const char *summary;
    const char *manifest_path;
    const char *library_path;
    /* The fields up to parameter_count need the library, so only vidx_plugin_show sets them. */
    const char *library_hash; /* SHA-256, in hexadecimal */
    const char *section;      /* of its parameters in an INI file */
    vidx_item_type item_type;
    /* These five are set only for a backend; vidx_backend in vidx/plugin.h defines them. */
    const char *metrics; /* names, separated by commas */
    uint32_t segment_items;
    uint64_t capacity;
    uint32_t max_k;
    bool exact;
    const vidx_parameter *parameters;
    uint32_t parameter_count;
    /* From vidx_plugin_list: why a malformed or duplicate manifest cannot be used, or NULL. If it
     * is set, rely only on manifest_path. */
    const char *error;
} vidx_plugin_info;

typedef vidx_status (*vidx_plugin_visitor)(void *user_data, const vidx_plugin_info *plugin);

/* Calls `visitor` for each installed manifest, ordered by kind and version. Loads no library. */
VIDX_API vidx_status vidx_plugin_list(vidx_plugin_visitor visitor, void *user_data);

/* Loads the plugin `name`, which is KIND/VERSION, or KIND for the newest version, and calls
 * `visitor` once. Errors: VIDX_BAD_CONFIG if it is not installed; VIDX_BAD_PLUGIN or
 * VIDX_UNSUPPORTED_VERSION if it cannot be loaded. */
VIDX_API vidx_status vidx_plugin_show(const char *name, vidx_plugin_visitor visitor,
                                      void *user_data);

/* Describes the valid values of `parameter`, such as "an integer from 1 to 1024", in the buffer
 * `text` of `size` bytes. A longer description is truncated. */
VIDX_EXPORT void vidx_parameter_range(const vidx_parameter *parameter, char *text, size_t size);

#ifdef __cplusplus
}
#endif

#endif
