/* An arena owns memory and other resources, and releases them together, newest first, so its users
 * need no cleanup paths. Several threads may allocate from one arena concurrently. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* Each allocation is a separate malloc, so that sanitizers and fault injection see every one. */
typedef struct arena_block {
    struct arena_block *next;
    void (*release)(void *);
    void *resource;
} arena_block;

typedef struct memory_arena {
    _Atomic(arena_block *) newest;
} memory_arena;

typedef struct byte_span {
    const uint8_t *bytes;
    size_t length;
} byte_span;

void arena_free(memory_arena *arena);

/* Transfers everything that `source` owns to `destination`. */
void arena_move(memory_arena *source, memory_arena *destination);

/* Declares an arena that is freed when it goes out of scope. */
#define SCOPED_ARENA(name) [[gnu::cleanup(arena_free)]] memory_arena name = {}

/* On allocation failure, these set the error message and return null. */
/* The memory is 64-byte aligned and uninitialized. */
void *arena_allocate(memory_arena *arena, size_t count, size_t size);
void *arena_allocate_zeroed(memory_arena *arena, size_t count, size_t size);
/* Appends a zero byte to the copy. */
void *arena_copy(memory_arena *arena, const void *bytes, size_t length);
char *arena_copy_string(memory_arena *arena, const char *string);
char *arena_copy_lowercase(memory_arena *arena, const char *string); /* folds only ASCII */
char *arena_printf(memory_arena *arena, const char *format, ...) PRINTF_LIKE(2);

/* These two return memory for the API's caller to free, which is never of size 0. */
void *heap_allocate_zeroed(size_t count, size_t size);
void *heap_copy(const void *bytes, size_t length);

/* Copies `string`, or sets *copy to null if `string` is null. */
vidx_status copy_optional_string(memory_arena *arena, const char *string, const char **copy);

/* Registers release(resource) to run in arena_free. On allocation failure, calls it immediately. */
vidx_status arena_defer(memory_arena *arena, void (*release)(void *), void *resource);
vidx_status arena_defer_close(memory_arena *arena, int descriptor);

/* These evaluate to the allocation, or return VIDX_NO_MEMORY from the calling function. */
#define TRY_ALLOC(allocation)                                                                      \
    __extension__({                                                                                \
        auto allocated = (allocation);                                                             \
        if (!allocated)                                                                            \
            return VIDX_NO_MEMORY;                                                                 \
        allocated;                                                                                 \
    })
#define TRY_PRINTF(arena, ...) TRY_ALLOC(arena_printf(arena, __VA_ARGS__))
#define TRY_NEW(arena, type, count) TRY_ALLOC(arena_allocate_zeroed(arena, count, sizeof(type)))

/* Assigns TRY_NEW to an existing pointer. */
#define NEW(arena, pointer, count) ((pointer) = TRY_NEW(arena, typeof(*(pointer)), count))

/* Returns an array with capacity for `count` + 1 elements. The capacity is a power of two. */
void *arena_extend(memory_arena *arena, void *elements, size_t count, size_t size);

/* Appends to an array that is initially null and grows only through this macro. */
#define APPEND(arena, array, count, element)                                                       \
    do {                                                                                           \
        (array) = TRY_ALLOC(arena_extend(arena, array, count, sizeof(typeof(*(array)))));          \
        (array)[count] = (element);                                                                \
        (count)++;                                                                                 \
    } while (0)

/* The header of a reference-counted object. Releasing the last reference frees `arena` too. */
typedef struct ref_counted {
    atomic_size_t references;
    memory_arena arena;
} ref_counted;

void *ref_counted_new(size_t size);
/* As ref_counted_new, but `arena` holds the first reference. */
void *ref_counted_new_in(memory_arena *arena, size_t size);
void *retain_reference(void *object);
void release_reference(void *object); /* accepts null */
