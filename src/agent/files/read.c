#include <fcntl.h>
#include <sys/stat.h>

#include "agent/files/paths.h"
#include "agent/files/verbs.h"

/* Of a file that does not know its size, as in /proc. Some of those have no end to speak of. */
#define UNSIZED_MAX (64 * MIB)

bool require_regular(Job *job, const char *path, mode_t mode)
{
    return S_ISREG(mode) || job_fail(job, EINVAL, "\"%s\" is %s, not a regular file", path,
                                     S_ISDIR(mode)    ? "a directory"
                                     : S_ISFIFO(mode) ? "a FIFO"
                                     : S_ISSOCK(mode) ? "a socket"
                                                      : "a device");
}

static FileExtent choose_extent(const FileRequest *request, uint64_t total)
{
    uint64_t offset = MIN_OF(request->offset, total);

    if (request->flags & FILE_FROM_END)
        offset = total - offset;
    return (FileExtent){ offset, MIN_OF(request->length, total - offset), .total = total };
}

static bool send_sized(Job *job, int fd, uint64_t total)
{
    const char *path = job->request.path;
    FileExtent extent = choose_extent(&job->request, total);

    return job_send(job, &(FileRecord){ .type = FILE_READY, .extent = extent }) &&
           job_send_file(job, fd, path, extent.offset, extent.length, &job->totals.bytes) &&
           (job->totals.bytes == extent.length ||
            job_fail(job, EBUSY, "\"%s\" shrank while it was read", path));
}

static bool send_unsized(Job *job, int fd)
{
    const FileRequest *request = &job->request;
    bool is_part = request->flags & FILE_ANY_SIZE;
    FileExtent extent = { is_part ? request->offset : 0, FILE_UNKNOWN_SIZE,
                          .total = FILE_UNKNOWN_SIZE };
    uint64_t most = MIN_OF(is_part ? request->length : UINT64_MAX, (uint64_t)UNSIZED_MAX + 1);

    return job_send(job, &(FileRecord){ .type = FILE_READY, .extent = extent }) &&
           job_send_file(job, fd, request->path, extent.offset, most, &job->totals.bytes) &&
           (job->totals.bytes <= UNSIZED_MAX ||
            job_fail(job, E2BIG, "\"%s\" has no size and gave more than %lld MiB", request->path,
                     UNSIZED_MAX / MIB));
}

/* The look before the open spares a device what opening it would do. */
bool verb_read(Job *job)
{
    const char *path = job->request.path;
    struct stat status;

    if (stat(path, &status) < 0)
        return job_errno(job, "read", path);
    if (!require_regular(job, path, status.st_mode))
        return false;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return job_errno(job, "read", path);
    if (!require_regular(job, path, status.st_mode))
        return false;
    return is_kernel_file(fd) ? send_unsized(job, fd)
                              : send_sized(job, fd, (uint64_t)status.st_size);
}
