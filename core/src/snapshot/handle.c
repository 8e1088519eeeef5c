#include "snapshot/handle.h"

#include "base/string_list.h"
#include "catalog/mark.h"
#include "catalog/mirror.h"
#include "storage/lock.h"

#include <unistd.h>
#include <vidx/kernels.h>

call_context *index_start_call(const vidx_index *index, call_context *call) {
    call_start(call, index->runtime.threads, index->simd, &index->observer);
    call->lock_timeout = index->runtime.lock_timeout;
    return call;
}

vidx_status call_apply_settings(call_context *call, const settings *user_settings) {
    runtime_options resolved;
    if (!settings_find(user_settings, "index.threads") &&
        !settings_find(user_settings, "index.lock_timeout"))
        return VIDX_OK;
    TRY(resolve_runtime_options(user_settings, &resolved));
    if (settings_find(user_settings, "index.threads"))
        call->threads = resolved.threads;
    if (settings_find(user_settings, "index.lock_timeout"))
        call->lock_timeout = resolved.lock_timeout;
    return VIDX_OK;
}

config_sources get_stored_sources(const vidx_index *index, const settings *stored) {
    return (config_sources){&index->plugins, stored, &index->user_settings, PREFER_STORED};
}

vidx_status index_check_writable(const vidx_index *index) {
    if (!index->is_writable)
        return fail(VIDX_BAD_CONFIG, "%s is open for reading only", index->path);
    return VIDX_OK;
}

vidx_status index_lock(const vidx_index *index, call_context *call, memory_arena *arena) {
    TRY(index_check_writable(index));
    vidx_status status = lock_directory(index->path, ANOTHER_WRITER, call, arena);
    if (status == VIDX_OK)
        catalog_set_lock_timeout(index->writer, call->lock_timeout);
    else
        TRY(catalog_check_identity(index->reader)); /* a clearer error if it was moved */
    return status;
}

static vidx_status select_simd_level(vidx_simd *level) {
    const char *requested = getenv("VIDX_SIMD");
    if (!requested || !*requested) {
        for (*level = VIDX_NEON; !vidx_simd_supported(*level);)
            --*level;
        return VIDX_OK;
    }
    static const char *const names[] = VIDX_SIMD_NAMES;
    for (*level = VIDX_SCALAR; !equal_ignoring_case(names[*level], requested); ++*level)
        if (*level == VIDX_NEON)
            return fail(VIDX_BAD_CONFIG,
                        "VIDX_SIMD must be scalar, avx2, avx512, avx512vbmi or neon, not '%s'",
                        requested);
    if (!vidx_simd_supported(*level))
        return fail(VIDX_BAD_CONFIG, "VIDX_SIMD is %s, which this processor does not support",
                    requested);
    return VIDX_OK;
}

vidx_status check_settings(const vidx_index *index, memory_arena *arena, const settings *stored,
                           const settings *user_settings, settings *persisted) {
    config_sources sources = {&index->plugins, stored, user_settings, REQUIRE_EQUAL};
    resolved_config resolved;
    TRY(resolve_config(arena, &sources, nullptr, &resolved));
    *persisted = resolved.persisted;
    FOR_EACH (entry, user_settings->entries, user_settings->count) {
        /* Without a backend, the values are stored as they are; the first add resolves them. */
        if (!resolved.backend && find_choice("index.threads|index.lock_timeout", entry->key) < 0)
            TRY(settings_put(arena, persisted, entry->key, entry->value, nullptr));
    }
    if (!has_extract_settings(user_settings))
        return VIDX_OK;
    const char *default_kind;
    component *extractor;
    TRY(read_installed_default(arena, "defaults.extractor", &default_kind));
    return resolve_extractor(arena, &sources, default_kind, persisted, &extractor);
}

vidx_status find_index_files(const char *path, bool *has_catalog, bool *has_other_files) {
    /* The catalog is tested last, so an index that is being created never appears corrupt. */
    static const char *const names[] = {"assets/", MARK_FILE, MIRROR_FILE, CATALOG_FILE};
    *has_catalog = *has_other_files = false;
    FOR_EACH (name, names, COUNT_OF(names)) {
        SCOPED_ARENA(scope);
        const char *file_path = TRY_PRINTF(&scope, "%s/%s", path, *name);
        *has_other_files |= *has_catalog;
        *has_catalog = access(file_path, F_OK) == 0;
        if (!*has_catalog && errno == EACCES)
            return fail_io("%s", path);
    }
    return VIDX_OK;
}

vidx_status index_new(const vidx_config *config, vidx_index **index) {
    vidx_index *self = TRY_ALLOC(*index = ref_counted_new(sizeof *self));
    if (config)
        TRY(settings_put_all(&self->header.arena, &self->user_settings, &config->settings));
    TRY(select_simd_level(&self->simd));
    TRY(resolve_runtime_options(&self->user_settings, &self->runtime));
    return registry_scan(&self->header.arena, &self->plugins);
}

vidx_status open_catalogs(vidx_index *index, const char *user_path, const char *file_name) {
    catalog_options options = {.directory = index->path,
                               .user_path = user_path,
                               .file_name = file_name,
                               .has_history = index->has_history,
                               .lock_timeout = index->runtime.lock_timeout,
                               .observer = &index->observer};
    /* In this order the writer closes last. Its connection has the cheapest checkpoint. */
    TRY(catalog_open(&index->header.arena, &options, &index->writer));
    return catalog_open(&index->header.arena, &options, &index->reader);
}

void release_handle(void *handle) {
    vidx_index *index = handle;
    release_reference(index->current);
    release_reference(index->extractor);
    release_reference(index);
}
