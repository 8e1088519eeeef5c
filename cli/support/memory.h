/* Memory that is valid until the process exits. If an allocation fails, the process exits. */
#pragma once

#include "base/arena.h"
#include "base/string_list.h"

extern memory_arena process_arena;

/* Returns `memory`, or exits with "out of memory" if it is null. */
[[gnu::returns_nonnull]] void *require_memory(void *memory);

/* Transfers `memory` from malloc to process_arena, and returns it. */
[[gnu::returns_nonnull]] void *adopt_allocation(void *memory);

/* `list` must have started empty, and grown only through this function. */
void append_string(string_list *list, const char *string);

#define allocate_zeroed(count, size)                                                               \
    require_memory(arena_allocate_zeroed(&process_arena, count, size))
#define ALLOCATE(pointer, count) ((pointer) = allocate_zeroed(count, sizeof(typeof(*(pointer)))))
#define format_string(...) ((char *)require_memory(arena_printf(&process_arena, __VA_ARGS__)))
