#include "http/http.h"
#include "support/command.h"

#include <dlfcn.h>

/* The modules are with the plugins, in the directory "vidx" beside libvidx. */
static vidx_status load_module(const char *name, const char *library, const void **table) {
    Dl_info host = {};
    const char *slash = dladdr(vidx_version(), &host) ? strrchr(host.dli_fname, '/') : nullptr;
    void *module = slash ? dlopen(format_string("%.*s/vidx/%s.so", (int)(slash - host.dli_fname),
                                                host.dli_fname, name),
                                  RTLD_NOW | RTLD_LOCAL)
                         : nullptr;
    if (!module || !(*table = dlsym(module, "vidx_http")))
        return fail(VIDX_BAD_CONFIG, "this command needs a vidx that was built with %s (%s)",
                    library, dlerror());
    return VIDX_OK;
}

vidx_status load_http_client(const http_client **client) {
    return load_module("http-client", "libcurl", (const void **)client);
}

vidx_status load_http_server(const http_server **server) {
    return load_module("http-server", "libmicrohttpd", (const void **)server);
}
