/* The item names, links and summary of `vidx pairs`. */
#pragma once

#include "support/command.h"

/* The items that can be paired, by ascending id. */
typedef struct item_table {
    size_t count;
    int64_t *ids;
    const char **names;  /* the id as text, for an item that has no name */
    const char **labels; /* the names or view ids in the pair file */
    const char *root;    /* or null */
    bool are_photos;
    size_t missing_count; /* of photos that are omitted because their files do not exist */
} item_table;

typedef struct pair_list {
    const item_table *items;
    vidx_pair *pairs;
    size_t count;
} pair_list;

/* names.c */
/* `group` may be null. */
vidx_status read_item_table(vidx_index *index, const char *group, item_table *items);
/* Returns items->count if there is no such item. */
size_t find_item_index(const item_table *items, int64_t id);
vidx_status reject_unsafe_names(const item_table *items);
char *encode_safe_name(const char *name);
vidx_status label_with_views(item_table *items, const char *sfm_data_path);

/* links.c */
vidx_status create_safe_links(item_table *items, const char *directory);
/* `link_directory` is null if COLMAP is to read the root. */
void warn_of_colmap_problems(const item_table *items, const char *link_directory);

/* summary.c */
void print_pair_summary(const item_table *items, const pair_list *list);
