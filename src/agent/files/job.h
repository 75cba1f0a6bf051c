/* One request as a worker process serves it: its socket to the host, and how it came out. All
 * calls block. */
#pragma once

#include <errno.h>

#include "base/error.h"
#include "link/files.h"

typedef struct {
    int socket;
    FileRequest request;
    const char *home;
    FileTotals totals;
    int cause; /* an errno, once it has failed */
    char *failure;

    Buffer input;
    Buffer output;
    size_t open_data; /* the length of the FILE_DATA that ends the output, with its header */
    int64_t quiet_since;
} Job;

/* The first failure is the one that the host hears of. These are false. */
PRINTF_LIKE(3) void job_set_failure(Job *job, int cause, const char *format, ...);
#define job_fail(...) (job_set_failure(__VA_ARGS__), error_false())
/* For a failed system call: DOING "PATH": and errno's text. */
#define job_errno(job, doing, path) job_fail(job, errno, "%s \"%s\": %m", doing, path)

/* The host's next record, which lasts until the next call. A cut stream is a failure. */
bool job_receive(Job *job, FileRecord *out);

/* Output gathers until there is enough or it is flushed. All are false once the host has gone. */
bool job_send(Job *job, const FileRecord *record);
bool job_send_data(Job *job, Bytes data);
/* Sends up to `len` bytes from that offset, and counts them in *sent. Fewer is the file's end. */
bool job_send_file(Job *job, int fd, const char *path, uint64_t offset, uint64_t len,
                   uint64_t *sent);
bool job_flush(Job *job);
/* For each step of a long job, so that the host can tell it from one that hangs. */
bool job_beat(Job *job);
/* Sends the outcome, and frees what the job holds but its socket. */
void job_finish(Job *job);
