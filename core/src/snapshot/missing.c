#include "snapshot/missing.h"

#include "base/paths.h"
#include "base/string_list.h"
#include "snapshot/handle.h"

#include <sys/stat.h>

typedef struct existence_check {
    const char *root;
    name_record_list items;
    bool *is_missing;
} existence_check;

static vidx_status check_existence(void *argument, size_t item_index, uint32_t) {
    SCOPED_ARENA(scope);
    const existence_check *self = argument;
    struct stat status;
    const char *path =
        TRY_PRINTF(&scope, "%s/%s", self->root, self->items.records[item_index].name);
    self->is_missing[item_index] =
        stat(path, &status) == 0 ? !S_ISREG(status.st_mode) : errno == ENOENT || errno == ENOTDIR;
    return VIDX_OK;
}

vidx_status list_missing_items(vidx_index *index, call_context *call, const snapshot *current,
                               memory_arena *arena, name_record_list *missing) {
    *missing = (name_record_list){};
    const char *extractor_kind = settings_get_value(&current->stored, "extract.kind");
    if (!current->state.root || is_same_string(extractor_kind, NO_EXTRACTOR))
        return VIDX_OK;
    existence_check check;
    TRY(join_paths(arena, index->path, current->state.root, &check.root));
    if (!is_directory(check.root)) {
        call_warn(call,
                  "the index's root, %s, is unreachable, so deleted photos cannot be detected; "
                  "if it has moved, run `vidx root`",
                  check.root);
        return VIDX_OK;
    }
    TRY(READ_TRANSACTION(index->reader, read_name_records(index->reader, arena, &check.items)));
    NEW(arena, check.is_missing, check.items.count);
    TRY(run_parallel(call, check.items.count, check_existence, &check));
    missing->records = check.items.records;
    for (size_t i = 0; i < check.items.count; i++)
        if (check.is_missing[i])
            missing->records[missing->count++] = check.items.records[i];
    return VIDX_OK;
}
