#include "ivf.h"

const vidx_plugin *vidx_plugin_entry(uint32_t position) {
    return position == 0 ? &ivf1_backend.plugin : position == 1 ? &ivf2_backend.plugin : nullptr;
}
