/* `berth port`: each local connection gets a process of its own, and a WebSocket to the guest. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/interrupt.h"
#include "cli/sandbox/forward.h"
#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"
#include "http/listener.h"

#define LOOPBACK "127.0.0.1"

enum { PORTS_MAX = 64, CONNECTIONS_MAX = 256 };

typedef struct {
    Client *client;
    const char *sandbox_id;
    HttpListener listeners[PORTS_MAX];
    int guest_ports[PORTS_MAX];
    size_t count;
    size_t connections;
} Forwarder;

static void forwarder_close(Forwarder *forwarder)
{
    for (size_t i = 0; i < forwarder->count; i++)
        fd_close(&forwarder->listeners[i].fd);
}

/* GUEST, LOCAL:GUEST or HOST:LOCAL:GUEST. */
static bool add_port(Forwarder *forwarder, const char *text, Error **err)
{
    const char *colon = strrchr(text, ':');
    AUTO_FREE char *local = colon ? xstrndup(text, (size_t)(colon - text)) : xstrdup(text);
    AUTO_FREE char *address =
        strchr(local, ':') ? xstrdup(local) : xasprintf(LOOPBACK ":%s", *local ? local : "0");
    uint64_t guest;

    if (!parse_decimal(colon ? colon + 1 : text, UINT16_MAX, &guest) || !guest)
        return error_set(err, ERR_INVALID,
                         "\"%s\" is not [[HOST:]LOCAL:]GUEST, with a guest's port from 1 to 65535",
                         text);
    if (forwarder->count == PORTS_MAX)
        return error_set(err, ERR_INVALID, "more than %d ports", PORTS_MAX);
    if (!http_listen(address, &forwarder->listeners[forwarder->count], err))
        return false;
    forwarder->guest_ports[forwarder->count++] = (int)guest;
    return true;
}

static bool announce(const Forwarder *forwarder, bool as_json, Error **err)
{
    AUTO_JSON json_t *ports = json_array();
    AUTO_BUFFER Buffer lines = { 0 };

    for (size_t i = 0; i < forwarder->count; i++) {
        const HttpListener *local = &forwarder->listeners[i];
        if (!text_after(local->host, "127.") && !text_equal(local->host, "[::1]"))
            say("whoever can reach %s:%d reaches the guest, with no token", local->host,
                local->port);
        buffer_printf(&lines, "%s:%d -> %d\n", local->host, local->port, forwarder->guest_ports[i]);
        json_array_append_new(ports,
                              json_pack("{ss si si}", "host", local->host, "port", local->port,
                                        "guest_port", forwarder->guest_ports[i]));
    }
    return as_json ? print_json(ports, err) : print_text(buffer_text(&lines), err);
}

static _Noreturn void serve_connection(Forwarder *forwarder, pid_t parent, int fd, int guest_port)
{
    static const int on = 1;
    Error *failure = NULL;

    forwarder_close(forwarder);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (!interrupt_watch(&failure) || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    if (forward_connection(forwarder->client, forwarder->sandbox_id, guest_port, fd, &failure))
        _exit(EXIT_SUCCESS);
    if (!interrupt_signal())
        say("port %d: %s", guest_port, failure->text);
    /* A reset, so that half a reply does not pass for a whole one. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
    _exit(EXIT_FAILURE);
}

static void accept_connection(Forwarder *forwarder, size_t index)
{
    AUTO_CLOSE int fd =
        accept4(forwarder->listeners[index].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    pid_t parent = getpid();

    if (fd < 0)
        return;
    pid_t child = fork();
    if (child == 0)
        serve_connection(forwarder, parent, fd, forwarder->guest_ports[index]);
    if (child < 0)
        say("take a connection: %m");
    forwarder->connections += child > 0;
}

static void wake_up(int number)
{
    (void)number;
}

/* Beyond the limit, connections wait in the listeners' queues. */
static _Noreturn void serve(Forwarder *forwarder)
{
    struct pollfd events[PORTS_MAX];
    sigset_t child_ended;
    sigset_t usual;

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, &usual);
    sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = wake_up }, NULL);
    for (;;) {
        while (forwarder->connections && waitpid(-1, NULL, WNOHANG) > 0)
            forwarder->connections--;
        size_t count = forwarder->connections < CONNECTIONS_MAX ? forwarder->count : 0;
        for (size_t i = 0; i < count; i++)
            events[i] = (struct pollfd){ forwarder->listeners[i].fd, POLLIN, 0 };
        ppoll(events, count, NULL, &usual);
        for (size_t i = 0; i < count && forwarder->connections < CONNECTIONS_MAX; i++) {
            if (events[i].revents)
                accept_connection(forwarder, i);
        }
    }
}

int command_port(const Settings *settings, Error **err)
{
    __attribute__((cleanup(forwarder_close))) Forwarder forwarder = { 0 };

    for (size_t i = 1; i < settings->operands.count; i++) {
        if (!add_port(&forwarder, settings->operands.items[i], err))
            return (*err)->kind == ERR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
    }
    AUTO_CONNECTION Connection connection;
    if (!connection_open(&connection, settings, false, err))
        return EXIT_FAILURE;
    AUTO_JSON json_t *sandbox =
        lookup_sandbox(&connection.client, settings->operands.items[0], err);
    if (!sandbox || !announce(&forwarder, settings->json, err))
        return EXIT_FAILURE;
    forwarder.client = &connection.client;
    forwarder.sandbox_id = json_get_text(sandbox, "id");
    serve(&forwarder);
}
