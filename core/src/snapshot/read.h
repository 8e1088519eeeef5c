/* Reading a snapshot from the catalog, and checking that its rows agree with each other. */
#pragma once

#include "catalog/catalog.h"
#include "snapshot/snapshot.h"

/* These two run within a transaction. */
bool snapshot_is_latest(catalog *reader, const snapshot *self);
/* Sets *latest to a new snapshot, unless `previous` is still the latest. `previous` may be null,
 * and must have no other successor. The caller releases *latest, on failure too. */
vidx_status snapshot_read(catalog *reader, const snapshot *previous, snapshot **latest);

/* Reads a snapshot in a transaction of its own, and holds it until the arena is freed. */
vidx_status snapshot_read_once(catalog *reader, memory_arena *arena, snapshot **result);
