/* Reading a text file. */
#pragma once

#include "base/arena.h"
#include "base/string_list.h"

/* Reads the lines of a text file or pipe. Accepts LF, CRLF and CR, and skips a byte order mark. */
vidx_status file_read_lines(memory_arena *arena, const char *path, string_list *lines);
