/* The journal: the tables `tail` (the write buffer) and `removals`. A small change is one row in
 * either, with a sequence number, so a commit is cheap and a reader reads only the new rows. */
#pragma once

#include "catalog/catalog.h"
#include "snapshot/snapshot.h"

/* Within a transaction: applies the rows after sequence number `since` to a snapshot that is not
 * yet visible to other threads. */
vidx_status journal_replay(catalog *reader, snapshot *self, int64_t since);
