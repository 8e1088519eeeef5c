#include "catalog/vfs.h"

#include "base/files.h"
#include "base/mapping.h"
#include "catalog/vfs_descriptor.h"
#include "catalog/wal.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

/* Lock bytes of the database file, from SQLite's file format. Other programs' readers lock the
 * entire shared range. vidx locks only its first byte, so a lock on the last byte reveals them. */
constexpr off_t PENDING_BYTE = 0x40000000;
constexpr off_t RESERVED_BYTE = PENDING_BYTE + 1;
constexpr off_t SHARED_START = PENDING_BYTE + 2;
constexpr off_t SHARED_LENGTH = 510;
/* Specific to vidx: locked by a checkpoint, and by a reader that has no WAL index to lock. */
constexpr off_t CHECKPOINT_BYTE = SHARED_START + SHARED_LENGTH;

/* Lock bytes of the WAL index. Each connection holds the last while the content is valid. */
constexpr off_t SHM_LOCK_START = 120;
constexpr off_t SHM_IN_USE_BYTE = SHM_LOCK_START + SQLITE_SHM_NLOCK;
constexpr int WRITER_LOCK = 0;
/* The lock that readers of the database file share, and that a checkpoint takes to write to it. */
constexpr int DATABASE_READ_LOCK = 3;

constexpr size_t WAL_BUFFER_BYTES = 64 << 10;

typedef struct shm_region {
    mapping mapping;
    uint8_t *bytes;
    int index;
    struct shm_region *next;
} shm_region;

typedef struct vfs_file {
    sqlite3_file base;
    const char *path;
    bool is_read_only;
    lock_descriptor *file; /* nullptr for a read-only WAL that does not exist yet */
    /* For a WAL, whose frames are written together: */
    struct vfs_file *database;
    uint8_t *buffer;
    size_t buffered_length;
    uint64_t buffer_offset;
    bool is_synced; /* with no write by this connection since */
    /* For a database file: */
    struct vfs_file *wal;
    int lock_level;
    vfs_read_validator validator;
    void *user_data;
    lock_descriptor *shm; /* set once the WAL index is in use */
    shm_region *regions;
} vfs_file;

static sqlite3_vfs vfs, *default_vfs;

static vfs_file *get_file(sqlite3 *database, int opcode) {
    vfs_file *self = nullptr;
    sqlite3_file_control(database, "main", opcode, (void *)&self);
    return self;
}

static thread_local int last_errno;

int vfs_take_errno() {
    int error_number = last_errno;
    last_errno = 0;
    return error_number;
}

/* SQLite may make further system calls before it returns, so errno is kept here. */
static int record_error(int code) {
    last_errno = errno;
    return errno == ENOMEM ? SQLITE_IOERR_NOMEM : code;
}

static int lock_range(const lock_descriptor *file, short type, off_t start, off_t length) {
    if (set_range_lock(file, type, start, length))
        return SQLITE_OK;
    return errno == EAGAIN || errno == EACCES ? SQLITE_BUSY : record_error(SQLITE_IOERR_LOCK);
}

static bool has_foreign_connection(const vfs_file *self) {
    return get_range_lock(self->file, SHARED_START + SHARED_LENGTH - 1, 1) == F_RDLCK;
}

/* ---- Reading and writing ---- */

/* A read-only connection sees a missing WAL as empty, until a writer creates it. */
static bool open_wal_if_present(vfs_file *self) {
    if (!self->file)
        self->file = lock_descriptor_open(self->path, O_RDONLY, 0);
    return self->file || is_absent_or_new(self->path);
}

static bool flush_buffer(vfs_file *self) {
    size_t length = self->buffered_length;
    self->buffered_length = 0;
    return !length ||
           write_fully(self->file->descriptor, self->buffer, length, self->buffer_offset);
}

