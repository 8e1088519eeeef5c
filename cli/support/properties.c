#include "support/properties.h"

static vidx_status append_property(void *user_data, const char *name, const char *text,
                                   uint64_t number) {
    index_properties *properties = user_data;
    size_t capacity = sizeof properties->buffer - properties->length;
    int length = text ? snprintf(properties->buffer + properties->length, capacity, "%s%c%s", name,
                                 '\0', text)
                      : snprintf(properties->buffer + properties->length, capacity, "%s%c%" PRIu64,
                                 name, '\0', number);
    if ((size_t)length >= capacity)
        return fail(VIDX_LIMIT, "the index's properties exceed the limit of %zu bytes",
                    sizeof properties->buffer);
    properties->length += (size_t)length + 1;
    return VIDX_OK;
}

vidx_status read_properties(vidx_index *index, index_properties *properties) {
    properties->length = 0;
    return vidx_info(index, append_property, properties);
}

bool next_property(const index_properties *properties, const char **name, const char **value) {
    *name = *name ? strchr(*value, '\0') + 1 : properties->buffer;
    if (*name == properties->buffer + properties->length)
        return false;
    *value = strchr(*name, '\0') + 1;
    return true;
}

const char *get_property(const index_properties *properties, const char *target_name) {
    FOR_EACH_PROPERTY (name, value, properties)
        if (strcmp(name, target_name) == 0)
            return value;
    return nullptr;
}
