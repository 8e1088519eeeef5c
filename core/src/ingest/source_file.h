/* The files that an add or a rebuild extracts items from. */
#pragma once

#include "formats/walk.h"
#include "ingest/context.h"
#include "plugin/extractor.h"

typedef struct source_file {
    const char *path, *name;
    const char *group;   /* only for a rebuild */
    int64_t id;          /* NO_ID until one is assigned */
    int64_t existing_id; /* the item that has this name, or NO_ID */
    digest stored_hash;  /* of that item's source file */
    file_identity identity;
    bool is_linked, is_unchanged, is_duplicate, is_added;
} source_file;

typedef struct file_job {
    add_context *add;
    extractor_instance extractor;
    source_file *files;
    size_t count;
    bool reextracts; /* for a rebuild: every file must be readable and match its stored_hash */
    /* The remaining fields are unset for a rebuild. */
    input_files *inputs;
    const char *root;
    bool had_items;
    void **copies_by_source; /* the root of a tsearch tree; see aliases.c */
} file_job;