static int read_file(sqlite3_file *base, void *bytes, int length, sqlite3_int64 offset) {
    vfs_file *self = (vfs_file *)base;
    if (!open_wal_if_present(self) || !flush_buffer(self))
        return record_error(SQLITE_IOERR_READ);
    ssize_t count = self->file ? read_fully(self->file->descriptor, bytes, length, offset) : 0;
    if (count < 0)
        return record_error(SQLITE_IOERR_READ);
    memset((char *)bytes + count, 0, length - count);
    if (self->validator && !self->validator(self->user_data, bytes, length, offset))
        return SQLITE_CORRUPT;
    return count < length ? SQLITE_IOERR_SHORT_READ : SQLITE_OK;
}

/* Coalesces WAL writes, since SQLite writes each frame's header and page separately. With
 * synchronous = FULL, SQLite syncs the frames before other connections can see them. */
static int write_file(sqlite3_file *base, const void *bytes, int length, sqlite3_int64 offset) {
    vfs_file *self = (vfs_file *)base;
    self->is_synced = false;
    bool is_appended = self->buffer_offset + self->buffered_length == (uint64_t)offset &&
                       self->buffered_length + length <= WAL_BUFFER_BYTES;
    if (!is_appended && !flush_buffer(self))
        return record_error(SQLITE_IOERR_WRITE);
    if (!self->database || (size_t)length > WAL_BUFFER_BYTES)
        return write_fully(self->file->descriptor, bytes, length, offset)
                   ? SQLITE_OK
                   : record_error(SQLITE_IOERR_WRITE);
    if (!self->buffer && !(self->buffer = malloc(WAL_BUFFER_BYTES)))
        return SQLITE_IOERR_NOMEM;
    self->buffer_offset = offset - self->buffered_length;
    memcpy(self->buffer + self->buffered_length, bytes, length);
    self->buffered_length += length;
    return SQLITE_OK;
}

/* A truncated WAL is synced, so that one that is empty is known to be empty on disk. */
static int truncate_file(sqlite3_file *base, sqlite3_int64 length) {
    vfs_file *self = (vfs_file *)base;
    bool has_succeeded = flush_buffer(self) && resize_file(self->file->descriptor, length) &&
                         (!self->database || fdatasync(self->file->descriptor) == 0);
    return has_succeeded ? SQLITE_OK : record_error(SQLITE_IOERR_TRUNCATE);
}

/* The catalog syncs the directory of a new WAL itself, so that it can report a failure. */
static int sync_file(sqlite3_file *base, int) {
    vfs_file *self = (vfs_file *)base;
    /* A new header must be on disk before old frames are overwritten, but here there are none. */
    if (self->buffered_length == WAL_HEADER_BYTES && !self->buffer_offset &&
        lseek(self->file->descriptor, 0, SEEK_END) == 0)
        return SQLITE_OK;
    /* A checkpoint syncs the WAL again, although any later commit of another connection has too. */
    if (self->database && self->is_synced)
        return SQLITE_OK;
    if (!flush_buffer(self))
        return record_error(SQLITE_IOERR_WRITE);
    self->is_synced = fdatasync(self->file->descriptor) == 0;
    return self->is_synced ? SQLITE_OK : record_error(SQLITE_IOERR_FSYNC);
}

static int get_file_size(sqlite3_file *base, sqlite3_int64 *size) {
    vfs_file *self = (vfs_file *)base;
    if (!open_wal_if_present(self) || !flush_buffer(self))
        return record_error(SQLITE_IOERR_FSTAT);
    *size = self->file ? lseek(self->file->descriptor, 0, SEEK_END) : 0;
    return *size < 0 ? record_error(SQLITE_IOERR_FSTAT) : SQLITE_OK;
}

static int control_file(sqlite3_file *, int, void *) {
    return SQLITE_NOTFOUND;
}

static int get_sector_size(sqlite3_file *) {
    return 4096;
}

static int get_device_characteristics(sqlite3_file *) {
    return SQLITE_IOCAP_POWERSAFE_OVERWRITE;
}

/* ---- Locks of the database file ---- */

static int acquire_lock(const vfs_file *self, int level) {
    if (level == SQLITE_LOCK_RESERVED)
        return lock_range(self->file, F_WRLCK, RESERVED_BYTE, 1);
    /* vidx never waits for readers to drain, so it holds PENDING only together with the rest. */
    if (level == SQLITE_LOCK_EXCLUSIVE)
        return lock_range(self->file, F_WRLCK, PENDING_BYTE, CHECKPOINT_BYTE - PENDING_BYTE);
    return lock_range(self->file, F_RDLCK, SHARED_START, 1);
}

