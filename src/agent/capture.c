#include "agent/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/clock.h"

#define TAIL_PATIENCE (2 * SECOND)
#define RETRY_DELAY (10 * MILLISECOND)

enum { CHUNKS_PER_TURN = 4, WIDE_PIPE_SIZE = 256 << 10 };

/* More than a terminal can hold, so that only a background writer is cut off. */
enum { TERMINAL_OWED_MAX = 128 << 10 };

static uint8_t scratch[OUTPUT_CHUNK_MAX];

static void discard_ready(void *owner, uint32_t events)
{
    Watch *pipe = owner;
    ssize_t got = events & EPOLLIN ? read(pipe->fd, scratch, sizeof scratch) : 0;

    if (got > 0 || (got < 0 && errno == EAGAIN))
        return;
    loop_close(pipe);
    free(pipe);
}

/* A background child may hold the pipe. It must neither block nor die of SIGPIPE. */
static void discard_the_rest(Capture *capture)
{
    Watch *pipe = xcalloc(1, sizeof *pipe);

    output_add_tail(capture->queue, &capture->stream);
    loop_watch(&capture->pipe, 0);
    *pipe = (Watch){ .fd = fd_take(&capture->pipe.fd), .ready = discard_ready, .owner = pipe };
    if (!loop_watch(pipe, EPOLLIN))
        discard_ready(pipe, 0);
}

static void reach_end(Capture *capture)
{
    output_add_tail(capture->queue, &capture->stream);
    capture_close(capture);
}

/* A terminal gives at most 4 KiB at once. Once the process is over, finding it empty is the end. */
static ssize_t read_terminal(const Capture *capture, size_t wanted)
{
    size_t len = 0;
    ssize_t got = 0;

    while (len < wanted && (got = read(capture->pipe.fd, scratch + len, wanted - len)) > 0)
        len += (size_t)got;
    return len || capture->ending || got == 0 || errno != EAGAIN ? (ssize_t)len : -1;
}

/* Whether a whole chunk came, so that more is likely. */
static bool read_chunk(Capture *capture)
{
    size_t room = output_room(capture->queue);
    size_t wanted = capture->ending ? MIN_OF(room, capture->owed) : room;
    ssize_t got = !wanted                ? -1
                  : capture->is_terminal ? read_terminal(capture, wanted)
                                         : read(capture->pipe.fd, scratch, wanted);

    if (got == 0)
        reach_end(capture);
    if (got <= 0)
        return false;
    output_add(capture->queue, &capture->stream, (Bytes){ scratch, (size_t)got });
    capture->tail_deadline = 0;
    if (capture->ending)
        capture->owed -= (size_t)got;
    return (size_t)got == room;
}

static void pipe_ready(void *owner, uint32_t events)
{
    Capture *capture = owner;

    if (!(events & EPOLLIN)) {
        reach_end(capture);
        return;
    }
    for (int i = 0; i < CHUNKS_PER_TURN && read_chunk(capture); i++) {
        /* A heavy writer and the agent then wake each other less often. */
        if (!capture->widened)
            fcntl(capture->pipe.fd, F_SETPIPE_SZ, WIDE_PIPE_SIZE);
        capture->widened = true;
    }
}

int capture_open(Capture *capture, OutputQueue *queue, int stream)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *capture = (Capture){ .pipe = { .fd = ends[0], .ready = pipe_ready, .owner = capture },
                          .queue = queue,
                          .stream.number = stream };
    return ends[1];
}

bool capture_open_terminal(Capture *capture, OutputQueue *queue, int master)
{
    int fd = fcntl(master, F_DUPFD_CLOEXEC, 0);

    *capture = (Capture){ .pipe = { .fd = fd, .ready = pipe_ready, .owner = capture },
                          .queue = queue,
                          .stream.number = STDOUT_FILENO,
                          .is_terminal = true,
                          .widened = true };
    return fd >= 0;
}

static size_t bytes_waiting(const Capture *capture)
{
    int count = 0;
    return ioctl(capture->pipe.fd, FIONREAD, &count) == 0 ? (size_t)count : 0;
}

static void tend_tail(Capture *capture)
{
    if (!capture->tail_deadline)
        capture->tail_deadline = deadline_in(TAIL_PATIENCE);
    if (clock_monotonic() >= capture->tail_deadline && !bytes_waiting(capture))
        output_add_tail(capture->queue, &capture->stream);
    else
        loop_wake_by(capture->tail_deadline);
}

/* Only a read tells whether output is still on its way through a terminal; FIONREAD does not. */
static void drain_terminal(Capture *capture)
{
    while (!capture_is_done(capture) && capture->owed && output_room(capture->queue))
        read_chunk(capture);
    if (capture_is_done(capture))
        return;
    if (capture->owed)
        loop_watch(&capture->pipe, 0);
    else
        reach_end(capture);
}

void capture_tend(Capture *capture)
{
    if (capture_is_done(capture))
        return;
    if (capture->ending && capture->is_terminal) {
        drain_terminal(capture);
        return;
    }
    if (capture->ending) {
        size_t waiting = bytes_waiting(capture); /* a child can read the pipe too */
        capture->owed = MIN_OF(capture->owed, waiting);
        if (!capture->owed) {
            discard_the_rest(capture);
            return;
        }
    }

    bool has_room = output_room(capture->queue) > 0;
    if (!loop_watch(&capture->pipe, has_room ? EPOLLIN : 0))
        loop_wake_by(deadline_in(RETRY_DELAY));
    if (has_room && capture->stream.tail_len)
        tend_tail(capture);
}

void capture_end(Capture *capture)
{
    capture->ending = true;
    capture->owed = capture->is_terminal ? TERMINAL_OWED_MAX : SIZE_MAX; /* until it has looked */
    capture_tend(capture);
}

bool capture_is_done(const Capture *capture)
{
    return capture->pipe.fd < 0;
}

void capture_close(Capture *capture)
{
    loop_close(&capture->pipe);
}
