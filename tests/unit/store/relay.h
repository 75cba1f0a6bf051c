/* A faulty network between a Db and the tests' PostgreSQL, made of Unix sockets. */
#pragma once

#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/thread.h"
#include "scratch.h"

typedef enum { RELAY_PASSES, RELAY_REFUSES, RELAY_IS_SILENT, RELAY_ENDS } RelayMode;

/* What happens once, to the next message on the connection that writes. */
typedef enum { TRAP_NONE, TRAP_LOSES_REQUEST, TRAP_LOSES_REPLY, TRAP_DELAYS_REQUEST } Trap;

enum { RELAY_SOCKETS = 64 };

static struct {
    char *url;
    _Atomic RelayMode mode;
    _Atomic Trap trap;
    _Atomic RelayMode mode_after_trap;
    atomic_bool delivers_late;

    pthread_t thread;
    struct sockaddr_un server;
    /* Each client is at an even index, with its server next. The last listens. */
    struct pollfd sockets[RELAY_SOCKETS + 1];
    size_t writer;
    char late[4096];
    size_t late_len;
    int late_server;
} relay;

static inline void relay_hang_up(size_t index)
{
    fd_close(&relay.sockets[index].fd);
    fd_close(&relay.sockets[index ^ 1].fd);
}

static inline void relay_accept(void)
{
    size_t index = 0;

    while (index < RELAY_SOCKETS - 2 && relay.sockets[index].fd >= 0)
        index += 2;
    relay.sockets[index].fd = accept(relay.sockets[RELAY_SOCKETS].fd, NULL, NULL);
    relay.sockets[index + 1].fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (relay.mode == RELAY_REFUSES ||
        connect(relay.sockets[index + 1].fd, (void *)&relay.server, sizeof relay.server) < 0)
        relay_hang_up(index);
}

static inline void relay_forward(size_t index)
{
    char data[sizeof relay.late];
    ssize_t len = recv(relay.sockets[index].fd, data, sizeof data, 0);
    Trap trap = relay.trap;

    if (len > 0 && memmem(data, (size_t)len, "commit_marks", strlen("commit_marks")))
        relay.writer = index & ~(size_t)1;
    bool is_trapped = len > 0 && trap && index == relay.writer + (trap == TRAP_LOSES_REPLY);
    if (is_trapped && trap == TRAP_DELAYS_REQUEST) {
        relay.late_len = (size_t)len;
        memcpy(relay.late, data, relay.late_len);
        relay.late_server = fd_take(&relay.sockets[index + 1].fd);
    }
    if (is_trapped) {
        relay.mode = relay.mode_after_trap;
        relay.trap = TRAP_NONE;
    }
    if (len <= 0 || is_trapped ||
        send(relay.sockets[index ^ 1].fd, data, (size_t)len, MSG_NOSIGNAL) != len)
        relay_hang_up(index);
}

static inline void *relay_run(void *unused)
{
    for (RelayMode mode; (mode = relay.mode) != RELAY_ENDS;) {
        if (atomic_exchange(&relay.delivers_late, false))
            send(relay.late_server, relay.late, relay.late_len, MSG_NOSIGNAL);
        for (size_t i = 0; mode == RELAY_REFUSES && i < RELAY_SOCKETS; i++)
            relay_hang_up(i);
        if (poll(relay.sockets, mode == RELAY_IS_SILENT ? 0 : RELAY_SOCKETS + 1, 5) <= 0 ||
            relay.mode != mode)
            continue;
        for (size_t i = 0; i < RELAY_SOCKETS; i++) {
            if (relay.sockets[i].revents && relay.sockets[i].fd >= 0)
                relay_forward(i);
        }
        if (relay.sockets[RELAY_SOCKETS].revents)
            relay_accept();
    }
    return unused;
}

/* After scratch_open. Then `relay.url` leads through it. */
static inline void relay_start(void)
{
    PGconn *direct = PQconnectdb(scratch.url);
    struct sockaddr_un own = { .sun_family = AF_UNIX };
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);

    memset(&relay, 0, sizeof relay);
    relay.late_server = -1;
    relay.server = own;
    snprintf(relay.server.sun_path, sizeof own.sun_path, "%s/.s.PGSQL.%s", PQhost(direct),
             PQport(direct));
    snprintf(own.sun_path, sizeof own.sun_path, "%s/.s.PGSQL.%s", scratch.path, PQport(direct));
    PQfinish(direct);
    assert_true(bind(listener, (void *)&own, sizeof own) == 0 && listen(listener, 64) == 0);
    for (size_t i = 0; i <= RELAY_SOCKETS; i++)
        relay.sockets[i] = (struct pollfd){ i < RELAY_SOCKETS ? -1 : listener, POLLIN, 0 };
    relay.url = xasprintf("%s&host=%s", scratch.url, scratch.path);
    assert_true(thread_start("relay", relay_run, NULL, &relay.thread, NULL));
}

static inline void relay_stop(void)
{
    relay.mode = RELAY_ENDS;
    pthread_join(relay.thread, NULL);
    for (size_t i = 0; i <= RELAY_SOCKETS; i++)
        fd_close(&relay.sockets[i].fd);
    fd_close(&relay.late_server);
    free(TAKE(relay.url));
}
