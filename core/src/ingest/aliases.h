/* One item for each file, however many hard or symbolic links lead to it. */
#pragma once

#include "ingest/source_file.h"

/* Marks all but one path of each file as duplicates. The one kept is a path in the index, else one
 * without symbolic links, else the first. Each file's `existing_id` must be set. */
vidx_status mark_aliases(file_job *job);

/* Marks `candidate` as a duplicate if it is new, and the index has the same file, whose hash is
 * `source`, under a path that is not among the add's inputs. */
vidx_status mark_indexed_alias(file_job *job, source_file *candidate, const digest *source);
