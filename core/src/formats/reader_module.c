/* Loading the modules that wrap optional libraries. */
#include "formats/array_formats.h"
#include "plugin/registry.h"

#include <dlfcn.h>

vidx_status load_reader_module(const char *name, const char *format, const void **functions) {
    SCOPED_ARENA(scope);
    const char *path = TRY_PRINTF(&scope, "%s/%s-reader.so", get_plugin_directory(), name);
    const char *symbol = TRY_PRINTF(&scope, "vidx_%s_reader", name);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *functions = module ? dlsym(module, symbol) : nullptr;
    if (!*functions)
        return fail(VIDX_BAD_INPUT, "this vidx cannot read %s (%s)", format, dlerror());
    return VIDX_OK;
}
