/* Building and searching on several machines. */
#include "api/options.h"
#include "distributed/build_worker.h"
#include "distributed/shards.h"
#include "snapshot/handle.h"

vidx_status vidx_build_batch(vidx_index *template_index, const vidx_batch *batch,
                             const char *output_path) {
    vidx_batch copy;
    TRY(copy_options("vidx_batch", &copy, sizeof copy, batch));
    return build_batch(template_index, START_CALL(template_index), copy, output_path);
}

vidx_status vidx_split(vidx_index *index, uint32_t max_shard_count, vidx_shards **shards) {
    owned_shards *self = calloc(1, sizeof *self);
    vidx_status status =
        self ? split_index(index, START_CALL(index), max_shard_count, self) : fail_no_memory();
    if (status != VIDX_OK)
        vidx_shards_free((vidx_shards *)self);
    *shards = status == VIDX_OK ? &self->result : nullptr;
    return status;
}

void vidx_shards_free(vidx_shards *shards) {
    if (shards)
        arena_free(&((owned_shards *)shards)->arena);
    free(shards);
}
