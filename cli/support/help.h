/* Prints help and the manual page from the commands' option tables. */
#pragma once

#include "support/command.h"

void print_help(const command_spec *command);

/* These print roff. */
void print_manual_section(const command_spec *command);
void print_manual_option(const command_option *option);
