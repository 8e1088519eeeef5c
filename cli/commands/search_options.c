#include "commands/search_options.h"

vidx_status parse_search_options(const invocation *call, vidx_search_options *search) {
    const char *radius = get_option(call, RADIUS), *scope = get_option(call, SCOPE);
    uint64_t min_evidence = 0;
    *search = (vidx_search_options){sizeof *search, .has_radius = radius,
                                    .group = get_option(call, GROUP),
                                    .exclude_same_source = get_option(call, EXCLUDE_SAME_SOURCE)};
    TRY(parse_integer_option(call, K, 1, INT64_MAX, &search->k));
    TRY(parse_integer_option(call, MIN_EVIDENCE, 1, UINT32_MAX, &min_evidence));
    search->min_evidence = (uint32_t)min_evidence;
    if (radius) {
        char *end;
        search->radius = strtod(radius, &end);
        if (end == radius || *end)
            return fail(VIDX_BAD_CONFIG, "--radius must be a number, not '%s'", radius);
    }
    int choice = scope ? find_choice("any|same|other", scope) : VIDX_ANY_GROUP; /* in enum order */
    if (choice < 0)
        return fail(VIDX_BAD_CONFIG, "--scope must be any, same or other, not '%s'", scope);
    search->scope = choice;
    return VIDX_OK;
}
