/* Copying the valid rows out of a catalog that may be corrupt. */
#pragma once

#include "catalog/catalog.h"

/* Each flag selects a group of tables. */
typedef enum salvage_scope {
    SALVAGE_SETTINGS = 1, /* and the state */
    SALVAGE_ITEMS = 2,
    SALVAGE_NAMES = 4,
    SALVAGE_TASKS = 8,
} salvage_scope;

/* Within a write transaction on `destination`, whose existing rows take precedence. Adds `scope` to
 * *incomplete_scopes if a row or a page could not be read. */
vidx_status catalog_salvage(catalog *source, catalog *destination, salvage_scope scope,
                            unsigned *incomplete_scopes);

/* Within that transaction: makes the salvaged rows agree with each other, so that a snapshot of
 * their items can be read. `schema` applies if the state was lost or has no items yet. */
void catalog_reconcile(catalog *destination, const vidx_schema *schema);
