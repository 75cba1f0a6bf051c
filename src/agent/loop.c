#include "agent/loop.h"

#include "base/clock.h"

static int poller = -1;
static int64_t wake_time = NO_DEADLINE;
static struct epoll_event batch[64];
static int batch_len;

bool loop_open(Error **err)
{
    poller = epoll_create1(EPOLL_CLOEXEC);
    return poller >= 0 || error_errno(err, "create the event loop");
}

bool loop_watch(Watch *watch, uint32_t events)
{
    struct epoll_event event = { .events = events, .data.ptr = watch };
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (events == watch->events)
        return true;
    if (epoll_ctl(poller, change, watch->fd, &event) < 0)
        return false;
    watch->events = events;
    for (int i = 0; !events && i < batch_len; i++) {
        if (batch[i].data.ptr == watch)
            batch[i].data.ptr = NULL;
    }
    return true;
}

void loop_close(Watch *watch)
{
    /* Closing alone would not do: a child that has yet to exec holds a copy. */
    loop_watch(watch, 0);
    fd_close(&watch->fd);
}

void loop_wake_by(int64_t deadline)
{
    wake_time = MIN_OF(wake_time, deadline);
}

void loop_turn(void)
{
    bool is_timed = wake_time != NO_DEADLINE;
    int64_t left = is_timed ? wake_time - clock_monotonic() : 0;
    struct timespec timeout = timespec_of(MAX_OF(left, 0));

    wake_time = NO_DEADLINE;
    batch_len = epoll_pwait2(poller, batch, COUNT_OF(batch), is_timed ? &timeout : NULL, NULL);
    for (int i = 0; i < batch_len; i++) {
        Watch *watch = batch[i].data.ptr;
        if (watch)
            watch->ready(watch->owner, batch[i].events);
    }
    batch_len = 0;
}
