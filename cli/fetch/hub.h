/* Downloads files of one commit of a Hugging Face repository, and verifies them. */
#pragma once

#include "http/http.h"
#include "support/command.h"

typedef struct hub_repository {
    const http_client *client;
    const char *endpoint, *token; /* the token may be null */
    const char *name, *revision;
    const char *commit;  /* null until a response names it; later requests then use it */
    bool has_responded;  /* to any request */
    bool is_unreachable; /* the first request could not connect */
} hub_repository;

/* Reads the endpoint and the token from the environment and the token file. */
vidx_status open_hub_repository(const char *name, const char *revision, hub_repository *self);

/* Sets *path to a file with the content of `file_name`: the one in `directory` if that is intact,
 * or else a download under `staging_directory`, where a later call resumes an interrupted one.
 * Sets it to null if the repository has no such file. */
vidx_status download_hub_file(hub_repository *self, const char *file_name, const char *directory,
                              const char *staging_directory, const char **path);

bool is_commit_hash(const char *text);

/* Returns the first `max_length` bytes of a file, without leading and trailing white space, or null
 * if it cannot be opened. */
const char *read_trimmed_file(const char *path, size_t max_length);
