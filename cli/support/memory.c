#include "support/memory.h"

#include "support/messages.h"

memory_arena process_arena;

void *require_memory(void *memory) {
    if (!memory)
        exit(print_error(EXIT_FAILED, "out of memory"));
    return memory;
}

void append_string(string_list *list, const char *string) {
    list->strings =
        require_memory(arena_extend(&process_arena, list->strings, list->count, sizeof string));
    list->strings[list->count++] = string;
}

void *adopt_allocation(void *memory) {
    return require_memory(arena_defer(&process_arena, free, memory) == VIDX_OK ? memory : nullptr);
}
