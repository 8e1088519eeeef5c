/* Lists of strings, and choices in the form "a|b|c". */
#pragma once

#include "base/error.h"

typedef struct string_list {
    const char **strings;
    size_t count;
} string_list;

/* Whether `path` ends in a dot and one of the '|'-separated `suffixes`, ignoring case. */
bool has_suffix(const char *path, const char *suffixes);

/* Returns the index of `name` among the '|'-separated `choices`, ignoring case, or -1. */
int find_choice(const char *choices, const char *name);

/* Copies the pointer array and its strings, which may be null, into one block from malloc. */
vidx_status pack_strings(string_list strings, char ***packed);

/* A qsort comparator for an array of strings. */
int compare_strings(const void *a, const void *b);

/* Either argument may be null. */
static inline bool is_same_string(const char *a, const char *b) {
    return a == b || (a && b && strcmp(a, b) == 0);
}