static int lock_file(sqlite3_file *base, int level) {
    vfs_file *self = (vfs_file *)base;
    if (level <= self->lock_level)
        return SQLITE_OK;
    int code = acquire_lock(self, level);
    if (code == SQLITE_OK)
        self->lock_level = level;
    return code;
}

static int unlock_file(sqlite3_file *base, int level) {
    vfs_file *self = (vfs_file *)base;
    if (level >= self->lock_level)
        return SQLITE_OK;
    set_range_lock(self->file, F_UNLCK, PENDING_BYTE, SHARED_START - PENDING_BYTE);
    set_range_lock(self->file, F_UNLCK, SHARED_START + 1, SHARED_LENGTH - 1);
    set_range_lock(self->file, level == SQLITE_LOCK_SHARED ? F_RDLCK : F_UNLCK, SHARED_START, 1);
    self->lock_level = level;
    return SQLITE_OK;
}

static int check_reserved_lock(sqlite3_file *base, int *is_reserved) {
    const vfs_file *self = (vfs_file *)base;
    *is_reserved = self->lock_level > SQLITE_LOCK_SHARED ||
                   get_range_lock(self->file, RESERVED_BYTE, 1) != F_UNLCK;
    return SQLITE_OK;
}

/* ---- The WAL index ---- */

/* The first connection discards any WAL index left by a crash. A read-only one cannot, so it has
 * SQLite build a private index from the WAL. */
static int attach_shm(const vfs_file *self, const lock_descriptor *shm) {
    short lock_type = get_range_lock(shm, SHM_IN_USE_BYTE, 1);
    if (lock_type == F_WRLCK)
        return SQLITE_BUSY;
    if (lock_type == F_UNLCK) {
        if (self->is_read_only)
            return SQLITE_READONLY_CANTINIT;
        int code = lock_range(shm, F_WRLCK, SHM_IN_USE_BYTE, 1);
        if (code != SQLITE_OK)
            return code;
        /* ext4 flushes a file on close if it was truncated to length 0. */
        if (!resize_file(shm->descriptor, 1))
            return record_error(SQLITE_IOERR_SHMOPEN);
    }
    return lock_range(shm, F_RDLCK, SHM_IN_USE_BYTE, 1);
}

