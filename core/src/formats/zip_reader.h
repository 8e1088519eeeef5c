/* libzip, in a module that is loaded on first use. */
#pragma once

#include <vidx/types.h>

typedef struct zip_member {
    const char *name; /* valid until the archive is closed */
    uint64_t length, compressed_length;
    bool is_compressed;
} zip_member;

/* An archive is for one thread at a time, and reads one member at a time. A failure returns its
 * cause, which is valid until the thread's next call. */
typedef struct zip_reader {
    const char *(*open)(const char *path, void **out_archive, uint64_t *out_member_count);
    const char *(*describe_member)(void *archive, uint64_t index, zip_member *out_member);
    const char *(*open_member)(void *archive, uint64_t index);
    /* Reads exactly `length` bytes. With the member's last byte, it checks the CRC. */
    const char *(*read)(void *archive, void *bytes, size_t length);
    /* The offset in the file of an uncompressed member's first byte. Valid after a read. */
    uint64_t (*get_member_offset)(void *archive);
    void (*close)(void *archive);
} zip_reader;
