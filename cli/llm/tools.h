/* The read-only tools that `ask`, `mcp` and `serve` share. Their arguments are untrusted. They
 * allocate nothing in process_arena, and threads may share a tool_context. */
#pragma once

#include "output/json.h"

typedef struct tool_context {
    vidx_index *index;
    /* Besides indexed photos, search_by_image may use: */
    string_list allowed; /* real paths of files and directories */
    const char *request; /* the files named in this text of the user's; or null */
    const void *upload;  /* instead of a path; or null */
    size_t upload_length;
} tool_context;

/* Returns an array with each tool's name, description and, under `schema_key`, argument schema. */
json_t *describe_tools(const char *schema_key);
json_t *describe_tools_for_openai();

bool is_tool_name(const char *name);

/* `arguments` may be null. */
vidx_status run_tool(const tool_context *context, const char *name, const json_t *arguments,
                     json_t **result);

/* Accepts a JSON number or a string of digits, from `min` to `max`. */
vidx_status parse_integer_argument(const json_t *value, const char *name, int64_t min, int64_t max,
                                   int64_t *number);

/* Sets *items to an array with each item's id and name. */
vidx_status describe_items(vidx_index *index, const int64_t *ids, size_t count, json_t **items);

/* ---- access.c ---- */

#define ALLOW_OPTION                                                                               \
    {"allow", "PATH", "a file or directory that search_by_image may read; may be repeated"}

/* Replaces each path of --allow by its real path, as tool_context.allowed requires. */
vidx_status resolve_allowed_paths(string_list allowed);

/* Returns the path to open, which may be in `arena`, or null unless the user named or allowed the
 * file. */
const char *get_permitted_path(memory_arena *arena, const tool_context *context, const char *path);