static void format_shm_path(const vfs_file *self, char path[static PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s-shm", self->path);
}

static int open_shm(vfs_file *self) {
    char path[PATH_MAX];
    format_shm_path(self, path);
    lock_descriptor *shm =
        vfs_descriptor_open(path, self->is_read_only ? O_RDONLY : O_RDWR | O_CREAT, self->path);
    if (!shm)
        return self->is_read_only && is_absent_or_new(path) ? SQLITE_READONLY_CANTINIT
                                                            : record_error(SQLITE_IOERR_SHMOPEN);
    int code = attach_shm(self, shm);
    if (code == SQLITE_OK)
        self->shm = shm;
    else
        vfs_descriptor_close(shm, has_foreign_connection(self));
    return code;
}

/* Allocates the blocks now, because on a full disk a store to a hole raises SIGBUS. */
static bool extend_shm(const vfs_file *self, off_t length, off_t required_length) {
    constexpr off_t BLOCK_BYTES = 4096;
    for (off_t block = length / BLOCK_BYTES; block < required_length / BLOCK_BYTES; block++)
        if (!write_fully(self->shm->descriptor, "", 1, (block + 1) * BLOCK_BYTES - 1))
            return false;
    return true;
}

static shm_region *find_region(const vfs_file *self, int index) {
    shm_region *region = self->regions;
    while (region && region->index != index)
        region = region->next;
    return region;
}

static int add_region(vfs_file *self, int index, int size, bool extends) {
    off_t start = (off_t)index * size, length = lseek(self->shm->descriptor, 0, SEEK_END);
    if (length < start + size && !extends)
        return SQLITE_OK;
    if (length < 0 || !extend_shm(self, length, start + size))
        return record_error(SQLITE_IOERR_SHMSIZE);
    shm_region *region = malloc(sizeof *region);
    off_t page_offset = start % sysconf(_SC_PAGESIZE);
    if (!region ||
        !mapping_open_shared(&region->mapping, self->shm->descriptor, start - page_offset,
                             page_offset + size, !self->is_read_only)) {
        free(region);
        return record_error(SQLITE_IOERR_SHMMAP);
    }
    region->bytes = region->mapping.bytes + page_offset;
    region->index = index;
    region->next = self->regions;
    self->regions = region;
    return SQLITE_OK;
}

static int map_shm(sqlite3_file *base, int index, int size, int extends, volatile void **bytes) {
    vfs_file *self = (vfs_file *)base;
    int code = self->shm ? SQLITE_OK : open_shm(self);
    if (code == SQLITE_OK && !find_region(self, index))
        code = add_region(self, index, size, extends);
    const shm_region *region = find_region(self, index);
    *bytes = region ? region->bytes : nullptr;
    return code == SQLITE_OK && self->is_read_only ? SQLITE_READONLY : code;
}

static int lock_shm(sqlite3_file *base, int first, int count, int flags) {
    const vfs_file *self = (vfs_file *)base;
    short type = flags & SQLITE_SHM_UNLOCK   ? F_UNLCK
                 : flags & SQLITE_SHM_SHARED ? F_RDLCK
                                             : F_WRLCK;
    if (first == WRITER_LOCK && self->wal) /* discards writes left by a rollback */
        self->wal->buffered_length = 0;
    bool uses_checkpoint_byte =
        first == DATABASE_READ_LOCK && ((flags & SQLITE_SHM_EXCLUSIVE) || self->is_read_only);
    int code = uses_checkpoint_byte ? lock_range(self->file, type, CHECKPOINT_BYTE, 1) : SQLITE_OK;
    if (code != SQLITE_OK || !self->shm)
        return code;
    code = lock_range(self->shm, type, SHM_LOCK_START + first, count);
    if (code != SQLITE_OK && uses_checkpoint_byte)
        set_range_lock(self->file, F_UNLCK, CHECKPOINT_BYTE, 1);
    return code;
}

static void order_shm_accesses(sqlite3_file *) {
    __sync_synchronize();
}

static int unmap_shm(sqlite3_file *base, int deletes) {
    vfs_file *self = (vfs_file *)base;
    if (!self->shm)
        return SQLITE_OK;
    for (shm_region *region; (region = self->regions); free(region)) {
        self->regions = region->next;
        mapping_close_shared(&region->mapping, self->shm->descriptor < 0);
    }
    if (deletes) {
        char path[PATH_MAX];
        format_shm_path(self, path);
        unlink(path);
    }
    vfs_descriptor_close(self->shm, has_foreign_connection(self));
    self->shm = nullptr;
    return SQLITE_OK;
}

/* ---- Opening and closing ---- */

static int close_file(sqlite3_file *base) {
    const vfs_file *self = (vfs_file *)base;
    unmap_shm(base, false);
    free(self->buffer);
    if (self->database)
        self->database->wal = nullptr;
    if (self->file)
        vfs_descriptor_close(self->file, has_foreign_connection(self));
    return SQLITE_OK;
}

static const sqlite3_io_methods methods = {
    .iVersion = 2,
    .xClose = close_file,
    .xRead = read_file,
    .xWrite = write_file,
    .xTruncate = truncate_file,
    .xSync = sync_file,
    .xFileSize = get_file_size,
    .xLock = lock_file,
    .xUnlock = unlock_file,
    .xCheckReservedLock = check_reserved_lock,
    .xFileControl = control_file,
    .xSectorSize = get_sector_size,
    .xDeviceCharacteristics = get_device_characteristics,
    .xShmMap = map_shm,
    .xShmLock = lock_shm,
    .xShmBarrier = order_shm_accesses,
    .xShmUnmap = unmap_shm,
};

/* Rollback journals and temporary files take no locks, so they go to the default VFS. */
static int open_file(sqlite3_vfs *, const char *path, sqlite3_file *base, int flags,
                     int *actual_flags) {
    bool is_wal = flags & SQLITE_OPEN_WAL;
    if (!path || !(is_wal || (flags & SQLITE_OPEN_MAIN_DB)))
        return default_vfs->xOpen(default_vfs, path, base, flags, actual_flags);
    vfs_file *self = (vfs_file *)base;
    vfs_file *database = is_wal ? (vfs_file *)sqlite3_database_file_object(path) : nullptr;
    *self = (vfs_file){.path = path,
                       .database = database,
                       .is_read_only =
                           database ? database->is_read_only : flags & SQLITE_OPEN_READONLY};
    int mode = self->is_read_only ? O_RDONLY : O_RDWR | (flags & SQLITE_OPEN_CREATE ? O_CREAT : 0);
    self->file = vfs_descriptor_open(path, mode, database ? database->path : nullptr);
    if (!self->file && !(is_wal && self->is_read_only && is_absent_or_new(path)))
        return record_error(SQLITE_CANTOPEN);
    if (actual_flags)
        *actual_flags = self->is_read_only ? SQLITE_OPEN_READONLY : flags;
    if (database)
        database->wal = self;
    base->pMethods = &methods;
    return SQLITE_OK;
}

/* A copy of the Unix VFS, whose other methods do not use their first argument. */
static void initialize_vfs() {
    static char name[32];
    default_vfs = sqlite3_vfs_find("unix");
    if (!default_vfs)
        return;
    /* A process may hold two copies of libvidx: the shared library, and Python's. */
    snprintf(name, sizeof name, "vidx-%p", (void *)&vfs);
    vfs = *default_vfs;
    vfs.zName = name;
    vfs.szOsFile = vfs.szOsFile > (int)sizeof(vfs_file) ? vfs.szOsFile : (int)sizeof(vfs_file);
    vfs.xOpen = open_file;
}

int vfs_open_database(const char *path, int flags, sqlite3 **database) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    lock_fork_safe(&mutex);
    if (!default_vfs)
        initialize_vfs();
    /* Reseeds like the Unix VFS, or all forked children would generate the same WAL salt. */
    static unsigned seeded_fork_count;
    if (seeded_fork_count != get_fork_count())
        sqlite3_randomness(0, nullptr);
    seeded_fork_count = get_fork_count();
    int code = default_vfs ? sqlite3_vfs_register(&vfs, false) : SQLITE_NOMEM;
    unlock_fork_safe(&mutex);
    *database = nullptr;
    return code == SQLITE_OK ? sqlite3_open_v2(path, database, flags, vfs.zName) : code;
}

