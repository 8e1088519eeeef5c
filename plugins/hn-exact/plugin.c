#include "versions.h"

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &hn1_backend.plugin : index == 1 ? &hn2_backend.plugin : nullptr;
}
