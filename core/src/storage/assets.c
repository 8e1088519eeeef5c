#include "storage/assets.h"

#include "base/directories.h"
#include "base/files.h"
#include "base/paths.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Writing entire huge pages lets the kernel cache the file in large folios, which map faster. */
constexpr size_t BUFFER_BYTES = CHECKPOINT_INTERVAL_BYTES / 4;

asset_name get_asset_name(const digest *hash) {
    asset_name name;
    hex_digest hex = format_digest(hash);
    snprintf(name.text, sizeof name.text, "assets/%.2s/%s", hex.text, hex.text);
    return name;
}

static char *format_asset_path(memory_arena *arena, const char *index_path, const digest *hash) {
    return arena_printf(arena, "%s/%s", index_path, get_asset_name(hash).text);
}

vidx_status add_asset_context(vidx_status status, const digest *hash) {
    if (status == VIDX_OK)
        return status;
    return add_error_context(status, status == VIDX_CORRUPT ? "%s is corrupt" : "%s",
                             get_asset_name(hash).text);
}

vidx_status asset_check_mapping(const asset *file, const mapping *file_mapping) {
    if (mapping_is_intact(file_mapping))
        return VIDX_OK;
    return add_asset_context(fail(VIDX_CORRUPT, MAPPING_FAULT_MESSAGE), &file->hash);
}

vidx_status assets_check_reachable(const char *index_path) {
    SCOPED_ARENA(scope);
    string_list names;
    const char *directory = TRY_PRINTF(&scope, "%s/assets", index_path);
    vidx_status status = list_directory(&scope, directory, &names);
    if (status == VIDX_OK && !names.count)
        status = fail(VIDX_NOT_FOUND, "%s is empty, as an unmounted mount point is", directory);
    return status == VIDX_NOT_FOUND
               ? add_error_context(VIDX_IO_ERROR, "the data files are unreachable")
               : status;
}

/* A file counts as missing only if its directory is reachable. */
static vidx_status report_missing_file(const char *index_path, char *path) {
    TRY(assets_check_reachable(index_path));
    for (int level = 0; level < 2; level++, *strrchr(path, '/') = '\0') {
        struct stat status;
        if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode) && stat(path, &status) != 0)
            return fail_io("the symbolic link %s is unreachable", path);
    }
    return fail(VIDX_CORRUPT, "the file is missing");
}

static vidx_status open_asset(memory_arena *arena, const char *index_path, char *path,
                              int *descriptor, uint64_t *length) {
    vidx_status status = file_open(arena, path, descriptor, length);
    return status == VIDX_NOT_FOUND ? report_missing_file(index_path, path) : status;
}

vidx_status asset_stat(const char *index_path, const digest *hash, asset *file,
                       struct timespec *modified) {
    SCOPED_ARENA(scope);
    struct stat status;
    char *path = TRY_ALLOC(format_asset_path(&scope, index_path, hash));
    if (stat(path, &status) != 0)
        return errno == ENOENT ? report_missing_file(index_path, path) : fail_io("%s", path);
    *file = (asset){*hash, (uint64_t)status.st_size};
    *modified = status.st_mtim;
    return VIDX_OK;
}

vidx_status asset_map(memory_arena *arena, const char *index_path, const asset *file,
                      const uint8_t **bytes) {
    SCOPED_ARENA(scope);
    char *path = TRY_ALLOC(format_asset_path(&scope, index_path, &file->hash));
    int descriptor;
    uint64_t length = 0;
    TRY(open_asset(&scope, index_path, path, &descriptor, &length));
    if (length != file->length)
        return fail(VIDX_CORRUPT, "file size is %" PRIu64 " bytes, expected %" PRIu64, length,
                    file->length);
    return file_map(arena, descriptor, length, bytes);
}

vidx_status asset_read_partial(memory_arena *arena, const char *index_path, const asset *file,
                               uint8_t **bytes) {
    SCOPED_ARENA(scope);
    char *path = TRY_ALLOC(format_asset_path(&scope, index_path, &file->hash));
    int descriptor;
    uint64_t length = 0;
    TRY(open_asset(&scope, index_path, path, &descriptor, &length));
    NEW(arena, *bytes, file->length);
    return file_read_at(descriptor, path, 0, *bytes, vidx_min(length, file->length));
}

void asset_advise_random_access(const asset *file, const uint8_t *bytes) {
    madvise((void *)bytes, file->length, MADV_HUGEPAGE); /* only a hint */
}

static vidx_status check_digest(digest actual, const digest *expected) {
    if (!digest_equal(&actual, expected))
        return fail(VIDX_CORRUPT, "the content does not match its SHA-256");
    return VIDX_OK;
}

vidx_status asset_check_hash(const asset *file, const uint8_t *bytes) {
    return check_digest(hash_bytes(bytes, file->length), &file->hash);
}

typedef struct block_verification {
    const asset *file;
    const digest *checkpoints;
    const uint8_t *bytes;
} block_verification;

