/* `vidx plugin check`. Each rule runs in its own process, on indexes that it creates. */
#pragma once

#include "support/command.h"

vidx_status check_plugin(const invocation *call, const char *manifest);
