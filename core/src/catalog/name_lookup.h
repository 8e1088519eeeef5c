/* Looking up a user-supplied name, whose Unicode normalization form may differ from the stored one.
 * An exact match takes precedence. Several equivalent matches are VIDX_BAD_INPUT. */
#pragma once

#include "catalog/catalog.h"

/* Within a transaction. Sets *id to NO_ID if no item has the name. */
vidx_status resolve_item_name(catalog *reader, const char *name, int64_t *id);

/* Returns VIDX_BAD_INPUT. `noun` is what `name` identifies, such as "name" or "group". */
vidx_status reject_ambiguous(const char *noun, const char *name);
