/* Little-endian fields, integer helpers and sectioned files. The functions keep no state, so they
 * are thread-safe. */
#ifndef VIDX_BYTES_H
#define VIDX_BYTES_H

#include <string.h>
#include <vidx/plugin.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "vidx maps little-endian arrays in place"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* vidx_get_T(address) reads, and vidx_put_T(address, value) writes, a little-endian field at any
 * alignment. T is u32, u64, f32 or f64. */
#define VIDX_FIELD(name, type)                                                                     \
    static inline type vidx_get_##name(const uint8_t *address) {                                   \
        type value;                                                                                \
        memcpy(&value, address, sizeof value);                                                     \
        return value;                                                                              \
    }                                                                                              \
    static inline void vidx_put_##name(uint8_t *address, type value) {                             \
        memcpy(address, &value, sizeof value);                                                     \
    }
VIDX_FIELD(u32, uint32_t)
VIDX_FIELD(u64, uint64_t)
VIDX_FIELD(f32, float)
VIDX_FIELD(f64, double)
#undef VIDX_FIELD

/* vidx_min and vidx_max are unsigned: do not pass negative values. */
static inline uint64_t vidx_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t vidx_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* Returns value / divisor, rounded up. `divisor` must not be 0. */
static inline uint64_t vidx_divide_up(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

/* Returns the smallest multiple of `multiple`, which must not be 0, that is at least `value`. */
static inline uint64_t vidx_round_up(uint64_t value, uint64_t multiple) {
    return vidx_divide_up(value, multiple) * multiple;
}

/* Returns the SplitMix64 hash of `counter`: a deterministic, stateless pseudorandom number. */
static inline uint64_t vidx_scramble(uint64_t counter) {
    uint64_t bits = (counter + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Stratified sampling. Divides `total` items into `count` equal strata, and returns a pseudorandom
 * index within `stratum`, so that periodic input cannot bias the sample. Requires stratum < count
 * <= total. */
static inline uint64_t vidx_sample_position(uint64_t total, uint64_t count, uint64_t stratum) {
    uint64_t start = total / count * stratum + total % count * stratum / count;
    uint64_t end = total / count * (stratum + 1) + total % count * (stratum + 1) / count;
    return start + vidx_scramble(stratum) % (end - start);
}

/* A byte range, which the struct does not own. A sectioned file is an 8-byte magic, a u32 format
 * version, a u32 section count, a u64 length in bytes for each section, then the sections. The
 * header and each section are padded with zeros to a multiple of 64 bytes. */
typedef struct vidx_section {
    const void *bytes;
    uint64_t length;
} vidx_section;

/* Writes `count` sections as a sectioned file. Returns the first error of `writer`. */
VIDX_NODISCARD vidx_status vidx_write_sections(vidx_writer *writer, const char magic[8],
                                               uint32_t version, const vidx_section *sections,
                                               uint32_t count);

/* Sets `sections` to the `count` sections of `file`. They point into file->bytes, and are aligned
 * to 64 bytes. Fails as vidx_check_format does, or with VIDX_CORRUPT unless exactly `count`
 * sections fill the file. */
VIDX_NODISCARD vidx_status vidx_read_sections(const vidx_context *context, const vidx_file *file,
                                              const char magic[8], uint32_t version,
                                              vidx_section *sections, uint32_t count);

/* Returns VIDX_CORRUPT unless each of the `count` sections has the length of expected[i]. */
VIDX_NODISCARD vidx_status vidx_check_sections(const vidx_context *context,
                                               const vidx_section *sections,
                                               const vidx_section *expected, uint32_t count);

/* Checks that `file` starts with `magic` and the u32 `version`. Returns VIDX_UNSUPPORTED_VERSION
 * for a later version, and VIDX_CORRUPT for any other mismatch. */
VIDX_NODISCARD vidx_status vidx_check_format(const vidx_context *context, const vidx_file *file,
                                             const char magic[8], uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
