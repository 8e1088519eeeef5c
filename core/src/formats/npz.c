/* NumPy's .npz: a zip archive of .npy members.
 *
 * Rows are read in any order, from several threads and more than once, which a deflate stream does
 * not allow. So a compressed member is inflated once, as far as it has been read, into a temporary
 * file. An uncompressed member is read in place. */
#include "base/files.h"
#include "base/string_list.h"
#include "formats/array_formats.h"
#include "formats/zip_reader.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

/* A member that exceeds both is rejected as a decompression bomb. */
constexpr uint64_t MAX_COMPRESSION_RATIO = 200;
constexpr uint64_t MAX_UNCHECKED_BYTES = 64 << 20;
constexpr size_t BUFFER_BYTES = 256 << 10;

typedef struct npz_archive {
    const zip_reader *zip;
    void *handle;
    uint64_t member_count;
} npz_archive;

typedef struct npz_member {
    const char *path, *name;
    uint64_t index, length;
    int spill_descriptor; /* or -1 if the member is not compressed */
    uint64_t offset;      /* of its first byte, in the spill file or else in the archive */
    pthread_mutex_t mutex;
    npz_archive archive;       /* open only while 0 < position < length */
    _Atomic uint64_t position; /* bytes read through libzip */
    vidx_status status;        /* of the first failure, which every later reader also gets */
    char cause[256];
} npz_member;

static vidx_status open_archive(const char *path, npz_archive *archive) {
    return check_module_result(archive->zip->open(path, &archive->handle, &archive->member_count));
}

static void close_archive(void *resource) {
    npz_archive *archive = resource;
    if (archive->handle)
        archive->zip->close(archive->handle);
    archive->handle = nullptr;
}

static vidx_status read_stream(void *stream, void *bytes, size_t length) {
    const npz_archive *archive = stream;
    return check_module_result(archive->zip->read(archive->handle, bytes, length));
}

static vidx_status read_member_header(npz_archive *archive, uint64_t index, uint64_t length,
                                      array_description *out_array) {
    TRY(check_module_result(archive->zip->open_member(archive->handle, index)));
    return npy_read_header(read_stream, archive, length, out_array);
}

/* Advances *index to the next .npy member that holds the array `name`, or any array if that is
 * null. Leaves it at the member count if there is none. */
static vidx_status find_member(const npz_archive *archive, const char *name, uint64_t *index,
                               zip_member *out_member) {
    for (; *index < archive->member_count; ++*index) {
        TRY(check_module_result(
            archive->zip->describe_member(archive->handle, *index, out_member)));
        if (has_suffix(out_member->name, "npy") &&
            (!name || (strlen(out_member->name) == strlen(name) + strlen(".npy") &&
                       strncmp(out_member->name, name, strlen(name)) == 0)))
            break;
    }
    return VIDX_OK;
}

static vidx_status list_members(void *container, const char *name, array_visitor visitor,
                                void *user_data) {
    npz_archive *archive = container;
    for (uint64_t index = 0;; index++) {
        SCOPED_ARENA(scope);
        zip_member member;
        array_description array;
        TRY(find_member(archive, name, &index, &member));
        if (index == archive->member_count)
            return VIDX_OK;
        TRY(add_error_context(read_member_header(archive, index, member.length, &array), "%.200s",
                              member.name));
        array.name =
            TRY_ALLOC(arena_copy(&scope, member.name, strlen(member.name) - strlen(".npy")));
        if (!visitor(user_data, &array) || name)
            return VIDX_OK;
    }
}

static const char *get_spill_directory() {
    const char *directory = secure_getenv("TMPDIR");
    return directory && *directory ? directory : "/var/tmp"; /* /tmp is often held in memory */
}

static vidx_status reject_spill() {
    return fail_io("cannot decompress into %s, which TMPDIR selects", get_spill_directory());
}

static vidx_status reserve_spill_range(memory_arena *arena, spill_file *spill, npz_member *self) {
    if (!spill->is_open) {
        char *path = TRY_PRINTF(arena, "%s/vidx-npz-XXXXXX", get_spill_directory());
        spill->descriptor = mkostemp(path, O_CLOEXEC);
        if (spill->descriptor < 0)
            return reject_spill();
        unlink(path);
        TRY(arena_defer_close(arena, spill->descriptor));
        spill->is_open = true;
        refresh_file_size_limit();
    }
    self->spill_descriptor = spill->descriptor;
    self->offset = spill->reserved_length;
    spill->reserved_length += self->length;
    return VIDX_OK;
}

