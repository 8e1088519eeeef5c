#include "base/arena.h"

#include <stdarg.h>
#include <stdckdint.h>
#include <sys/mman.h>
#include <unistd.h>

constexpr size_t ALIGNMENT = 64;
constexpr size_t HUGE_PAGE_BYTES = 2 << 20;

static void *report_out_of_memory() {
    fail_no_memory();
    return nullptr;
}

/* The list is valid at every instant, since another thread may fork. */
static void push_blocks(memory_arena *arena, arena_block *newest, arena_block *oldest) {
    oldest->next = arena->newest;
    while (!atomic_compare_exchange_weak(&arena->newest, &oldest->next, newest)) {
    }
}

static arena_block *add_block(memory_arena *arena, size_t data_size) {
    arena_block *block = malloc(sizeof *block + data_size);
    if (!block)
        return report_out_of_memory();
    block->release = nullptr;
    push_blocks(arena, block, block);
    return block;
}

void arena_free(memory_arena *arena) {
    arena_block *block = atomic_exchange(&arena->newest, nullptr);
    while (block) {
        arena_block *next = block->next;
        if (block->release)
            block->release(block->resource);
        free(block);
        block = next;
    }
}

void arena_move(memory_arena *source, memory_arena *destination) {
    arena_block *newest = atomic_exchange(&source->newest, nullptr), *oldest = newest;
    if (!newest)
        return;
    while (oldest->next)
        oldest = oldest->next;
    push_blocks(destination, newest, oldest);
}

void *arena_allocate(memory_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (ckd_mul(&bytes, count, size) || bytes > PTRDIFF_MAX / 2)
        return report_out_of_memory();
    arena_block *block = add_block(arena, bytes + ALIGNMENT - alignof(arena_block));
    if (!block)
        return nullptr;
    char *start = (char *)(block + 1);
    if (bytes >= 2 * HUGE_PAGE_BYTES) /* a hint that reduces page faults */
        madvise(start + -(uintptr_t)start % HUGE_PAGE_BYTES,
                bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return start + -(uintptr_t)start % ALIGNMENT;
}

void *arena_allocate_zeroed(memory_arena *arena, size_t count, size_t size) {
    void *bytes = arena_allocate(arena, count, size);
    return bytes ? memset(bytes, 0, count * size) : nullptr;
}

void *arena_copy(memory_arena *arena, const void *bytes, size_t length) {
    arena_block *block = add_block(arena, length + 1);
    if (!block)
        return nullptr;
    char *copy = (char *)(block + 1);
    if (length)
        memcpy(copy, bytes, length);
    copy[length] = '\0';
    return copy;
}

char *arena_copy_string(memory_arena *arena, const char *string) {
    return arena_copy(arena, string, strlen(string));
}

char *arena_copy_lowercase(memory_arena *arena, const char *string) {
    char *copy = arena_copy_string(arena, string);
    for (char *letter = copy; letter && *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return copy;
}

vidx_status copy_optional_string(memory_arena *arena, const char *string, const char **copy) {
    *copy = string ? arena_copy_string(arena, string) : nullptr;
    return string && !*copy ? VIDX_NO_MEMORY : VIDX_OK;
}

char *arena_printf(memory_arena *arena, const char *format, ...) {
    SCOPED_C_LOCALE();
    va_list arguments;
    char *string;
    va_start(arguments, format);
    int length = vasprintf(&string, format, arguments);
    va_end(arguments);
    if (length < 0)
        return report_out_of_memory();
    return arena_defer(arena, free, string) == VIDX_OK ? string : nullptr;
}

void *arena_extend(memory_arena *arena, void *elements, size_t count, size_t size) {
    if (count & (count - 1))
        return elements;
    void *grown_elements = arena_allocate(arena, count ? 2 * count : 1, size);
    return grown_elements && count ? memcpy(grown_elements, elements, count * size)
                                   : grown_elements;
}

vidx_status arena_defer(memory_arena *arena, void (*release)(void *), void *resource) {
    arena_block *block = add_block(arena, 0);
    if (!block) {
        release(resource);
        return VIDX_NO_MEMORY;
    }
    block->release = release;
    block->resource = resource;
    return VIDX_OK;
}

static void close_descriptor(void *descriptor) {
    close((int)(intptr_t)descriptor);
}

vidx_status arena_defer_close(memory_arena *arena, int descriptor) {
    return arena_defer(arena, close_descriptor, (void *)(intptr_t)descriptor);
}

void *heap_allocate_zeroed(size_t count, size_t size) {
    void *bytes = calloc(count ? count : 1, size);
    return bytes ? bytes : report_out_of_memory();
}

void *heap_copy(const void *bytes, size_t length) {
    void *copy = malloc(length ? length : 1);
    return copy ? memcpy(copy, bytes, length) : report_out_of_memory();
}

void *ref_counted_new(size_t size) {
    ref_counted *object = heap_allocate_zeroed(1, size);
    return object ? retain_reference(object) : nullptr;
}

void *ref_counted_new_in(memory_arena *arena, size_t size) {
    void *object = ref_counted_new(size);
    return object && arena_defer(arena, release_reference, object) == VIDX_OK ? object : nullptr;
}

void *retain_reference(void *object) {
    atomic_fetch_add(&((ref_counted *)object)->references, 1);
    return object;
}

void release_reference(void *object) {
    ref_counted *header = object;
    if (header && atomic_fetch_sub(&header->references, 1) == 1) {
        arena_free(&header->arena);
        free(header);
    }
}
