/* Partitioning a snapshot into shards, which hold hard links to the index's files. */
#pragma once

#include "base/arena.h"
#include "base/call.h"

typedef struct owned_shards {
    vidx_shards result;
    memory_arena arena;
} owned_shards;

/* Implements vidx_split. */
vidx_status split_index(vidx_index *index, call_context *call, uint32_t max_shard_count,
                        owned_shards *out);
