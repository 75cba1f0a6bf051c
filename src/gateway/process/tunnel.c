#include <fcntl.h>
#include <poll.h>

#include "gateway/process/relays.h"

/* One user can have only so many large pipes, so a stream that rests gives its own back. */
#define PIPE_REST SECOND

enum { BULK_READ = 16 << 10, PIPE_SIZE = 1 << 20 };

typedef struct {
    Leg *from;
    Leg *to;
    Outbox outbox;
    int pipe[2]; /* for bulk, which then passes without being copied */
    size_t piped;
    bool was_denied_pipe;
    bool is_over;
} Stream;

static void close_pipe(Stream *stream)
{
    fd_close(&stream->pipe[0]);
    fd_close(&stream->pipe[1]);
}

static void open_pipe(Stream *stream)
{
    if (stream->from->tls || stream->was_denied_pipe)
        return;
    stream->was_denied_pipe = pipe2(stream->pipe, O_NONBLOCK | O_CLOEXEC) < 0 ||
                              fcntl(stream->pipe[0], F_SETPIPE_SZ, PIPE_SIZE) < 0;
    if (stream->was_denied_pipe)
        close_pipe(stream);
}

static bool is_empty(const Stream *stream)
{
    return !stream->piped && !stream->outbox.data.len;
}

static void fill(Stream *stream)
{
    Leg *from = stream->from;

    if (stream->pipe[0] >= 0 && !from->has_ended)
        stream->piped = leg_note(
            from, splice(from->fd, NULL, stream->pipe[1], NULL, PIPE_SIZE, SPLICE_F_NONBLOCK),
            POLLIN);
    else if (leg_read(from, &stream->outbox.data) >= BULK_READ)
        open_pipe(stream);
}

static size_t drain(Stream *stream)
{
    if (!stream->piped)
        return leg_send(stream->to, &stream->outbox);
    size_t sent = leg_note(
        stream->to,
        splice(stream->pipe[0], NULL, stream->to->fd, NULL, stream->piped, SPLICE_F_NONBLOCK),
        POLLOUT);
    stream->piped -= sent;
    return sent;
}

/* Gives whether anything happened. */
static bool advance(Connection *connection, Stream *stream)
{
    if (stream->is_over)
        return false;
    if (is_empty(stream))
        fill(stream);
    size_t sent = drain(stream);
    connection_count(connection, sent);

    stream->is_over = stream->to->is_broken || (stream->from->has_ended && is_empty(stream));
    if (stream->is_over && !stream->from->is_broken)
        leg_end_output(stream->to, stream->from);
    return sent || stream->is_over;
}

/* All that a broken leg sent has been passed on, and it takes nothing more. */
static bool ends_both(const Stream *stream)
{
    return stream->is_over && stream->from->is_broken;
}

static bool await_progress(Connection *connection, Stream streams[2])
{
    bool holds_spare_pipe = (streams[0].pipe[0] >= 0 && !streams[0].piped) ||
                            (streams[1].pipe[0] >= 0 && !streams[1].piped);

    if (legs_wait(&connection->guest, &connection->upstream,
                  holds_spare_pipe ? deadline_in(PIPE_REST) : NO_DEADLINE))
        return true;
    for (Stream *each = streams; each < streams + 2; each++) {
        if (!each->piped)
            close_pipe(each);
    }
    return !connection->guest.is_broken;
}

void relay_bytes(Connection *connection)
{
    Stream streams[2] = {
        { &connection->guest, &connection->upstream, .pipe = { -1, -1 } },
        { &connection->upstream, &connection->guest, .pipe = { -1, -1 } },
    };

    connection_log(connection, NULL);
    buffer_consume(&connection->input, connection->forwarded);
    streams[0].outbox.data = connection->input;
    connection->input = (Buffer){ 0 };
    while (!(streams[0].is_over && streams[1].is_over) && !ends_both(&streams[0]) &&
           !ends_both(&streams[1])) {
        bool went_out = advance(connection, &streams[0]);
        if (!advance(connection, &streams[1]) && !went_out && !await_progress(connection, streams))
            break;
    }
    for (Stream *each = streams; each < streams + 2; each++) {
        close_pipe(each);
        buffer_free(&each->outbox.data);
    }
}
