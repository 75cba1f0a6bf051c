/* Asks the server for a sign of life every second. During an outage only this thread tries to
 * connect, and every other call fails at once. */
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/thread.h"
#include "store/postgres/postgres.h"

#define PULSE_INTERVAL SECOND
#define RETRY_INTERVAL (200 * MILLISECOND)

struct Watch {
    Postgres *postgres;
    Link link;
    pthread_t thread;
    int stop; /* an eventfd */
};

static bool subscribe(Watch *watch, Error **err)
{
    Statement listen = { .sql = "LISTEN " NOTIFY_CHANNEL };

    if (pg_link_ensure(&watch->link, err) && pg_link_run(&watch->link, &listen, err))
        return true;
    pg_link_close(&watch->link);
    return false;
}

static void declare_outage(Watch *watch, const Error *cause)
{
    Endpoint *endpoint = &watch->postgres->endpoint;

    pg_link_close(&watch->link);
    if (atomic_exchange(&endpoint->is_down, true))
        return;
    endpoint->outages++;
    log_warning("%s", cause->text);
}

static void reconnect(Watch *watch)
{
    AUTO_ERROR Error *failure = NULL;

    if (!subscribe(watch, &failure)) {
        declare_outage(watch, failure);
        return;
    }
    if (atomic_exchange(&watch->postgres->endpoint.is_down, false))
        log_info("the database is back");
    pg_listeners_tell(watch->postgres->listeners, NULL);
}

/* A connection that merely broke is no outage, unless a new one fails too. */
static void take_pulse(Watch *watch)
{
    AUTO_ERROR Error *failure = NULL;
    int64_t deadline = deadline_in(SILENCE_LIMIT);

    if (pg_link_run(&watch->link, &(Statement){ .sql = "SELECT 1" }, &failure))
        return;
    pg_link_close(&watch->link);
    if (clock_monotonic() >= deadline)
        declare_outage(watch, failure);
}

static void pass_on_notifications(Watch *watch)
{
    const char *own_id = watch->postgres->id.text;

    for (PGnotify *heard; (heard = PQnotifies(watch->link.connection)); PQfreemem(heard)) {
        const char *message = strchr(heard->extra, ' ');
        if (message && strncmp(heard->extra, own_id, strlen(own_id)) != 0)
            pg_listeners_tell(watch->postgres->listeners, message + 1);
    }
}

static void *run_watch(void *argument)
{
    Watch *watch = argument;
    Link *link = &watch->link;

    for (int64_t next_pulse = deadline_in(PULSE_INTERVAL);;) {
        if (link->connection && clock_monotonic() >= next_pulse) {
            take_pulse(watch);
            next_pulse = deadline_in(PULSE_INTERVAL);
        }
        if (!link->connection)
            reconnect(watch);
        pass_on_notifications(watch);

        struct pollfd fds[] = { { .fd = watch->stop, .events = POLLIN },
                                { .fd = PQsocket(link->connection), .events = POLLIN } };
        poll(fds, COUNT_OF(fds),
             deadline_poll_ms(link->connection ? next_pulse : deadline_in(RETRY_INTERVAL)));
        if (fds[0].revents)
            return NULL;
        if (fds[1].revents && !pg_link_take_input(link))
            pg_link_close(link);
    }
}

static void watch_free(Watch *watch)
{
    pg_link_close(&watch->link);
    fd_close(&watch->stop);
    free(watch);
}

Watch *pg_watch_start(Postgres *postgres, Error **err)
{
    Watch *watch = xcalloc(1, sizeof *watch);

    *watch = (Watch){
        .postgres = postgres,
        .link = { .endpoint = &postgres->endpoint, .is_watch = true },
        .stop = eventfd(0, EFD_CLOEXEC),
    };
    if (watch->stop < 0)
        error_fill_errno(err, "make an eventfd");
    else if (subscribe(watch, err) &&
             thread_start("db-watch", run_watch, watch, &watch->thread, err))
        return watch;
    watch_free(watch);
    return NULL;
}

void pg_watch_stop(Watch *watch)
{
    if (!watch)
        return;
    eventfd_write(watch->stop, 1);
    pthread_join(watch->thread, NULL);
    watch_free(watch);
}