static vidx_status verify_block(void *argument, size_t block, uint32_t) {
    const block_verification *self = argument;
    uint64_t start = (uint64_t)block * CHECKPOINT_INTERVAL_BYTES;
    hasher state = block ? hash_resume(self->checkpoints[block - 1].bytes, start) : hash_start();
    hash_add(&state, self->bytes + start,
             vidx_min(CHECKPOINT_INTERVAL_BYTES, self->file->length - start));
    return block < count_hash_checkpoints(self->file)
               ? check_digest(hash_save_state(&state), &self->checkpoints[block])
               : check_digest(hash_finish(&state), &self->file->hash);
}

vidx_status asset_check_in_parallel(call_context *context, const asset *file,
                                    const digest *checkpoints, const uint8_t *bytes) {
    return run_parallel(context, count_hash_checkpoints(file) + 1, verify_block,
                        &(block_verification){file, checkpoints, bytes});
}

static vidx_status write_buffer(asset_writer *output) {
    if (!write_fully(output->descriptor, output->buffer, output->buffered_length,
                     output->flushed_length))
        return fail_io("cannot write %s", output->temporary_path);
    /* Starts writeback now, so that fsync has little left to wait for. fsync reports any error. */
    if (output->buffered_length == BUFFER_BYTES)
        sync_file_range(output->descriptor, (off_t)output->flushed_length, BUFFER_BYTES,
                        SYNC_FILE_RANGE_WRITE);
    return VIDX_OK;
}

static vidx_status hash_or_write(void *argument, size_t task_index, uint32_t) {
    asset_writer *output = argument;
    if (task_index == 0)
        return write_buffer(output);
    if (output->buffered_length && output->flushed_length &&
        output->flushed_length % CHECKPOINT_INTERVAL_BYTES == 0)
        APPEND(output->arena, output->checkpoints, output->checkpoint_count,
               hash_save_state(&output->file_hasher));
    hash_add(&output->file_hasher, output->buffer, output->buffered_length);
    return VIDX_OK;
}

static vidx_status asset_flush(asset_writer *output) {
    /* The error is sticky, so that a plugin that ignores it cannot publish a partial file. */
    if (output->status == VIDX_OK)
        output->status =
            run_parallel(output->call, output->defers_hashing ? 1 : 2, hash_or_write, output);
    output->flushed_length += output->buffered_length;
    output->buffered_length = 0;
    return output->status;
}

vidx_status asset_map_written(memory_arena *arena, asset_writer *output, const uint8_t **bytes) {
    TRY(asset_flush(output));
    return file_map(arena, output->descriptor, output->flushed_length, bytes);
}

vidx_status asset_write(asset_writer *output, const void *bytes, size_t length) {
    for (size_t offset = 0; offset < length;) {
        size_t copy_length = vidx_min(length - offset, BUFFER_BYTES - output->buffered_length);
        memcpy(output->buffer + output->buffered_length, (const uint8_t *)bytes + offset,
               copy_length);
        output->buffered_length += copy_length;
        offset += copy_length;
        if (output->buffered_length == BUFFER_BYTES)
            TRY(asset_flush(output));
    }
    return VIDX_OK;
}

static vidx_status write_for_plugin(vidx_writer *writer, const void *bytes, size_t length) {
    return asset_write((asset_writer *)writer, bytes, length);
}

vidx_status assets_get_directory(memory_arena *arena, const char *index_path,
                                 const char **directory) {
    *directory = TRY_PRINTF(arena, "%s/assets", index_path);
    if (is_directory(*directory))
        return VIDX_OK;
    if (mkdir(*directory, 0777) == 0 ? !sync_directory(index_path) : errno != EEXIST)
        return fail_io("cannot create %s", *directory);
    return is_directory(*directory) ? VIDX_OK : assets_check_reachable(index_path);
}

