#include "agent/files/job.h"

#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"

#define BEAT_INTERVAL (250 * MILLISECOND)

void job_set_failure(Job *job, int cause, const char *format, ...)
{
    if (job->cause)
        return;
    va_list args;
    va_start(args, format);
    job->failure = xvasprintf(format, args);
    va_end(args);
    job->cause = cause;
}

static bool receive_exactly(Job *job, uint8_t *out, size_t len)
{
    while (len) {
        ssize_t got = recv(job->socket, out, len, MSG_WAITALL);
        if (got == 0 || (got < 0 && errno != EINTR))
            return job_fail(job, ECONNRESET, "the upload was cut");
        out += MAX_OF(got, 0);
        len -= (size_t)MAX_OF(got, 0);
    }
    return true;
}

bool job_receive(Job *job, FileRecord *out)
{
    uint8_t header[FILE_HEADER_SIZE];
    FileRecordType type;
    size_t len;

    if (!receive_exactly(job, header, sizeof header))
        return false;
    if (!file_header_decode(header, &type, &len))
        return job_fail(job, EPROTO, "the host sent too long a record");
    uint8_t *payload = buffer_reserve(&job->input, len);
    return receive_exactly(job, payload, len) &&
           (file_record_decode(type, (Bytes){ payload, len }, out) ||
            job_fail(job, EPROTO, "the host sent a damaged record"));
}

bool job_flush(Job *job)
{
    Bytes rest = buffer_bytes(&job->output);
    Bytes gone;

    while (rest.len) {
        ssize_t sent = send(job->socket, rest.data, rest.len, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            break;
        bytes_take(&rest, (size_t)MAX_OF(sent, 0), &gone);
    }
    buffer_truncate(&job->output, 0);
    job->open_data = 0;
    job->quiet_since = 0;
    return !rest.len || job_fail(job, ECONNRESET, "the host has gone");
}

static bool flush_if_full(Job *job)
{
    return job->output.len < FILE_RECORD_MAX || job_flush(job);
}

bool job_send(Job *job, const FileRecord *record)
{
    job->open_data = 0;
    file_record_encode(&job->output, record);
    return flush_if_full(job);
}

/* Cuts *len to what fits the open record. */
static uint8_t *reserve_data(Job *job, uint64_t *len)
{
    if (!job->open_data) {
        file_record_encode(&job->output, &(FileRecord){ .type = FILE_DATA });
        job->open_data = FILE_HEADER_SIZE;
    }
    *len = MIN_OF(*len, FILE_RECORD_MAX - job->open_data);
    return buffer_reserve(&job->output, *len);
}

static bool commit_data(Job *job, size_t len)
{
    buffer_commit(&job->output, len);
    job->open_data += len;
    file_header_encode(job->output.data + job->output.len - job->open_data, FILE_DATA,
                       job->open_data - FILE_HEADER_SIZE);
    return flush_if_full(job);
}

bool job_send_data(Job *job, Bytes data)
{
    while (data.len) {
        uint64_t len = data.len;
        uint8_t *room = reserve_data(job, &len);
        Bytes part;
        bytes_take(&data, len, &part);
        memcpy(room, part.data, len);
        if (!commit_data(job, len))
            return false;
    }
    return true;
}

bool job_send_file(Job *job, int fd, const char *path, uint64_t offset, uint64_t len,
                   uint64_t *sent)
{
    for (*sent = 0; *sent < len;) {
        uint64_t wanted = len - *sent;
        uint8_t *room = reserve_data(job, &wanted);
        ssize_t got = pread(fd, room, wanted, (off_t)(offset + *sent));
        /* A file of the kernel's that would wait has given all that it has. */
        if (got == 0 || (got < 0 && errno == EAGAIN))
            break;
        if (got < 0)
            return job_errno(job, "read", path);
        *sent += (uint64_t)got;
        if (!commit_data(job, (size_t)got))
            return false;
    }
    return true;
}

bool job_beat(Job *job)
{
    int64_t now = clock_monotonic();

    job->quiet_since = job->quiet_since ?: now;
    return now - job->quiet_since < BEAT_INTERVAL ||
           (job_send(job, &(FileRecord){ .type = FILE_BUSY }) && job_flush(job));
}

void job_finish(Job *job)
{
    FileRecord outcome = { .type = FILE_END, .totals = job->totals };

    if (job->cause) {
        /* If no data has left yet, the client can still be told the cause. */
        buffer_truncate(&job->output, 0);
        outcome = (FileRecord){
            .type = FILE_FAILURE,
            .failure = { (uint64_t)job->cause, job->totals.files, job->failure },
        };
    }
    job_send(job, &outcome);
    job_flush(job);
    free(TAKE(job->failure));
    buffer_free(&job->input);
    buffer_free(&job->output);
}
