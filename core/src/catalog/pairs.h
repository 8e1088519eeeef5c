/* The tables `runs` and `pairs`. Every function runs within a transaction. */
#pragma once

#include "catalog/tables.h"

/* A finished run has no cursor. */
row_cursor select_latest_run(catalog *reader);
/* Selects the pairs that `run` found, ordered by their ids. */
row_cursor select_pairs(catalog *reader, int64_t run);

/* Undoes what an unfinished attempt at the run stored, and deletes the corrupt pairs. */
void reset_run(catalog *writer, int64_t run);
/* Stores `pair`, unless pair->last_run already has it with a score that is at least as good. `sign`
 * is 1 if a higher score is better, and otherwise -1. */
void upsert_pair(catalog *writer, const pairs_row *pair, double sign);
void delete_item_pairs(catalog *writer, int64_t id);
