/* A loaded plugin with its parameter values and children. */
#pragma once

#include "plugin/loader.h"

typedef struct component {
    plugin plugin;
    const char *section;
    vidx_value *values;
    struct component **children; /* indexed by parameter; null unless that is a VIDX_CHILD */
} component;

constexpr size_t MAX_COMPONENTS = 8;

/* A backend and its descendants, outermost first. */
typedef struct component_list {
    component *components[MAX_COMPONENTS];
    size_t count;
} component_list;

/* Returns the component whose settings are in `section`, or null. */
const component *find_component(const component_list *self, const char *section);

/* Hashes the name and build-time values of `self`, and those of its children. */
void hash_component(const component *self, hasher *state);
