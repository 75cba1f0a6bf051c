#include "sandbox/file_call.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"

#define WAIT_SLICE (250 * MILLISECOND)
#define ASLEEP_MAX (15 * MINUTE)

enum { GATHER_SIZE = 32 << 10, FAILURE_TEXT_MAX = 2 * FILE_PATH_MAX + 256 };

struct FileCall {
    FileAccess access;
    Channel *channel;
    Buffer output;
    Buffer input; /* the start of a record, or all of the one that was given out */
    bool input_is_spent;
    int64_t files_before_failure;

    /* Since the last progress. */
    bool is_armed;
    int event;
    int64_t stalled;
    int64_t asleep;
};

FileCall *file_call_open(const FileAccess *access, const FileRequest *request, Error **err)
{
    AUTO_BUFFER Buffer arguments = { 0 };

    file_request_encode(&arguments, request);
    ChannelRequest wanted = { .kind = LINK_CHANNEL_FILES,
                              .user = access->user,
                              .arguments = buffer_bytes(&arguments),
                              .is_bulk = request->verb != FILE_WATCH,
                              .is_from_home = access->is_from_home };
    Channel *channel =
        channel_open(access->service, access->org_id, access->sandbox_id, &wanted, err);
    if (!channel)
        return NULL;
    FileCall *call = xcalloc(1, sizeof *call);
    *call = (FileCall){ .access = *access, .channel = channel, .files_before_failure = -1 };
    return call;
}

void file_call_close(FileCall **call)
{
    FileCall *closed = TAKE(*call);
    if (!closed)
        return;
    channel_close(&closed->channel);
    buffer_free(&closed->output);
    buffer_free(&closed->input);
    free(closed);
}

int file_call_rearm(FileCall *call)
{
    return channel_rearm(call->channel);
}

void file_call_nudge(FileCall *call)
{
    uint8_t header[FILE_HEADER_SIZE];

    file_header_encode(header, FILE_BUSY, 0);
    channel_write(call->channel, (Bytes){ header, sizeof header }, 0, NULL);
}

void file_call_serve(FileCall *call, const FileAccess *access)
{
    call->access.is_abandoned = access ? access->is_abandoned : NULL;
    call->access.context = access ? access->context : NULL;
}

bool file_call_is_in_reach(FileCall *call)
{
    return channel_is_in_reach(call->channel);
}

int64_t file_call_files_before_failure(const FileCall *call)
{
    return call->files_before_failure;
}

static void note_progress(FileCall *call)
{
    call->stalled = call->asleep = 0;
}

/* Every other call only arms, so that the caller looks once more before it sleeps. */
static bool await_change(FileCall *call, Error **err)
{
    const FileAccess *access = &call->access;
    int64_t stall_max = service_settings(access->service)->stream_stall;

    call->is_armed = !call->is_armed;
    if (call->is_armed) {
        call->event = channel_rearm(call->channel);
        return true;
    }
    int64_t start = clock_monotonic();
    fd_wait(call->event, POLLIN, start + WAIT_SLICE);
    *(channel_is_served(call->channel) ? &call->stalled : &call->asleep) +=
        clock_monotonic() - start;
    if (call->stalled > stall_max)
        return error_set(err, ERR_UNAVAILABLE, "the sandbox's file system did not answer for %g s",
                         (double)stall_max / SECOND);
    if (call->asleep > ASLEEP_MAX)
        return error_set(err, ERR_CONFLICT, "the sandbox has not run for %lld minutes",
                         ASLEEP_MAX / MINUTE);
    return call->stalled + call->asleep < WAIT_SLICE || !access->is_abandoned ||
           !access->is_abandoned(access->context) ||
           error_set(err, ERR_INVALID, "the client has gone");
}

static ErrorKind kind_of(uint64_t cause)
{
    switch (cause) {
    case ENOENT:
    case ENOTDIR:
        return ERR_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return ERR_FORBIDDEN;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOSYS:
        return ERR_PRECONDITION;
    case EEXIST:
    case ENOTEMPTY:
    case EBUSY:
    case ETXTBSY:
    case EXDEV:
    case EAGAIN:
        return ERR_CONFLICT;
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case E2BIG:
    case EMLINK:
    case EILSEQ:
    case EOPNOTSUPP:
        return ERR_INVALID;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return ERR_RATE_LIMITED;
    default:
        return ERR_UNAVAILABLE;
    }
}

