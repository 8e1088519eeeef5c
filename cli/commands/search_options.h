/* The options that query and pairs share. They come first in both tables. */
#pragma once

#include "support/command.h"

enum { K, RADIUS, GROUP, SCOPE, EXCLUDE_SAME_SOURCE, MIN_EVIDENCE, SEARCH_OPTION_COUNT };

// clang-format off
#define SEARCH_OPTION_TABLE(k_help)                                                                \
    [K] = {"k", "N", k_help},                                                                      \
    [RADIUS] = {"radius", "R", "only scores at least this good; for l2, a squared distance"},      \
    [GROUP] = {"group", "G", "only results from this group"},                                      \
    [SCOPE] = {"scope", "any|same|other", "only results from the query's group, or the others"},   \
    [EXCLUDE_SAME_SOURCE] = {"exclude-same-source", nullptr, "exclude copies of the query's file"}, \
    [MIN_EVIDENCE] = {"min-evidence", "N", "only photos that match at least N query features"}
// clang-format on

vidx_status parse_search_options(const invocation *call, vidx_search_options *search);
