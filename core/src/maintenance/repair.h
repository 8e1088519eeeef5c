/* A repair restores an intact catalog or mirror that has every commit. If there is none, it
 * recovers the items individually, from the valid rows of both and from unreferenced data files,
 * and builds a new index of them. */
#pragma once

#include "maintenance/repair_context.h"

/* Implements vidx_repair. The context's index, call, arena and report must be set. */
vidx_status repair_index(repair_context *self, const char *path);
