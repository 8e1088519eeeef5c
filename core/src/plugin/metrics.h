/* The properties of each metric and item type. */
#pragma once

#include "base/error.h"

#define METRIC_NAMES "l2|ip|cosine|evidence" /* in the order of vidx_metric */

/* Returns null for an unknown metric. */
const char *get_metric_name(vidx_metric metric);

/* Returns 1 if a higher score is better, and -1 if a lower one is. */
double get_score_sign(vidx_metric metric);

/* Writes the backend's metrics, separated by commas. */
void format_metric_list(const vidx_backend *backend, char *buffer, size_t size);

const char *get_item_type_name(vidx_item_type type);

/* Returns the key in defaults.ini that names the default backend for `type`. */
const char *get_default_backend_key(vidx_item_type type);
