/* Parsing a setting's string as the value of a typed parameter. */
#pragma once

#include "config/settings.h"

typedef struct parameter_table {
    const char *section;
    const vidx_parameter *parameters;
    uint32_t count;
} parameter_table;

/* *value keeps a pointer to `string`. */
vidx_status parameter_parse(const char *section, const vidx_parameter *parameter,
                            const char *string, vidx_value *value);

bool parameter_values_equal(const vidx_parameter *parameter, const vidx_value *a,
                            const vidx_value *b);

/* Checks that `table` has the key of `entry`, and that the value is in range. */
vidx_status parameter_check(const parameter_table *table, const setting *entry);

/* Writes the valid values of `parameter`, such as "an integer from 1 to 1024". */
void format_parameter_range(const vidx_parameter *parameter, char *buffer, size_t size);
