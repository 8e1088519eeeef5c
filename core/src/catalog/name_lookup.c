#include "catalog/name_lookup.h"

#include "base/unicode.h"
#include "catalog/labels.h"

vidx_status reject_ambiguous(const char *noun, const char *name) {
    return fail(VIDX_BAD_INPUT,
                "the %s '%s' is ambiguous: the index has several that differ from it only in "
                "Unicode normalization; use the exact spelling",
                noun, name);
}

/* Appends each spelling to each prefix, and keeps the results that some stored name starts with. */
static vidx_status extend_prefixes(catalog *reader, memory_arena *arena, string_list spellings,
                                   string_list *prefixes) {
    string_list matches = {};
    for (size_t i = 0; i < prefixes->count * spellings.count; i++) {
        const char *prefix = TRY_PRINTF(arena, "%s%s", prefixes->strings[i / spellings.count],
                                        spellings.strings[i % spellings.count]);
        if (has_name_prefix(reader, prefix))
            APPEND(arena, matches.strings, matches.count, prefix);
    }
    *prefixes = matches;
    return VIDX_OK;
}

/* A path can mix forms, so this descends the name index one grapheme cluster at a time. */
vidx_status resolve_item_name(catalog *reader, const char *name, int64_t *id) {
    *id = find_item_by_name(reader, name, nullptr);
    if (*id != NO_ID || !name || is_ascii(name))
        return VIDX_OK;
    SCOPED_ARENA(scope);
    string_list prefixes = {(const char *[]){""}, 1};
    for (const char *rest = name; *rest && prefixes.count;) {
        SCOPED_ARENA(step_arena);
        string_list spellings;
        TRY(list_cluster_spellings(&step_arena, &rest, &spellings));
        TRY(extend_prefixes(reader, &step_arena, spellings, &prefixes));
        arena_free(&scope);
        arena_move(&step_arena, &scope);
    }
    FOR_EACH (prefix, prefixes.strings, prefixes.count) {
        int64_t match = find_item_by_name(reader, *prefix, nullptr);
        if (match != NO_ID && *id != NO_ID)
            return reject_ambiguous("name", name);
        *id = match == NO_ID ? *id : match;
    }
    return VIDX_OK;
}