static bool take_failure(FileCall *call, const FileFailure *failure, Error **err)
{
    ErrorKind kind = kind_of(failure->cause);

    call->files_before_failure = (int64_t)MIN_OF(failure->files, INT64_MAX);
    error_fill(err, kind, "%.*s", FAILURE_TEXT_MAX, failure->text);
    return kind == ERR_NOT_FOUND ? error_detail(err, "resource", "path") : false;
}

bool file_call_refuse_answer(Error **err)
{
    return error_set(err, ERR_UNAVAILABLE, "the guest's answer makes no sense");
}

static bool fail_as_cut(Error **err)
{
    return error_set(err, ERR_UNAVAILABLE,
                     "the sandbox's file worker was killed, perhaps for lack of memory");
}

/* Reads what is there, until the input has that length. */
static bool fill_input(FileCall *call, size_t len, Error **err)
{
    AUTO_ERROR Error *cause = NULL;

    if (call->input.len >= len)
        return true;
    size_t missing = len - call->input.len;
    ssize_t got =
        channel_read(call->channel, buffer_reserve(&call->input, missing), missing, 0, &cause);
    if (got > 0) {
        buffer_commit(&call->input, (size_t)got);
        note_progress(call);
        return true;
    }
    if (got == 0 || (cause->detail_count && text_equal(cause->details[0].value, "ECONNRESET")))
        return fail_as_cut(err);
    return cause->kind == ERR_NOT_READY || error_move(err, &cause);
}

static bool poll_any(FileCall *call, FileRecord *out, Error **err)
{
    FileRecordType type;
    size_t len;

    out->type = 0;
    if (call->input_is_spent)
        buffer_truncate(&call->input, 0);
    call->input_is_spent = false;
    if (!fill_input(call, FILE_HEADER_SIZE, err))
        return false;
    if (call->input.len < FILE_HEADER_SIZE)
        return true;
    if (!file_header_decode(call->input.data, &type, &len))
        return file_call_refuse_answer(err);
    if (!fill_input(call, FILE_HEADER_SIZE + len, err))
        return false;
    call->input_is_spent = call->input.len == FILE_HEADER_SIZE + len;
    return !call->input_is_spent ||
           file_record_decode(type, (Bytes){ call->input.data + FILE_HEADER_SIZE, len }, out) ||
           file_call_refuse_answer(err);
}

bool file_call_poll(FileCall *call, FileRecordType type, bool or_end, FileRecord *out, Error **err)
{
    const FileAccess *access = &call->access;

    for (;;) {
        if (!poll_any(call, out, err))
            return false;
        if (out->type != FILE_BUSY && (out->type != FILE_DATA || out->data.len))
            break;
        if (access->is_abandoned && access->is_abandoned(access->context))
            return error_set(err, ERR_INVALID, "the client has gone");
    }
    if (out->type == FILE_FAILURE)
        return take_failure(call, &out->failure, err);
    return !out->type || out->type == type || (or_end && out->type == FILE_END) ||
           file_call_refuse_answer(err);
}

/* A worker that is being sent to says nothing unless it has failed. */
static bool transmit(FileCall *call, Bytes data, Error **err)
{
    FileRecord record;
    Bytes part;

    while (data.len) {
        size_t room = channel_room(call->channel);
        if (!file_call_poll(call, 0, false, &record, err))
            return false;
        if (!room) {
            if (!await_change(call, err))
                return false;
            continue;
        }
        bytes_take(&data, MIN_OF(data.len, room), &part);
        if (!channel_write(call->channel, part, 0, err)) {
            file_call_poll(call, 0, false, &record, err); /* it may have said why just now */
            return false;
        }
        note_progress(call);
    }
    return true;
}

static bool file_call_flush(FileCall *call, Error **err)
{
    bool is_sent = transmit(call, buffer_bytes(&call->output), err);

    buffer_truncate(&call->output, 0);
    return is_sent;
}

bool file_call_send(FileCall *call, const FileRecord *record, Error **err)
{
    FileRecord part = *record;
    Bytes rest = record->type == FILE_DATA ? record->data : (Bytes){ 0 };

    do {
        if (record->type == FILE_DATA)
            bytes_take(&rest, MIN_OF(rest.len, FILE_RECORD_MAX), &part.data);
        file_record_encode(&call->output, &part);
        if (call->output.len >= GATHER_SIZE && !file_call_flush(call, err))
            return false;
    } while (rest.len);
    return true;
}

bool file_call_receive(FileCall *call, FileRecordType type, bool or_end, FileRecord *out,
                       Error **err)
{
    if (!file_call_flush(call, err))
        return false;
    while (file_call_poll(call, type, or_end, out, err)) {
        if (out->type)
            return true;
        if (!await_change(call, err))
            return false;
    }
    return false;
}
