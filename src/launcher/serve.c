/* Root's end: the launcher's start, and its loop. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "launcher/requests.h"
#include "launcher/syscall_filter.h"

#define PREDECESSOR_TIME MINUTE

static bool answer(Exchange *exchange, const Error *failure)
{
    LaunchReply *reply = &exchange->reply;

    reply->ok = !failure;
    if (failure) {
        reply->kind = failure->kind;
        text_copy(reply->text, sizeof reply->text, failure->text);
        fd_list_close(&exchange->returned);
    }
    /* First, so that a jail alone holds its listening sockets by the time the server dials. */
    fd_list_close(&exchange->received);
    bool sent = unix_send(SOCKET_FD, (Bytes){ (const uint8_t *)reply, sizeof *reply },
                          &exchange->returned, deadline_in(MINUTE), NULL);
    fd_list_close(&exchange->returned);
    return sent;
}

/* Lets go of the server's listeners and locks, and of the terminal's signals. */
static void detach(int socket, int state_dir)
{
    int socket_copy = fcntl(socket, F_DUPFD, FIRST_FREE_FD);
    int state_copy = fcntl(state_dir, F_DUPFD, FIRST_FREE_FD);
    if (dup3(socket_copy, SOCKET_FD, O_CLOEXEC) < 0 || dup3(state_copy, STATE_FD, O_CLOEXEC) < 0)
        _exit(1);
    closefrom(FIRST_FREE_FD);

    prctl(PR_SET_NAME, "berth-launcher");
    setsid();
    signal(SIGCHLD, SIG_IGN); /* reaps the jails */
    signal(SIGTERM, SIG_IGN); /* a stopping server still needs it */
    signal(SIGPIPE, SIG_IGN);
}

/* A killed server's launcher still serves its last request, and a jail that it made after the
 * next server's sweep would stay for good. The lock lasts as long as the process. */
static bool await_predecessor(int jails_dir, Error **err)
{
    enum { QUIET_TRIES = 200 };
    int64_t deadline = deadline_in(PREDECESSOR_TIME);

    for (int tries = 0; flock(jails_dir, LOCK_EX | LOCK_NB) < 0; tries++) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, "lock " JAILS_DIR);
        if (clock_monotonic() > deadline)
            return error_set(err, ERR_CONFLICT, "the last server's launcher has not ended");
        if (tries == QUIET_TRIES)
            log_info("waiting for the last server's launcher to end");
        clock_sleep(5 * MILLISECOND);
    }
    return true;
}

/* It keeps the way back for the gateway. */
static bool leave_network(Root *root, Error **err)
{
    root->host_network = file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, err);
    if (root->host_network < 0)
        return false;
    if (unshare(CLONE_NEWNET) < 0)
        return error_errno(err, "make a network namespace");
    root->own_network = file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, err);
    return root->own_network >= 0;
}

static bool prepare(Root *root, Error **err)
{
    if (!leave_network(root, err))
        return false;
    if (fchdir(STATE_FD) < 0)
        return error_errno(err, "enter the state directory");
    root->jails_dir = dir_make(STATE_FD, JAILS_DIR, 0755, err);
    if (root->jails_dir < 0 || !await_predecessor(root->jails_dir, err))
        return false;
    if (fchmod(root->jails_dir, 0755) < 0)
        return error_errno(err, "set the mode of " JAILS_DIR);
    if (root->config && root->config->agent.len &&
        !(root->containers = container_host_new(root->config, err)))
        return false;
    return !root->config ||
           (cgroup_find_home(root->config->cgroup_parent, &root->home, err) &&
            syscall_filter_for_qemu(&root->filters[ENGINE_QEMU], err) &&
            syscall_filter_for_firecracker(&root->filters[ENGINE_FIRECRACKER], err));
}

/* Its successor waits for this process, and then needs the gateway's sockets to be closed. */
static _Noreturn void leave(const Root *root)
{
    if (root->gateway >= 0 && pidfd_send_signal(root->gateway, SIGKILL, NULL, 0) == 0)
        fd_wait(root->gateway, POLLIN, deadline_in(PREDECESSOR_TIME / 2));
    _exit(0);
}

_Noreturn void launcher_serve(int socket, int state_dir, const LauncherConfig *config)
{
    Root root = { .config = config, .gateway = -1 };
    Exchange exchange = { 0 };
    Error *failure = NULL;

    detach(socket, state_dir);
    bool prepared = prepare(&root, &failure);
    if (!answer(&exchange, failure) || !prepared)
        _exit(1);

    for (;;) {
        memset(&exchange, 0, sizeof exchange);
        error_clear(&failure);
        if (unix_receive(SOCKET_FD, &exchange.request, sizeof exchange.request,
                         &exchange.received) != sizeof exchange.request)
            leave(&root);
        request_serve(&root, &exchange, &failure);
        if (!answer(&exchange, failure))
            leave(&root);
    }
}
