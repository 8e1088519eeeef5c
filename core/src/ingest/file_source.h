/* The item_source that extracts files in parallel, and commits them in order, in short batches. */
#pragma once

#include "ingest/source_file.h"

/* Adds the job's `pending_count` files that are neither unchanged nor duplicates. */
vidx_status ingest_files(file_job *job, uint64_t pending_count);
