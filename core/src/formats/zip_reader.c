#include "formats/zip_reader.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

typedef struct zip_archive {
    FILE *stream; /* owned by `zip` */
    zip_t *zip;
    zip_file_t *member;
    uint64_t position, length; /* of `member` */
} zip_archive;

static thread_local char message[256];

static const char *format_error(const char *context, zip_error_t *error) {
    snprintf(message, sizeof message, "%s: %s", context, zip_error_strerror(error));
    return message;
}

static void close_archive(void *archive) {
    zip_archive *self = archive;
    if (self->member)
        zip_fclose(self->member);
    zip_discard(self->zip);
    free(self);
}

static const char *open_archive(const char *path, void **out_archive, uint64_t *out_member_count) {
    zip_archive *self = calloc(1, sizeof *self);
    if (!self || !(self->stream = fopen(path, "rbe"))) {
        free(self);
        return strerrordesc_np(errno);
    }
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_filep_create(self->stream, 0, -1, &error);
    self->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
    const char *cause = nullptr;
    if (self->zip) {
        *out_archive = self;
        *out_member_count = (uint64_t)zip_get_num_entries(self->zip, 0);
    } else {
        cause = format_error("the file is truncated, corrupt or not an .npz", &error);
        if (source)
            zip_source_free(source);
        else
            fclose(self->stream);
        free(self);
    }
    zip_error_fini(&error);
    return cause;
}

static const char *describe_member(void *archive, uint64_t index, zip_member *out_member) {
    const zip_archive *self = archive;
    zip_stat_t status;
    if (zip_stat_index(self->zip, index, 0, &status) != 0)
        return format_error("cannot list the archive", zip_get_error(self->zip));
    *out_member = (zip_member){status.name, status.size, status.comp_size,
                               status.comp_method != ZIP_CM_STORE};
    return nullptr;
}

static const char *open_member(void *archive, uint64_t index) {
    zip_archive *self = archive;
    zip_member member = {};
    const char *cause = describe_member(self, index, &member);
    if (cause)
        return cause;
    if (self->member)
        zip_fclose(self->member);
    self->member = zip_fopen_index(self->zip, index, 0);
    self->position = 0;
    self->length = member.length;
    return self->member ? nullptr
                        : format_error("cannot open the member", zip_get_error(self->zip));
}

static const char *read_member(void *archive, void *bytes, size_t length) {
    zip_archive *self = archive;
    zip_int64_t count = zip_fread(self->member, bytes, length), excess_count = 0;
    self->position += count > 0 ? (uint64_t)count : 0;
    /* libzip compares the CRC only when a read reaches the end of the data. */
    if (count >= 0 && (self->position == self->length || (size_t)count < length))
        excess_count = zip_fread(self->member, &(char){}, 1);
    if (count < 0 || excess_count < 0)
        return format_error("the member is corrupt", zip_file_get_error(self->member));
    if (excess_count || self->position > self->length)
        return "the member is corrupt: its data is longer than the archive's directory states";
    return (size_t)count < length ? "the member is truncated" : nullptr;
}

static uint64_t get_member_offset(void *archive) {
    const zip_archive *self = archive;
    return (uint64_t)ftello(self->stream) - self->position;
}

VIDX_EXPORT const zip_reader vidx_zip_reader = {open_archive, describe_member,   open_member,
                                                read_member,  get_member_offset, close_archive};