void vfs_set_read_validator(sqlite3 *database, vfs_read_validator validator, void *user_data) {
    vfs_file *self = get_file(database, SQLITE_FCNTL_FILE_POINTER);
    self->validator = validator;
    self->user_data = user_data;
}

int vfs_get_database_descriptor(sqlite3 *database) {
    return get_file(database, SQLITE_FCNTL_FILE_POINTER)->file->descriptor;
}

int vfs_get_wal_descriptor(sqlite3 *database) {
    const lock_descriptor *wal = get_file(database, SQLITE_FCNTL_JOURNAL_POINTER)->file;
    return wal ? wal->descriptor : -1;
}

const _Atomic uint32_t *vfs_get_wal_index(sqlite3 *database) {
    const shm_region *region = find_region(get_file(database, SQLITE_FCNTL_FILE_POINTER), 0);
    return region ? (const _Atomic uint32_t *)region->bytes : nullptr;
}

bool vfs_has_lost_wal_index(sqlite3 *database) {
    const shm_region *region = get_file(database, SQLITE_FCNTL_FILE_POINTER)->regions;
    while (region && !region->mapping.has_faulted)
        region = region->next;
    return region != nullptr;
}

bool vfs_lock_exclusively(sqlite3 *database) {
    return lock_file(&get_file(database, SQLITE_FCNTL_FILE_POINTER)->base, SQLITE_LOCK_EXCLUSIVE) ==
           SQLITE_OK;
}
