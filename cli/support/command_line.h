/* Parses a command line from its command's option table. */
#pragma once

#include "support/command.h"

/* argv[0] is the command's name. Returns the exit status. */
int run_command(const command_spec *command, int argc, char **argv);
