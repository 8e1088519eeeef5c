#include "distributed/shards.h"

#include "catalog/labels.h"
#include "distributed/derived_index.h"
#include "storage/export_directory.h"
#include "write/commit.h"
#include "write/merge.h"

static vidx_status copy_buffer(write_transaction *shard, const segment_entry *buffer) {
    for (uint32_t row = 0; row < buffer->item_file.count; row++) {
        byte_span vector;
        if (!vidx_has_row(buffer->live, row))
            continue;
        TRY(get_item_data(&shard->state.schema, buffer->view.items, row, 1, &vector));
        record_buffered_item(shard, vidx_item_id(buffer->view.items, row),
                             find_row_range(buffer, row)->group, 0, vector.bytes);
    }
    return VIDX_OK;
}

static vidx_status record_entry(const write_transaction *owner, write_transaction *shard,
                                const segment_entry *segment) {
    merged_segment linked;
    if (!segment->id)
        return copy_buffer(shard, segment);
    TRY(share_segment(shard, owner->index, segment, false, &linked));
    record_merged_segments(shard, &linked, 1);
    return VIDX_OK;
}

/* `assignment` has the shard number of each entry of owner->base. */
static vidx_status create_shard(const write_transaction *owner, const char *path,
                                const uint32_t *assignment, uint32_t number,
                                const name_record_list *names) {
    SCOPED_ARENA(scope);
    write_transaction *shard;
    TRY(begin_derived_index(owner, path, true, &scope, &shard));
    vidx_status status = VIDX_OK;
    catalog_begin(shard->catalog, true);
    for (size_t i = 0; i < owner->base->entry_count && status == VIDX_OK; i++)
        if (assignment[i] == number)
            status = record_entry(owner, shard, &owner->base->entries[i]);
    write_name_records(shard->catalog, names);
    return transaction_commit(shard, status);
}

/* Assigns each entry to the shard with the fewest items so far. Older entries tend to be larger,
 * which suits this greedy rule. */
static vidx_status assign_segments(const snapshot *current, uint32_t shard_count,
                                   memory_arena *arena, uint32_t **assignment) {
    uint64_t *item_counts = TRY_NEW(arena, uint64_t, shard_count);
    NEW(arena, *assignment, current->entry_count);
    for (size_t i = 0; i < current->entry_count; i++) {
        uint32_t *target = *assignment + i;
        for (uint32_t shard = 1; shard < shard_count; shard++)
            if (item_counts[shard] < item_counts[*target])
                *target = shard;
        item_counts[*target] += current->entries[i].live_count;
    }
    return VIDX_OK;
}

vidx_status split_index(vidx_index *index, call_context *call, uint32_t max_shard_count,
                        owned_shards *out) {
    SCOPED_ARENA(scope);
    write_transaction *owner;
    const char *directory;
    uint32_t *assignment;
    name_record_list names = {};
    TRY(index_lock(index, call, &scope));
    TRY(transaction_begin(index, call, &scope, LOAD_BACKEND | LOAD_ITEMS, &owner));
    uint32_t count =
        owner->instance.schema.metric == VIDX_EVIDENCE
            ? 1
            : (uint32_t)vidx_max(1, vidx_min(max_shard_count, owner->base->entry_count));
    if (count == 1)
        TRY(READ_TRANSACTION(owner->catalog, read_name_records(owner->catalog, &scope, &names)));
    TRY(assign_segments(owner->base, count, &scope, &assignment));
    TRY(create_export_directory(index->path, &out->arena, &directory));
    const char **paths = TRY_NEW(&out->arena, const char *, count);
    for (uint32_t i = 0; i < count; i++) {
        paths[i] = TRY_PRINTF(&out->arena, "%s/shard-%u", directory, i);
        TRY(create_shard(owner, paths[i], assignment, i, &names));
    }
    out->result = (vidx_shards){paths, count};
    return VIDX_OK;
}
