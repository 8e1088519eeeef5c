/* Finds the connected components of the significant pairs with union-find. A reconstruction cannot
 * span two components. */
#include "pairs/pairs.h"

constexpr int MAX_LISTED_COMPONENTS = 20;

typedef struct component {
    size_t size, first, last; /* `first` and `last` are indices into the item table */
} component;

static size_t find_root(size_t *parents, size_t item) {
    while (parents[item] != item)
        item = parents[item] = parents[parents[item]];
    return item;
}

static int compare_by_size(const void *left, const void *right) {
    const component *a = left, *b = right;
    return a->size != b->size ? COMPARE(b->size, a->size) : COMPARE(a->first, b->first);
}

static void print_components(const item_table *items, const component *components, size_t count) {
    FOR_EACH (entry, components, vidx_min(count, MAX_LISTED_COMPONENTS)) {
        if (entry->size > 1)
            print_message("  %zu: %s ... %s", entry->size, items->names[entry->first],
                          items->names[entry->last]);
        else
            print_message("  %s", items->names[entry->first]);
    }
    if (count > MAX_LISTED_COMPONENTS)
        print_message("  and %zu more", count - MAX_LISTED_COMPONENTS);
}

void print_pair_summary(const item_table *items, const pair_list *list) {
    size_t *parents, connected_count = 0, isolated_count = 0;
    component *components;
    ALLOCATE(parents, items->count);
    ALLOCATE(components, items->count);
    for (size_t i = 0; i < items->count; i++)
        parents[i] = i;
    FOR_EACH (pair, list->pairs, list->count) {
        size_t a = find_root(parents, find_item_index(items, pair->a)),
               b = find_root(parents, find_item_index(items, pair->b));
        if (pair->convincing)
            parents[a] = b;
    }
    for (size_t i = 0; i < items->count; i++) {
        component *entry = &components[find_root(parents, i)];
        *entry = (component){entry->size + 1, entry->size ? entry->first : i, i};
    }
    qsort(components, items->count, sizeof *components, compare_by_size);
    FOR_EACH (entry, components, items->count) {
        connected_count += entry->size > 1;
        isolated_count += entry->size == 1;
    }
    print_message("%zu connected component%s%s", connected_count,
                  get_plural_suffix(connected_count), connected_count ? ":" : ".");
    print_components(items, components, connected_count);
    if (isolated_count)
        print_message("%zu with no convincing pair:", isolated_count);
    print_components(items, components + connected_count, isolated_count);
}
