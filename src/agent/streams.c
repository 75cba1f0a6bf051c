#include "agent/streams.h"

#include <errno.h>
#include <fcntl.h>

void streams_init(Streams *streams)
{
    *streams = (Streams){ .input = { .watch.fd = -1, .terminal = -1 },
                          .captures = { { .pipe.fd = -1 }, { .pipe.fd = -1 } } };
}

static bool open_terminal(Streams *streams, uint64_t size, OutputQueue *queue, int ends[3])
{
    if (!input_open_terminal(&streams->input, size)) {
        errno = errno == ENOSPC ? EAGAIN : errno; /* all are in use, and no disk is full */
        return false;
    }
    for (int i = 0; i < 3; i++) {
        ends[i] = fcntl(streams->input.terminal, F_DUPFD_CLOEXEC, 0);
        if (ends[i] < 0)
            return false;
    }
    return capture_open_terminal(&streams->captures[0], queue, streams->input.watch.fd);
}

/* The user may have put anything there, and the agent must not wait for it. */
static bool open_log(int ends[3])
{
    unlink(LINK_START_LOG);
    ends[1] = open(LINK_START_LOG, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    ends[2] = ends[1] < 0 ? -1 : fcntl(ends[1], F_DUPFD_CLOEXEC, 0);
    return ends[2] >= 0;
}

Bytes streams_end_of_log(void)
{
    static uint8_t tail[500];
    AUTO_CLOSE int log = open(LINK_START_LOG, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    off_t from = log < 0 ? 0 : lseek(log, 0, SEEK_END) - (off_t)sizeof tail;
    ssize_t got = log < 0 ? 0 : pread(log, tail, sizeof tail, MAX_OF(from, 0));

    return got > 0 ? (Bytes){ tail, (size_t)got } : bytes_of_text("(nothing)");
}

bool streams_open(Streams *streams, const LinkMessage *start, OutputQueue *queue, int ends[3])
{
    ends[0] = ends[1] = ends[2] = -1;
    if (start->number == LINK_INPUT_DETACHED)
        return open_log(ends);
    if (start->number == LINK_INPUT_TERMINAL)
        return open_terminal(streams, start->size, queue, ends);
    for (int i = start->number == LINK_INPUT_PIPE ? 0 : 1; i < 3; i++) {
        ends[i] = i ? capture_open(&streams->captures[i - 1], queue, i)
                    : input_open_pipe(&streams->input);
        if (ends[i] < 0)
            return false;
    }
    return true;
}

void streams_set_terminal(Streams *streams, uint64_t size)
{
    if (size)
        input_resize(&streams->input, size);
    else if (streams->captures[0].is_terminal)
        streams_close(streams);
}

bool streams_tend(Streams *streams)
{
    capture_tend(&streams->captures[0]);
    capture_tend(&streams->captures[1]);
    return capture_is_done(&streams->captures[0]) && capture_is_done(&streams->captures[1]);
}

void streams_end(Streams *streams)
{
    input_close(&streams->input);
    capture_end(&streams->captures[0]);
    capture_end(&streams->captures[1]);
}

void streams_close(Streams *streams)
{
    input_close(&streams->input);
    capture_close(&streams->captures[0]);
    capture_close(&streams->captures[1]);
}
