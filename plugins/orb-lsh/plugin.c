#include "versions.h"

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &lsh1_backend.plugin : index == 1 ? &lsh2_backend.plugin : nullptr;
}
