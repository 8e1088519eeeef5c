/* The state that the steps of a repair share. */
#pragma once

#include "catalog/catalog.h"
#include "catalog/mark.h"
#include "snapshot/snapshot.h"

#define REPAIRED_CATALOG_FILE ".repair.db"

/* The catalog or the mirror, open for reading only. */
typedef struct repair_source {
    catalog *catalog;
    int64_t sequence;   /* or -1 if it is unreadable */
    snapshot *snapshot; /* or nullptr if its list of items is corrupt */
    bool is_intact, is_inconsistent;
} repair_source;

typedef struct repair_context {
    vidx_index *index; /* has the path and the settings, but no catalog */
    call_context call;
    memory_arena *arena;
    commit_mark mark;
    /* The more reliable source is first. Only the first `item_source_count` supply items, since an
     * older source would restore removed items. */
    repair_source sources[2];
    size_t source_count, item_source_count;
    /* The files that the new catalog makes redundant. */
    asset *redundant_files;
    size_t redundant_count;
    vidx_repair_report *report;
} repair_context;

/* Whether the first source alone is intact and has every commit. */
static inline bool has_complete_source(const repair_context *self) {
    return self->sources->is_intact && self->sources->sequence >= self->mark.sequence &&
           self->item_source_count == 1;
}

/* Warns the observer, and marks the repair as incomplete. */
#define report_loss(self, ...)                                                                     \
    ((self)->report->has_losses = true, call_warn(&(self)->call, __VA_ARGS__))
