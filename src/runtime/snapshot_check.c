#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "runtime/disk.h"
#include "runtime/snapshot.h"
#include "runtime/sparse.h"

/* A guest's clock runs off by as much as the two frequencies differ. */
enum { TSC_TOLERANCE_DIVISOR = 500, KNOWN_FILES = 64 };

bool snapshot_check_host(const Runtime *runtime, const Snapshot *snapshot, Error **err)
{
    const Hardware *made = &snapshot->hardware;

    /* The kernel, the pair's other half, is in the saved memory itself. */
    if (!engine_check_maker(runtime, made->runtime, made->vmm_digest, made->engine, err))
        return false;
    if (made->accelerator == ACCELERATOR_KVM && !runtime->has_kvm)
        return error_set(err, ERR_PRECONDITION,
                         "the snapshot was made on KVM, which does not work on this host");
    if (made->accelerator != ACCELERATOR_KVM && runtime->config.requires_kvm)
        return error_set(err, ERR_PRECONDITION,
                         "the snapshot was made under emulation, which --require-kvm forbids");
    if (made->accelerator == ACCELERATOR_KVM && !text_equal(made->cpu, runtime->cpu))
        return error_set(err, ERR_PRECONDITION,
                         "the snapshot was made on another kind of processor");
    if (llabs(made->tsc_khz - runtime->tsc_khz) > runtime->tsc_khz / TSC_TOLERANCE_DIVISOR)
        return error_set(err, ERR_PRECONDITION,
                         "the snapshot was made on a processor whose clock runs at %lld kHz, and "
                         "this one's runs at %lld",
                         (long long)made->tsc_khz, (long long)runtime->tsc_khz);
    return true;
}

static bool compare(const char *part, Checksum actual, const char *recorded, Error **err)
{
    return text_equal(actual.text, recorded) ||
           error_set(err, ERR_PRECONDITION, "the checksum of its %s differs", part);
}

static bool verify_small(const Runtime *runtime, Id id, const char *part, const char *recorded,
                         Error **err)
{
    AUTO_MAPPING Mapping content = { 0 };
    return snapshot_map_part(runtime, id, part, &content, err) &&
           compare(part, checksum_of(content.bytes), recorded, err);
}

static bool verify_sparse(int fd, const char *part, const char *recorded, Error **err)
{
    Checksum actual;
    return fd >= 0 && sparse_checksum(fd, &actual, err) && compare(part, actual, recorded, err);
}

typedef struct {
    uint64_t device;
    uint64_t inode;
    int64_t size;
    struct timespec modified;
    char checksum[40];
} KnownFile;

/* Many snapshots link the same memory file, which is read again only if it was touched. */
static bool verify_memory(const Runtime *runtime, const Snapshot *snapshot, Error **err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static KnownFile known[KNOWN_FILES];
    AUTO_CLOSE int fd = snapshot_open_part(runtime, snapshot->id, SNAPSHOT_MEMORY, O_RDONLY, err);
    struct stat status;

    if (fd < 0)
        return false;
    if (fstat(fd, &status) < 0)
        return error_errno(err, "inspect the memory file");
    KnownFile file = { status.st_dev, status.st_ino, status.st_size, status.st_mtim, { 0 } };
    text_copy(file.checksum, sizeof file.checksum, snapshot->hardware.memory_checksum);
    KnownFile *slot = &known[file.inode % KNOWN_FILES];

    pthread_mutex_lock(&lock);
    bool is_known = memcmp(slot, &file, sizeof file) == 0;
    pthread_mutex_unlock(&lock);
    if (!is_known && !verify_sparse(fd, SNAPSHOT_MEMORY, file.checksum, err))
        return false;

    LOCK_SCOPE(&lock);
    *slot = file;
    return true;
}

static bool verify_parts(const Runtime *runtime, const Snapshot *snapshot, Error **err)
{
    Id id = snapshot->id;
    AUTO_CLOSE int disk = disk_open(runtime, id, O_RDONLY, err);

    if (!verify_sparse(disk, "disk", snapshot->disk_checksum, err))
        return false;
    return !snapshot->has_memory ||
           (verify_memory(runtime, snapshot, err) &&
            verify_small(runtime, id, SNAPSHOT_DEVICES, snapshot->devices_checksum, err) &&
            (!snapshot->pages_checksum ||
             verify_small(runtime, id, SNAPSHOT_PAGES, snapshot->pages_checksum, err)));
}

bool snapshot_verify(const Runtime *runtime, const Snapshot *snapshot, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (verify_parts(runtime, snapshot, &failure))
        return true;
    if (failure->kind != ERR_PRECONDITION && failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    return error_set(err, ERR_PRECONDITION, "the snapshot is damaged: %s", failure->text);
}
