#include <inttypes.h>
#include <vidx/bytes.h>

constexpr int ALIGNMENT = 64;
constexpr int FIXED_HEADER_BYTES = 16;

static vidx_status write_padding(vidx_writer *writer, uint64_t written_bytes) {
    static const uint8_t zeros[ALIGNMENT];
    return writer->write(writer, zeros, vidx_round_up(written_bytes, ALIGNMENT) - written_bytes);
}

vidx_status vidx_write_sections(vidx_writer *writer, const char magic[8], uint32_t version,
                                const vidx_section *sections, uint32_t count) {
    uint8_t header[FIXED_HEADER_BYTES];
    memcpy(header, magic, 8);
    vidx_put_u32(header + 8, version);
    vidx_put_u32(header + 12, count);
    VIDX_TRY(writer->write(writer, header, sizeof header));
    for (uint32_t i = 0; i < count; i++)
        VIDX_TRY(writer->write(writer, &sections[i].length, sizeof(uint64_t)));
    VIDX_TRY(write_padding(writer, FIXED_HEADER_BYTES + count * sizeof(uint64_t)));
    for (uint32_t i = 0; i < count; i++) {
        VIDX_TRY(writer->write(writer, sections[i].bytes, sections[i].length));
        VIDX_TRY(write_padding(writer, sections[i].length));
    }
    return VIDX_OK;
}

vidx_status vidx_check_format(const vidx_context *context, const vidx_file *file,
                              const char magic[8], uint32_t version) {
    if (file->length < 12)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "file size is %" PRIu64 " bytes, expected at least 12", file->length);
    if (memcmp(file->bytes, magic, 8) != 0)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "file magic is %016" PRIx64 " in hex, expected \"%.8s\"",
                         __builtin_bswap64(vidx_get_u64(file->bytes)), magic);
    uint32_t file_version = vidx_get_u32(file->bytes + 8);
    if (file_version != version)
        return VIDX_FAIL(context, file_version > version ? VIDX_UNSUPPORTED_VERSION : VIDX_CORRUPT,
                         "file has format version %u, expected %u", file_version, version);
    return VIDX_OK;
}

vidx_status vidx_read_sections(const vidx_context *context, const vidx_file *file,
                               const char magic[8], uint32_t version, vidx_section *sections,
                               uint32_t count) {
    VIDX_TRY(vidx_check_format(context, file, magic, version));
    uint64_t offset = vidx_round_up(FIXED_HEADER_BYTES + count * sizeof(uint64_t), ALIGNMENT);
    if (file->length < offset || file->length % ALIGNMENT)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "file size is %" PRIu64
                         " bytes, expected a multiple of %d that is at least %" PRIu64,
                         file->length, ALIGNMENT, offset);
    uint32_t section_count = vidx_get_u32(file->bytes + 12);
    if (section_count != count)
        return VIDX_FAIL(context, VIDX_CORRUPT, "file has %u sections, expected %u", section_count,
                         count);
    for (uint32_t i = 0; i < count; i++) {
        uint64_t length = vidx_get_u64(file->bytes + FIXED_HEADER_BYTES + i * sizeof(uint64_t));
        if (length > file->length - offset)
            return VIDX_FAIL(context, VIDX_CORRUPT,
                             "section %u is %" PRIu64
                             " bytes, expected at most the remaining %" PRIu64,
                             i, length, file->length - offset);
        sections[i] = (vidx_section){file->bytes + offset, length};
        offset += vidx_round_up(length, ALIGNMENT);
    }
    if (offset != file->length)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "file size is %" PRIu64 " bytes, but its last section ends at %" PRIu64,
                         file->length, offset);
    return VIDX_OK;
}

vidx_status vidx_check_sections(const vidx_context *context, const vidx_section *sections,
                                const vidx_section *expected, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (sections[i].length != expected[i].length)
            return VIDX_FAIL(context, VIDX_CORRUPT,
                             "section %u is %" PRIu64 " bytes, expected %" PRIu64, i,
                             sections[i].length, expected[i].length);
    return VIDX_OK;
}
