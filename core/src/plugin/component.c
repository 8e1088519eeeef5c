#include "plugin/component.h"

void hash_component(const component *self, hasher *state) {
    const vidx_plugin *header = &self->plugin.header;
    hash_add_string(state, self->plugin.manifest->name);
    for (uint32_t i = 0; i < header->parameter_count; i++) {
        const vidx_parameter *parameter = &header->parameters[i];
        const vidx_value *value = &self->values[i];
        if (parameter->flags & VIDX_QUERY_TIME)
            continue;
        hash_add_string(state, parameter->name);
        if (self->children[i])
            hash_component(self->children[i], state);
        else if (value->automatic || parameter->type >= VIDX_TEXT)
            hash_add_string(state, value->automatic ? "auto" : value->text);
        else if (parameter->type == VIDX_REAL)
            hash_add(state, &value->real, sizeof value->real);
        else
            hash_add(state, &value->integer, sizeof value->integer);
    }
}

const component *find_component(const component_list *self, const char *section) {
    FOR_EACH (entry, self->components, self->count)
        if (strcmp((*entry)->section, section) == 0)
            return *entry;
    return nullptr;
}
