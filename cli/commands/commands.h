/* The commands that main.c dispatches to. */
#pragma once

#include "support/command.h"

extern const command_spec add_command, query_command, pairs_command, get_command, remove_command,
    compact_command, rebuild_command, root_command, verify_command, backup_command, repair_command,
    info_command, compare_command, plugin_command, fetch_command, serve_command, ask_command,
    tools_command, mcp_command;

/* Runs `vidx plugin new`. */
vidx_status scaffold_plugin(const char *directory);
