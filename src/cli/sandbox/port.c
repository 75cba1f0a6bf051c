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
    HttpListener listeners[PORTS_MAX];
    Forward forwards[PORTS_MAX];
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
    forwarder->forwards[forwarder->count++].guest_port = (int)guest;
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
        buffer_printf(&lines, "%s:%d -> %d\n", local->host, local->port,
                      forwarder->forwards[i].guest_port);
        json_array_append_new(ports,
                              json_pack("{ss si si}", "host", local->host, "port", local->port,
                                        "guest_port", forwarder->forwards[i].guest_port));
    }
    return as_json ? print_json(ports, err) : print_text(buffer_text(&lines), err);
}

static _Noreturn void serve_connection(const Forward *forward, pid_t parent, int fd)
{
    static const int on = 1;
    Error *failure = NULL;

    /* A reset, however this ends, unless it ends well: half a reply must not pass for a whole. */
    struct linger closing = { .l_onoff = true };
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &closing, sizeof closing);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (!interrupt_watch(&failure) || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);

    closing.l_onoff = !forward_connection(forward, fd, &failure);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &closing, sizeof closing);
    if (failure && !interrupt_signal())
        say("port %d: %s", forward->guest_port, failure->text);
    _exit(exit_status(!failure));
}

static bool accept_connection(Forwarder *forwarder, size_t index, Error **err)
{
    AUTO_CLOSE int fd =
        accept4(forwarder->listeners[index].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    pid_t parent = getpid();

    if (fd < 0)
        return true;
    if (!forward_renew(&forwarder->forwards[index], err))
        return false;
    pid_t child = fork();
    if (child == 0) {
        forwarder_close(forwarder);
        serve_connection(&forwarder->forwards[index], parent, fd);
    }
    forwarder->connections += child > 0;
    return child > 0 || error_errno(err, "take a connection");
}

static void wake_up(int number)
{
    (void)number;
}

/* Until a signal comes. Beyond the limit, connections wait in the listeners' queues. */
static void serve(Forwarder *forwarder)
{
    struct pollfd events[PORTS_MAX + 1];
    sigset_t child_ended;
    sigset_t usual;

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, &usual);
    sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = wake_up }, NULL);
    while (!interrupt_signal()) {
        while (forwarder->connections && waitpid(-1, NULL, WNOHANG) > 0)
            forwarder->connections--;
        size_t count = forwarder->connections < CONNECTIONS_MAX ? forwarder->count : 0;
        for (size_t i = 0; i < count; i++)
            events[i] = (struct pollfd){ forwarder->listeners[i].fd, POLLIN, 0 };
        events[count] = (struct pollfd){ interrupt_fd(), POLLIN, 0 };
        ppoll(events, count + 1, NULL, &usual);
        for (size_t i = 0; i < count && forwarder->connections < CONNECTIONS_MAX; i++) {
            AUTO_ERROR Error *failure = NULL;
            if (events[i].revents && !accept_connection(forwarder, i, &failure))
                say("%s", failure->text);
        }
    }
}

static void forward_ports(Forwarder *forwarder, Client *client, const Settings *settings,
                          Error **err)
{
    AUTO_FREE char *id = lookup_sandbox_id(client, settings->operands.items[0], err);
    bool is_ready = id && interrupt_watch(err);

    for (size_t i = 0; is_ready && i < forwarder->count; i++) {
        forwarder->forwards[i].client = client;
        forwarder->forwards[i].sandbox_id = id;
        is_ready = forward_renew(&forwarder->forwards[i], err);
    }
    if (is_ready && announce(forwarder, settings->json, err))
        serve(forwarder);
    interrupt_hold();
    for (size_t i = 0; i < forwarder->count; i++)
        forward_close(&forwarder->forwards[i]);
    interrupt_pass_on();
}

int command_port(const Settings *settings, Error **err)
{
    __attribute__((cleanup(forwarder_close))) Forwarder forwarder = { 0 };

    for (size_t i = 1; i < settings->operands.count; i++) {
        if (!add_port(&forwarder, settings->operands.items[i], err))
            return (*err)->kind == ERR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
    }
    AUTO_CONNECTION Connection connection;
    if (connection_open(&connection, settings, false, err))
        forward_ports(&forwarder, &connection.client, settings, err);
    return EXIT_FAILURE;
}