static vidx_status check_member_length(const zip_member *member, uint64_t file_length) {
    if (member->compressed_length > file_length ||
        (!member->is_compressed && member->compressed_length != member->length))
        return fail(VIDX_BAD_INPUT,
                    "the archive is corrupt: %.200s declares %" PRIu64 " bytes, stored as %" PRIu64
                    ", in a file of %" PRIu64,
                    member->name, member->length, member->compressed_length, file_length);
    if (member->length > MAX_UNCHECKED_BYTES &&
        member->length / MAX_COMPRESSION_RATIO > member->compressed_length)
        return fail(VIDX_LIMIT,
                    "%.200s expands from %" PRIu64 " to %" PRIu64
                    " bytes, and the limit on the compression ratio is %" PRIu64
                    "; if that is intended, unzip the file and pass the .npy",
                    member->name, member->compressed_length, member->length, MAX_COMPRESSION_RATIO);
    return VIDX_OK;
}

vidx_status npz_open(memory_arena *arena, array_request request, array_file *file,
                     array_description *out_array) {
    [[gnu::cleanup(close_archive)]] npz_archive archive = {};
    TRY(load_reader_module("zip", ".npz without libzip", (const void **)&archive.zip));
    TRY(open_archive(file->path, &archive));
    TRY(select_array(arena, file, request, list_members, &archive, out_array));
    uint64_t index = 0;
    zip_member member = {};
    TRY(find_member(&archive, out_array->name, &index, &member));
    TRY(check_member_length(&member, file->length));
    npz_member *self = TRY_NEW(arena, npz_member, 1);
    *self = (npz_member){.path = file->path,
                         .name = out_array->name,
                         .index = index,
                         .length = member.length,
                         .spill_descriptor = -1,
                         .mutex = PTHREAD_MUTEX_INITIALIZER,
                         .archive.zip = archive.zip};
    file->member = self;
    TRY(arena_defer(arena, close_archive, &self->archive));
    if (member.is_compressed)
        return reserve_spill_range(arena, request.spill ? request.spill : &(spill_file){}, self);
    TRY(check_module_result(archive.zip->open_member(archive.handle, index)));
    TRY(read_stream(&archive, &(char){}, 1));
    self->offset = archive.zip->get_member_offset(archive.handle);
    return VIDX_OK;
}

static vidx_status advance_stream(npz_member *self, uint64_t end) {
    SCOPED_ARENA(scope);
    npz_archive *archive = &self->archive;
    if (self->position >= end)
        return VIDX_OK;
    if (!archive->handle) {
        TRY(open_archive(self->path, archive));
        TRY(check_module_result(archive->zip->open_member(archive->handle, self->index)));
    }
    uint8_t *buffer = TRY_ALLOC(arena_allocate(&scope, BUFFER_BYTES, 1));
    while (self->position < end) {
        size_t length = vidx_min(BUFFER_BYTES, self->length - self->position);
        TRY(read_stream(archive, buffer, length));
        if (self->spill_descriptor >= 0 &&
            !write_fully(self->spill_descriptor, buffer, length, self->offset + self->position))
            return reject_spill();
        self->position += length;
    }
    return VIDX_OK;
}

vidx_status npz_advance(npz_member *member, uint64_t end) {
    if (member->position >= end)
        return VIDX_OK;
    pthread_mutex_lock(&member->mutex);
    if (member->status == VIDX_OK) {
        member->status = advance_stream(member, end);
        if (member->status != VIDX_OK)
            snprintf(member->cause, sizeof member->cause, "%s", get_error_message());
        if (member->status != VIDX_OK || member->position == member->length)
            close_archive(&member->archive);
    }
    vidx_status status = member->status;
    pthread_mutex_unlock(&member->mutex);
    if (status != VIDX_OK)
        return fail(status, "%s: %.200s.npy: %s", member->path, member->name, member->cause);
    return VIDX_OK;
}

vidx_status npz_read(npz_member *member, int descriptor, uint64_t offset, void *bytes,
                     size_t length) {
    if (member->spill_descriptor >= 0) {
        TRY(npz_advance(member, offset + length));
        descriptor = member->spill_descriptor;
    }
    return file_read_at(descriptor, member->path, member->offset + offset, bytes, length);
}
