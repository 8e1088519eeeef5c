/* Reading ground-truth pairs of overlapping photos, from a table or a COLMAP database. */
#pragma once

#include "base/arena.h"

typedef struct overlap {
    const char *names[2];
    int64_t ids[2];
} overlap;

typedef struct overlap_reader {
    memory_arena *arena;
    const char *path;
    uint32_t min_inliers;
    overlap *overlaps;
    size_t overlap_count;
} overlap_reader;

/* Fills `overlaps`, without their ids. */
vidx_status read_overlap_file(overlap_reader *self);
