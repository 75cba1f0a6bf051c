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

bool streams_open(Streams *streams, const LinkMessage *start, OutputQueue *queue, int ends[3])
{
    ends[0] = ends[1] = ends[2] = -1;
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
