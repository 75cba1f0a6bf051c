#include "cli/drain.h"

#include <signal.h>

#include "api/operations/requests.h"
#include "base/thread.h"
#include "sandbox/metrics.h"

#define POLL_INTERVAL (5 * MILLISECOND)
/* timeout(1) and sudo deliver one signal twice. */
#define ECHO_TIME (200 * MILLISECOND)

void drain_work(Api *api, Service *service, int64_t deadline)
{
    api_drain(api);
    /* In this order, since a request may queue an operation just before its reply. */
    while (requests_await_replies() || service_is_busy(service)) {
        if (clock_monotonic() >= deadline) {
            log_warning("the drain's time is over; the next server takes up unfinished operations");
            return;
        }
        clock_sleep(POLL_INTERVAL);
    }
}

static void *await_second_signal(void *unused)
{
    int64_t echo_ends_at = deadline_in(ECHO_TIME);
    sigset_t signals;

    (void)unused;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    while (sigwaitinfo(&signals, NULL) < 0 || clock_monotonic() < echo_ends_at)
        continue;
    log_warning("stopping at once; the next server takes up unfinished operations");
    _exit(EXIT_SUCCESS);
}

void drain_heed_second_signal(void)
{
    thread_start("signals", await_second_signal, NULL, NULL, NULL);
}
