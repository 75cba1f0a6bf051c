#include "cli/interrupt.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/file.h"

/* timeout(1) and sudo deliver one signal twice. */
#define ECHO_TIME (200 * MILLISECOND)

static volatile sig_atomic_t first_signal;
static int event = -1;
static bool held;

static struct {
    volatile sig_atomic_t is_on;
    volatile sig_atomic_t is_due;
    _Atomic int64_t came_at;
    void (*handle)(void *context);
    void *context;
} diversion;

sigset_t stop_signals(void)
{
    struct sigaction hang_up;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaddset(&signals, SIGHUP);
    return signals;
}

void stop_signals_handle(void (*handler)(int number))
{
    struct sigaction action = { .sa_handler = handler, .sa_mask = stop_signals() };

    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&action.sa_mask, number) == 1)
            sigaction(number, &action, NULL);
    }
    sigprocmask(SIG_UNBLOCK, &action.sa_mask, NULL);
}

static void note_signal(int number)
{
    int saved_errno = errno;

    bool is_diverted = number == SIGINT && diversion.is_on;
    if (is_diverted && !diversion.came_at) {
        diversion.came_at = clock_monotonic();
        diversion.is_due = true;
    } else if (is_diverted && clock_monotonic() - diversion.came_at < ECHO_TIME) {
        return;
    } else if (!first_signal) {
        first_signal = number;
    }
    eventfd_write(event, 1);
    errno = saved_errno;
}

bool interrupt_watch(Error **err)
{
    event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event < 0)
        return error_errno(err, "watch for signals");
    stop_signals_handle(note_signal);
    return true;
}

int interrupt_signal(void)
{
    return first_signal;
}

int interrupt_fd(void)
{
    return held ? -1 : event;
}

static void forget_wake_up(void)
{
    eventfd_t count;

    eventfd_read(event, &count);
    if (first_signal)
        eventfd_write(event, 1);
}

bool interrupt_check(Error **err)
{
    if (diversion.is_due) {
        diversion.is_due = false;
        forget_wake_up();
        diversion.handle(diversion.context);
    }
    return held || !first_signal || error_set(err, ERR_INTERNAL, "interrupted");
}

bool interrupt_sleep(int64_t duration, Error **err)
{
    fd_wait(interrupt_fd(), POLLIN, deadline_in(duration));
    return interrupt_check(err);
}

void interrupt_hold(void)
{
    held = true;
}

void interrupt_pass_on(void)
{
    if (!first_signal)
        return;
    signal(first_signal, SIG_DFL);
    raise(first_signal);
}

bool interrupt_await(int fd, Error **err)
{
    struct pollfd events[] = { { fd, POLLIN, 0 }, { interrupt_fd(), POLLIN, 0 } };

    while (interrupt_check(err)) {
        if (poll(events, COUNT_OF(events), -1) > 0 && events[0].revents)
            return true;
    }
    return false;
}

void interrupt_divert(void (*handle)(void *context), void *context)
{
    diversion.handle = handle;
    diversion.context = context;
    diversion.is_on = true;
}

void interrupt_end_diversion(bool counts)
{
    diversion.is_on = false;
    diversion.is_due = false;
    if (counts && diversion.came_at && !first_signal)
        first_signal = SIGINT;
    forget_wake_up();
}
