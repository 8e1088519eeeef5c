#include "base/string_list.h"

int find_choice(const char *choices, const char *name) {
    for (int index = 0; *choices; index++) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(name) && prefix_equal_ignoring_case(choices, name, length))
            return index;
        choices += length + (choices[length] == '|');
    }
    return -1;
}

bool has_suffix(const char *path, const char *suffixes) {
    const char *dot = strrchr(path, '.');
    return dot && find_choice(suffixes, dot + 1) >= 0;
}

vidx_status pack_strings(string_list strings, char ***packed) {
    size_t size = strings.count * sizeof(char *);
    FOR_EACH (string, strings.strings, strings.count)
        size += *string ? strlen(*string) + 1 : 0;
    if (!(*packed = calloc(size + 1, 1)))
        return fail_no_memory();
    char *end = (char *)(*packed + strings.count);
    for (size_t i = 0; i < strings.count; i++) {
        if (!strings.strings[i])
            continue;
        (*packed)[i] = end;
        end = stpcpy(end, strings.strings[i]) + 1;
    }
    return VIDX_OK;
}

int compare_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}
