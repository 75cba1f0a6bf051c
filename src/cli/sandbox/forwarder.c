#include "cli/sandbox/forwarder.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/terminal.h"

enum { CONNECTIONS_MAX = 256 };

void forwarder_close(Forwarder *forwarder)
{
    for (size_t i = 0; i < forwarder->count; i++)
        fd_close(&forwarder->listeners[i].fd);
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

void forwarder_serve(Forwarder *forwarder)
{
    struct pollfd events[PORTS_MAX + 1];
    const struct timespec recheck = timespec_of(SECOND);
    sigset_t child_ended;
    sigset_t usual;

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, &usual);
    sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = wake_up }, NULL);
    while (!interrupt_signal() &&
           (!forwarder->is_wanted || forwarder->is_wanted(forwarder->context))) {
        while (forwarder->connections && waitpid(-1, NULL, WNOHANG) > 0)
            forwarder->connections--;
        size_t count = forwarder->connections < CONNECTIONS_MAX ? forwarder->count : 0;
        for (size_t i = 0; i < count; i++)
            events[i] = (struct pollfd){ forwarder->listeners[i].fd, POLLIN, 0 };
        events[count] = (struct pollfd){ interrupt_fd(), POLLIN, 0 };
        ppoll(events, count + 1, forwarder->is_wanted ? &recheck : NULL, &usual);
        for (size_t i = 0; i < count && forwarder->connections < CONNECTIONS_MAX; i++) {
            AUTO_ERROR Error *failure = NULL;
            if (events[i].revents && !accept_connection(forwarder, i, &failure))
                say("%s", failure->text);
        }
    }
}
