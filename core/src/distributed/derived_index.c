#include "distributed/derived_index.h"

#include "snapshot/inner_index.h"
#include "write/segment_writer.h"

vidx_status begin_derived_index(const write_transaction *owner, const char *path, bool links_model,
                                memory_arena *arena, write_transaction **result) {
    vidx_index *inner;
    TRY(index_open_inner(owner->index, path, true, arena, &inner));
    TRY(catalog_disable_wal(inner->writer));
    TRY(transaction_begin(inner, owner->call, arena, LOAD_CATALOG, result));
    write_transaction *self = *result;
    self->instance = owner->instance;
    self->state.schema = owner->state.schema;
    self->state.development_hash = owner->state.development_hash;
    self->state.model = owner->state.model;
    self->state.trained_items = owner->state.trained_items;
    self->state.highest_id = owner->state.highest_id;
    /* The resolved config includes the extractor's settings only in a first add. */
    settings *persisted = &self->instance.config.persisted;
    *persisted = (settings){};
    if (owner->base->state.schema.item_type)
        TRY(settings_put_all(self->arena, persisted, &owner->base->stored));
    TRY(settings_put_all(self->arena, persisted, &owner->instance.config.persisted));
    const config_sources sources = get_stored_sources(owner->index, &owner->base->stored);
    component *extractor;
    if (owner->base->state.schema.item_type &&
        has_extract_settings(sources.user_settings)) /* the extractor's model may have moved */
        TRY(resolve_extractor(self->arena, &sources, nullptr, persisted, &extractor));
    self->has_new_settings = true;
    if (links_model && digest_is_set(&self->state.model.hash))
        TRY(share_asset(self, owner->index, &self->state.model, false));
    return VIDX_OK;
}
