#include "config/parameter.h"

#include "base/string_list.h"

static bool parse_real(const char *string, double *real) {
    char *end;
    *real = strtod_l(string, &end, get_c_locale());
    if (end != string && end[strspn(end, " ")] == '/') {
        string = strchr(end, '/') + 1;
        *real /= strtod_l(string, &end, get_c_locale());
    }
    return end != string && !*end;
}

static bool parse_value(const vidx_parameter *parameter, const char *string, vidx_value *value) {
    char *end;
    switch (parameter->type) {
    case VIDX_INTEGER:
        errno = 0;
        value->integer = strtoll(string, &end, 10);
        value->real = (double)value->integer;
        if (errno || end == string || *end)
            return false;
        break;
    case VIDX_REAL:
        if (!parse_real(string, &value->real))
            return false;
        break;
    case VIDX_BOOLEAN:
        value->integer = find_choice("true|yes|on|1", string) >= 0;
        return value->integer || find_choice("false|no|off|0", string) >= 0;
    case VIDX_CHOICE:
        value->integer = find_choice(parameter->choices, string);
        return value->integer >= 0;
    default:
        return true;
    }
    return value->real >= parameter->minimum && value->real <= parameter->maximum;
}

void format_parameter_range(const vidx_parameter *parameter, char *buffer, size_t size) {
    SCOPED_C_LOCALE();
    const char *auto_suffix = parameter->flags & VIDX_ALLOW_AUTO ? ", or auto" : "";
    if (parameter->type == VIDX_INTEGER || parameter->type == VIDX_REAL)
        snprintf(buffer, size, "%s from %.15g to %.15g%s",
                 parameter->type == VIDX_INTEGER ? "an integer" : "a number", parameter->minimum,
                 parameter->maximum, auto_suffix);
    else if (parameter->type == VIDX_CHOICE)
        snprintf(buffer, size, "one of %s%s", parameter->choices, auto_suffix);
    else if (parameter->type == VIDX_BOOLEAN)
        snprintf(buffer, size, "true or false%s", auto_suffix);
    else
        snprintf(buffer, size, "%s",
                 parameter->type == VIDX_CHILD    ? "KIND or KIND/VERSION"
                 : parameter->type == VIDX_FOLDER ? "a directory, or a fetched model"
                                                  : "text");
}

vidx_status parameter_parse(const char *section, const vidx_parameter *parameter,
                            const char *string, vidx_value *value) {
    *value = (vidx_value){.text = string};
    value->automatic = (parameter->flags & VIDX_ALLOW_AUTO) && equal_ignoring_case(string, "auto");
    if (value->automatic || parse_value(parameter, string, value))
        return VIDX_OK;
    char range[256];
    format_parameter_range(parameter, range, sizeof range);
    return fail(VIDX_BAD_CONFIG, "%s.%s must be %s, not '%s'", section, parameter->name, range,
                string);
}

bool parameter_values_equal(const vidx_parameter *parameter, const vidx_value *a,
                            const vidx_value *b) {
    if (parameter->type >= VIDX_TEXT)
        return strcmp(a->text, b->text) == 0;
    return a->automatic == b->automatic && a->integer == b->integer && a->real == b->real;
}

vidx_status parameter_check(const parameter_table *table, const setting *entry) {
    suggestion search = {.name = strchr(entry->key, '.') + 1};
    FOR_EACH (parameter, table->parameters, table->count) {
        vidx_value value;
        if (strcmp(parameter->name, search.name) == 0)
            return add_setting_origin(
                parameter_parse(table->section, parameter, entry->value, &value), entry);
    }
    FOR_EACH (parameter, table->parameters, table->count)
        consider_suggestion(&search, parameter->name);
    if (!search.best)
        fail(VIDX_BAD_CONFIG, "unknown key '%s': [%s] has no keys", search.name, table->section);
    else
        fail(VIDX_BAD_CONFIG, "unknown key '%s' in [%s]; did you mean '%s'? The keys are: %s",
             search.name, table->section, search.best, search.candidates);
    return add_setting_origin(VIDX_BAD_CONFIG, entry);
}