vidx_status asset_create(memory_arena *arena, call_context *context, const char *index_path,
                         asset_writer *output) {
    *output = (asset_writer){.writer = {sizeof(vidx_writer), write_for_plugin},
                             .call = context,
                             .index_path = index_path,
                             .file_hasher = hash_start(),
                             .arena = arena};
    const char *directory;
    TRY(assets_get_directory(arena, index_path, &directory));
    const char *temporary_path = TRY_PRINTF(arena, "%s/incoming", directory);
    output->buffer = TRY_ALLOC(arena_allocate(arena, BUFFER_BYTES, 1));
    output->temporary_path = temporary_path;
    unlink(temporary_path); /* a stale file may be a hard link to a published one */
    output->descriptor = open(temporary_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (output->descriptor < 0)
        return fail_io("cannot create %s", temporary_path);
    TRY(arena_defer_close(arena, output->descriptor));
    return defer_file_removal(arena, temporary_path);
}

static vidx_status verify_stored_file(const char *index_path, const asset *file) {
    SCOPED_ARENA(scope);
    const uint8_t *bytes = nullptr;
    TRY(asset_map(&scope, index_path, file, &bytes));
    return asset_check_hash(file, bytes);
}

vidx_status asset_check(const char *index_path, const asset *file) {
    return add_asset_context(verify_stored_file(index_path, file), &file->hash);
}

static vidx_status link_or_move(const char *index_path, const asset *file, const char *source,
                                const char *path, bool may_move) {
    if (link(source, path) == 0)
        return VIDX_OK;
    int link_errno = errno;
    if (access(path, F_OK) == 0) {
        vidx_status status =
            is_same_file(source, path) ? VIDX_OK : verify_stored_file(index_path, file);
        if (status != VIDX_CORRUPT || !may_move)
            return status;
    } else if (!may_move || (link_errno != EPERM && link_errno != EOPNOTSUPP)) {
        errno = link_errno;
        return fail_io("cannot link %s", path);
    }
    /* The existing file is corrupt, or the file system, such as exFAT, has no hard links. */
    if (rename(source, path) != 0)
        return fail_io("cannot create %s", path);
    return VIDX_OK;
}

static vidx_status install_file(const char *index_path, const asset *file, const char *source,
                                bool may_move, pending_files *pending,
                                unsynced_directories *unsynced) {
    SCOPED_ARENA(scope);
    char *path = TRY_ALLOC(format_asset_path(&scope, index_path, &file->hash));
    char *directory = TRY_ALLOC(arena_copy(&scope, path, strrchr(path, '/') - path));
    /* This writer must never delete a file that already existed. */
    if (pending && access(path, F_OK) != 0)
        TRY(add_gc_candidate(pending, file));
    if (mkdir(directory, 0777) != 0 && errno != EEXIST)
        return fail_io("cannot create %s", directory);
    TRY(link_or_move(index_path, file, source, path, may_move));
    unsynced->has_any = unsynced->subdirectories[file->hash.bytes[0]] = true;
    return VIDX_OK;
}

bool assets_sync_directories(const char *index_path, unsynced_directories *unsynced) {
    if (!unsynced->has_any)
        return true;
    char path[PATH_MAX];
    bool is_durable = true;
    for (unsigned i = 0; i <= UINT8_MAX; i++) {
        if (!unsynced->subdirectories[i])
            continue;
        snprintf(path, sizeof path, "%s/assets/%02x", index_path, i);
        is_durable &= sync_directory(path);
    }
    *unsynced = (unsynced_directories){};
    snprintf(path, sizeof path, "%s/assets", index_path);
    return sync_directory(path) && is_durable;
}

static vidx_status asset_sync(asset_writer *output) {
    TRY(asset_flush(output));
    /* vidx_repair orders files by mtime, which the kernel sets only at tick resolution. */
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    futimens(output->descriptor, times);
    if (fsync(output->descriptor) != 0)
        return fail_io("cannot sync %s", output->temporary_path);
    return VIDX_OK;
}

vidx_status asset_publish(asset_writer *output, asset *published, pending_files *pending,
                          unsynced_directories *unsynced) {
    TRY(asset_sync(output));
    *published = (asset){hash_finish(&output->file_hasher), output->flushed_length};
    TRY(install_file(output->index_path, published, output->temporary_path, true, pending,
                     unsynced));
    unlink(output->temporary_path);
    return VIDX_OK;
}

vidx_status asset_store_copy(call_context *context, const char *index_path, const asset *file,
                             const uint8_t *bytes, bool checks_hash, pending_files *pending,
                             unsynced_directories *unsynced) {
    SCOPED_ARENA(scope);
    asset_writer output;
    TRY(asset_create(&scope, context, index_path, &output));
    TRY(asset_write(&output, bytes, file->length));
    TRY(asset_sync(&output));
    if (checks_hash)
        TRY(add_asset_context(check_digest(hash_finish(&output.file_hasher), &file->hash),
                              &file->hash));
    return install_file(index_path, file, output.temporary_path, true, pending, unsynced);
}

vidx_status asset_share(const char *from, const char *to, const asset *file, bool may_move,
                        pending_files *pending, unsynced_directories *unsynced) {
    SCOPED_ARENA(scope);
    const char *directory;
    TRY(assets_get_directory(&scope, to, &directory));
    const char *source = TRY_ALLOC(format_asset_path(&scope, from, &file->hash));
    return install_file(to, file, source, may_move, pending, unsynced);
}

vidx_status asset_delete(const char *index_path, const digest *hash) {
    SCOPED_ARENA(scope);
    const char *path = TRY_ALLOC(format_asset_path(&scope, index_path, hash));
    if (unlink(path) != 0 && errno != ENOENT)
        return fail_io("cannot delete %s", path);
    return VIDX_OK;
}

vidx_status add_gc_candidate(pending_files *pending, const asset *file) {
    if (!pending->list_path)
        TRY(assets_get_directory(pending->arena, pending->index_path, &(const char *){}));
    return pending_files_add(pending, &file->hash, file->length);
}
