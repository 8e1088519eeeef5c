/* Compacting, rebuilding, verifying, repairing and backing up. */
#include "maintenance/corrupt_items.h"
#include "maintenance/operations.h"
#include "maintenance/repair.h"
#include "maintenance/verify.h"
#include "snapshot/handle.h"

vidx_status vidx_compact(vidx_index *index) {
    return compact_index(index, START_CALL(index));
}

vidx_status vidx_rebuild(vidx_index *index, const vidx_config *config) {
    return rebuild_index(index, START_CALL(index), config ? &config->settings : &(settings){});
}

vidx_status vidx_set_root(vidx_index *index, const char *directory) {
    return set_root(index, START_CALL(index), directory);
}

vidx_status vidx_verify(vidx_index *index) {
    return verify_index(index, START_CALL(index));
}

vidx_status vidx_list_damaged(vidx_index *index, int64_t **ids, size_t *count) {
    return list_corrupt_items(index, START_CALL(index), ids, count);
}

vidx_status vidx_remove_damaged(vidx_index *index, uint64_t *removed_count) {
    return remove_corrupt_items(index, START_CALL(index), removed_count);
}

vidx_status vidx_try_damage(vidx_index *index, bool in_model, vidx_damager corrupt, void *user_data,
                            vidx_damage_outcome *outcome) {
    return test_corruption(index, START_CALL(index), in_model, corrupt, user_data, outcome);
}

vidx_status vidx_backup(vidx_index *index, const char *destination, vidx_backup_report *report) {
    if (index->source)
        return fail(VIDX_BAD_CONFIG,
                    "index is a snapshot handle, expected a handle from vidx_open");
    return back_up_index(index, START_CALL(index), destination, report);
}

vidx_status vidx_repair(const char *path, const vidx_config *config, const vidx_observer *observer,
                        vidx_repair_report *report) {
    memory_arena arena = {};
    repair_context self = {.arena = &arena, .report = report};
    *report = (vidx_repair_report){};
    vidx_status status = index_new(config, &self.index);
    if (status == VIDX_OK) {
        vidx_observe(self.index, observer);
        index_start_call(self.index, &self.call);
        status = repair_index(&self, path);
    }
    arena_free(&arena);
    vidx_close(self.index);
    if (status != VIDX_OK)
        vidx_repair_report_free(report);
    return status;
}

void vidx_repair_report_free(vidx_repair_report *report) {
    free(report->lost_ids);
    free((void *)report->lost_names);
    *report = (vidx_repair_report){};
}
