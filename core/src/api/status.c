/* The version, and error reporting. */
#include "base/error.h"

const char *vidx_status_name(vidx_status status) {
    static const char *const names[] = {
        [VIDX_OK] = "ok",
        [VIDX_IO_ERROR] = "io_error",
        [VIDX_NO_MEMORY] = "no_memory",
        [VIDX_BAD_INPUT] = "bad_input",
        [VIDX_BAD_CONFIG] = "bad_config",
        [VIDX_BAD_PLUGIN] = "bad_plugin",
        [VIDX_NOT_FOUND] = "not_found",
        [VIDX_EXISTS] = "exists",
        [VIDX_LIMIT] = "limit",
        [VIDX_BUSY] = "busy",
        [VIDX_CANCELLED] = "cancelled",
        [VIDX_CORRUPT] = "corrupt",
        [VIDX_UNSUPPORTED_VERSION] = "unsupported_version",
    };
    return (size_t)status < COUNT_OF(names) ? names[status] : "unknown";
}

const char *vidx_version() {
    return VIDX_VERSION;
}

const char *vidx_last_error() {
    return get_error_message();
}
