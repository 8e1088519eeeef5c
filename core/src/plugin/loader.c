#include "plugin/loader.h"

#include "config/parameter.h"
#include "plugin/metrics.h"

#include <dlfcn.h>

static vidx_status check_abi(uint32_t abi) {
    if (abi == VIDX_ABI)
        return VIDX_OK;
    return fail(VIDX_UNSUPPORTED_VERSION, "the plugin needs ABI %u, and this vidx has ABI %d", abi,
                VIDX_ABI);
}

static vidx_status find_vtable(const manifest *entry, const vidx_plugin **vtable) {
    SCOPED_C_LOCALE(); /* dlerror translates its message */
    void *library = dlopen(entry->library, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(VIDX_BAD_PLUGIN, "%s", dlerror());
    const vidx_plugin *(*get_vtable)(uint32_t);
    void *symbol = dlsym(library, "vidx_plugin_entry");
    if (!symbol)
        return fail(VIDX_BAD_PLUGIN, "%s does not export vidx_plugin_entry", entry->library);
    memcpy(&get_vtable, &symbol, sizeof symbol);
    for (uint32_t index = 0; (*vtable = get_vtable(index)); index++) {
        TRY(check_abi((*vtable)->abi));
        if ((*vtable)->size < sizeof(vidx_plugin) || !(*vtable)->kind)
            return fail(VIDX_BAD_PLUGIN, "vtable %u has no valid size or no kind", index);
        if (strcmp((*vtable)->kind, entry->kind) == 0 && (*vtable)->version == entry->version)
            return VIDX_OK;
    }
    const vidx_plugin *first = get_vtable(0);
    return fail(VIDX_BAD_PLUGIN, "the library disagrees with the manifest: %s provides %s/%u",
                entry->library, first ? first->kind : "nothing", first ? first->version : 0);
}

static vidx_status check_parameters(const vidx_plugin *header) {
    for (uint32_t i = 0; i < header->parameter_count; i++) {
        const vidx_parameter *parameter = header->parameters ? &header->parameters[i] : nullptr;
        if (!parameter || !parameter->name || !parameter->default_value || !parameter->help ||
            parameter->type < VIDX_INTEGER || parameter->type > VIDX_FOLDER ||
            (parameter->type == VIDX_CHOICE && !parameter->choices))
            return fail(VIDX_BAD_PLUGIN, "parameter %u lacks a name, type, default or help", i);
        if (parameter->type == VIDX_CHILD && (parameter->flags || header->role != VIDX_BACKEND))
            return fail(
                VIDX_BAD_PLUGIN,
                "parameter '%s' is a VIDX_CHILD, so it must be a build-time parameter of a backend",
                parameter->name);
        vidx_value value;
        if (parameter_parse(header->kind, parameter, parameter->default_value, &value) != VIDX_OK)
            return add_error_context(VIDX_BAD_PLUGIN, "invalid default value");
    }
    return VIDX_OK;
}

static vidx_status check_backend(const vidx_backend *backend) {
    if (!backend->build || !backend->serialize || !backend->query || !backend->verify)
        return fail(VIDX_BAD_PLUGIN, "a backend needs build, serialize, query and verify");

    bool is_valid = backend->metrics[0] && !backend->metrics[COUNT_OF(backend->metrics) - 1];
    for (size_t i = 0; is_valid && backend->metrics[i]; i++)
        is_valid = get_metric_name(backend->metrics[i]) != nullptr;
    if (!is_valid)
        return fail(VIDX_BAD_PLUGIN,
                    "the vtable's list of metrics is empty, unterminated or invalid");
    return VIDX_OK;
}

static vidx_status load_and_validate(const manifest *entry, plugin *self) {
    const vidx_plugin *vtable = nullptr;
    TRY(check_abi(entry->abi));
    TRY(find_vtable(entry, &vtable));
    if (vtable->role != get_manifest_role(entry))
        return fail(VIDX_BAD_PLUGIN, "a kind starts with '" EXTRACTOR_PREFIX
                                     "' exactly when its vtable's role is VIDX_EXTRACTOR");
    bool is_backend = vtable->role == VIDX_BACKEND;
    memset(self, 0, sizeof *self);
    self->manifest = entry;
    memcpy(&self->backend, vtable,
           vidx_min(vtable->size, is_backend ? sizeof(vidx_backend) : sizeof(vidx_extractor)));
    TRY(check_parameters(&self->header));
    vidx_item_type type = is_backend ? self->backend.item_type : self->extractor.item_type;
    if (type != VIDX_VECTORS && type != VIDX_FEATURE_SETS)
        return fail(VIDX_BAD_PLUGIN, "the vtable's item type is %d, expected 1 or 2", (int)type);
    if (is_backend)
        TRY(check_backend(&self->backend));
    else if (!self->extractor.open || !self->extractor.extract || !self->extractor.suffixes)
        return fail(VIDX_BAD_PLUGIN, "an extractor needs suffixes, open and extract");
    return entry->version == 0 ? hash_file(entry->library, &self->library_hash) : VIDX_OK;
}

vidx_status plugin_load(const manifest *entry, plugin *self) {
    if (entry->error)
        return fail(VIDX_BAD_PLUGIN, "cannot use %s: %s", entry->name, entry->error);
    return add_error_context(load_and_validate(entry, self), "cannot use %s from %s", entry->name,
                             entry->path);
}
