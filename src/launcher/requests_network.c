/* The gateway, and the sockets that it serves. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>

#include "base/file.h"
#include "launcher/dead_end.h"
#include "launcher/jail_steps.h"
#include "launcher/requests.h"
#include "link/container_entry.h"

/* A VMM lives in its dead end, and a container's agent keeps its own alive by a descriptor. The
 * worst that an agent could put in that one's place is its own namespace. */
static int open_dead_end(Root *root, Id jail, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    pid_t pid;

    if (!cgroup_record_read(root->jails_dir, jail, &cgroup, err))
        return -1;
    AUTO_CLOSE int pidfd = cgroup_open_process(&cgroup, &pid, err);
    if (pidfd < 0 || !cgroup.tree)
        return fd_take(&pidfd);

    int network = pidfd_getfd(pidfd, CONTAINER_FD_DEAD_END, 0);
    if (network < 0)
        error_fill_errno(err, "find the network behind the container");
    return network;
}

bool request_open_network(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CLOSE int dead_end = open_dead_end(root, exchange->request.jail, err);

    if (dead_end < 0)
        return false;
    if (setns(dead_end, CLONE_NEWNET) < 0)
        return error_errno(err, "enter the network behind the guest");
    bool listens = dead_end_listen(&exchange->returned, err);
    if (setns(root->own_network, CLONE_NEWNET) < 0)
        abort();
    return listens;
}

typedef struct {
    int network;
    int control;
} GatewayPlan;

static bool enter_gateway(const void *argument, Error **err)
{
    const GatewayPlan *plan = argument;
    char *const argv[] = { "berth-gateway", GATEWAY_COMMAND, NULL };
    char *const no_environment[] = { NULL };
    int null = file_open(AT_FDCWD, "/dev/null", O_RDWR, err);
    int fds[GATEWAY_CONTROL_FD + 1] = { null, null, null, plan->control };

    if (null < 0)
        return false;
    if (setns(plan->network, CLONE_NEWNET) < 0 || chdir("/") < 0)
        return error_errno(err, "enter the host's network");
    if (!jail_arrange_fds(fds, COUNT_OF(fds), err))
        return false;
    execve("/proc/self/exe", argv, no_environment);
    return error_errno(err, "run the gateway");
}

bool request_end_gateway(Root *root, Exchange *exchange, Error **err)
{
    (void)exchange;
    (void)err;
    if (root->gateway >= 0)
        pidfd_send_signal(root->gateway, SIGKILL, NULL, 0);
    fd_close(&root->gateway);
    return true;
}

bool request_start_gateway(Root *root, Exchange *exchange, Error **err)
{
    if (!root->config || exchange->received.count != 1)
        return error_set(err, ERR_INTERNAL, "the launcher refuses to start this gateway");
    GatewayPlan plan = { root->host_network, exchange->received.fds[0] };

    request_end_gateway(root, exchange, err);
    root->gateway = jail_fork(NULL, STDERR_FILENO, enter_gateway, &plan, err);
    return root->gateway >= 0 && (give(exchange, fcntl(root->gateway, F_DUPFD_CLOEXEC, 0)) ||
                                  error_errno(err, "pass the gateway on"));
}
