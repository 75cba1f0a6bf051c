/* The server's end. */
#include "launcher/launcher.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/thread.h"
#include "launcher/protocol.h"

#define REPLY_TIME (2 * MINUTE)
#define END_TIME (1 * MINUTE)

struct Launcher {
    pthread_mutex_t lock;
    int socket;
    pid_t pid;
};

static bool receive_reply(Launcher *launcher, LaunchReply *reply, FdList *fds, Error **err)
{
    if (!fd_wait(launcher->socket, POLLIN, deadline_in(REPLY_TIME)) ||
        unix_receive(launcher->socket, reply, sizeof *reply, fds) != sizeof *reply) {
        /* A late reply would be taken for the next request's. */
        shutdown(launcher->socket, SHUT_RDWR);
        return error_set(err, ERR_UNAVAILABLE, "the launcher does not answer");
    }
    if (reply->ok)
        return true;
    error_fill(err, reply->kind, "%s", reply->text);
    return false;
}

/* Succeeds only with exactly `wanted` descriptors in `received`. */
static bool ask(Launcher *launcher, const LaunchRequest *request, const FdList *sent,
                LaunchReply *reply, int *received, size_t wanted, Error **err)
{
    LOCK_SCOPE(&launcher->lock);
    Bytes message = { (const uint8_t *)request, sizeof *request };
    AUTO_FD_LIST FdList fds = { 0 };

    if (!unix_send(launcher->socket, message, sent, deadline_in(REPLY_TIME), err))
        return error_wrap(err, "reach the launcher");
    if (!receive_reply(launcher, reply, &fds, err))
        return false;
    if (fds.count != wanted)
        return error_set(err, ERR_CAPACITY, "the server is out of file descriptors");
    for (size_t i = 0; i < wanted; i++)
        received[i] = fd_take(&fds.fds[i]);
    return true;
}

static int ask_for_process(Launcher *launcher, const LaunchRequest *request, const FdList *sent,
                           Error **err)
{
    LaunchReply reply;
    int pidfd = -1;
    ask(launcher, request, sent, &reply, &pidfd, 1, err);
    return pidfd;
}

Launcher *launcher_start(int state_dir, const LauncherConfig *config, Error **err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        error_fill_errno(err, "make the launcher's socket");
        return NULL;
    }
    pid_t pid = fork();
    if (pid == 0)
        launcher_serve(ends[1], state_dir, config);
    if (pid < 0)
        error_fill_errno(err, "start the launcher");
    close(ends[1]);

    Launcher *launcher = xcalloc(1, sizeof *launcher);
    *launcher = (Launcher){ PTHREAD_MUTEX_INITIALIZER, ends[0], pid };
    AUTO_FD_LIST FdList none = { 0 };
    LaunchReply greeting;
    if (pid > 0 && receive_reply(launcher, &greeting, &none, err))
        return launcher;
    launcher_free(launcher);
    return NULL;
}

void launcher_stop(Launcher *launcher)
{
    if (!launcher)
        return;
    shutdown(launcher->socket, SHUT_RDWR);
    if (launcher->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(launcher->pid, NULL, 0));
}

void launcher_free(Launcher *launcher)
{
    if (!launcher)
        return;
    launcher_stop(launcher);
    close(launcher->socket);
    free(launcher);
}

int launcher_socket(const Launcher *launcher)
{
    return launcher->socket;
}

int launcher_start_vm(Launcher *launcher, Id jail, const VmSpec *spec, const FdList *fds,
                      Error **err)
{
    LaunchRequest request = { .type = LAUNCH_START_VM, .jail = jail, .spec = *spec };
    return ask_for_process(launcher, &request, fds, err);
}

int launcher_start_container(Launcher *launcher, Id jail, const ContainerSpec *spec,
                             const FdList *fds, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_START_CONTAINER, .jail = jail, .container = *spec };
    return ask_for_process(launcher, &request, fds, err);
}

int launcher_start_workshop(Launcher *launcher, Id jail, WorkshopNetwork network, const FdList *fds,
                            Error **err)
{
    LaunchRequest request = { .type = LAUNCH_START_WORKSHOP, .jail = jail, .network = network };
    return ask_for_process(launcher, &request, fds, err);
}

bool launcher_open_controls(Launcher *launcher, Id jail, int fds[CONTROL_FD_COUNT], Error **err)
{
    LaunchRequest request = { .type = LAUNCH_OPEN_CONTROLS, .jail = jail };
    LaunchReply reply;
    return ask(launcher, &request, NULL, &reply, fds, CONTROL_FD_COUNT, err);
}

bool launcher_settle_disk(Launcher *launcher, Id jail, int disk, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_SETTLE_DISK, .jail = jail };
    LaunchReply reply;
    AUTO_CLOSE int outcome = -1;
    AUTO_BUFFER Buffer text = { 0 };

    if (!ask(launcher, &request, &(FdList){ { disk }, 1 }, &reply, &outcome, 1, err))
        return false;
    if (!fd_wait(outcome, POLLHUP, deadline_in(END_TIME)))
        return error_set(err, ERR_UNAVAILABLE, "the disk was not written out in time");
    return fd_read_rest(outcome, 4 * KIB, &text, err) &&
           (text_equal(buffer_text(&text), LAUNCH_SETTLED) ||
            error_set(err, ERR_UNAVAILABLE, "settle the disk: %s", buffer_text(&text)));
}

int launcher_find(Launcher *launcher, Id jail, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_FIND, .jail = jail };
    return ask_for_process(launcher, &request, NULL, err);
}

bool launcher_end(Launcher *launcher, Id jail, Error **err)
{
    LaunchRequest kill = { .type = LAUNCH_KILL, .jail = jail };
    LaunchRequest remove = { .type = LAUNCH_REMOVE, .jail = jail };
    int64_t deadline = deadline_in(END_TIME);
    LaunchReply reply;

    /* The waiting is done here, since the launcher serves everyone. A jail that is only just
     * starting or ending holds its cgroup without a process to find, hence the loop. */
    for (;;) {
        AUTO_CLOSE int pidfd = ask_for_process(launcher, &kill, NULL, NULL);
        AUTO_ERROR Error *failure = NULL;
        if (pidfd >= 0)
            fd_wait(pidfd, POLLIN, deadline);
        if (ask(launcher, &remove, NULL, &reply, NULL, 0, &failure))
            return true;
        if (failure->kind != ERR_CONFLICT || clock_monotonic() > deadline)
            return error_move(err, &failure);
        clock_sleep(2 * MILLISECOND);
    }
}

bool launcher_open_memory(Launcher *launcher, Id jail, FdList *out, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_OPEN_MEMORY, .jail = jail };
    LaunchReply reply;

    if (!ask(launcher, &request, NULL, &reply, out->fds, PROC_FD_COUNT, err))
        return false;
    out->count = PROC_FD_COUNT;
    return true;
}

int launcher_open_scratch(Launcher *launcher, Id jail, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_OPEN_SCRATCH, .jail = jail };
    LaunchReply reply;
    int dir = -1;

    ask(launcher, &request, NULL, &reply, &dir, 1, err);
    return dir;
}

bool launcher_open_network(Launcher *launcher, Id jail, FdList *out, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_OPEN_NETWORK, .jail = jail };
    LaunchReply reply;

    if (!ask(launcher, &request, NULL, &reply, out->fds, NETWORK_FD_COUNT, err))
        return false;
    out->count = NETWORK_FD_COUNT;
    return true;
}

int launcher_start_gateway(Launcher *launcher, int control, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_START_GATEWAY };
    return ask_for_process(launcher, &request, &(FdList){ { control }, 1 }, err);
}

void launcher_end_gateway(Launcher *launcher)
{
    LaunchRequest request = { .type = LAUNCH_END_GATEWAY };
    LaunchReply reply;
    ask(launcher, &request, NULL, &reply, NULL, 0, NULL);
}

bool launcher_limit_cpu(Launcher *launcher, Id jail, uint32_t vcpus, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_LIMIT_CPU, .jail = jail, .spec.vcpus = vcpus };
    LaunchReply reply;
    return ask(launcher, &request, NULL, &reply, NULL, 0, err);
}

bool launcher_weigh_cpu(Launcher *launcher, Id jail, uint32_t weight, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_WEIGH_CPU, .jail = jail, .weight = weight };
    LaunchReply reply;
    return ask(launcher, &request, NULL, &reply, NULL, 0, err);
}

bool launcher_usage(Launcher *launcher, Id jail, JailUsage *out, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_USAGE, .jail = jail };
    LaunchReply reply;

    if (!ask(launcher, &request, NULL, &reply, NULL, 0, err))
        return false;
    *out = reply.usage;
    return true;
}

bool launcher_host_memory(Launcher *launcher, HostMemory *out, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_HOST_MEMORY };
    LaunchReply reply;

    if (!ask(launcher, &request, NULL, &reply, NULL, 0, err))
        return false;
    *out = reply.memory;
    return true;
}

bool launcher_remove_vmm(Launcher *launcher, uint32_t vmm, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_REMOVE_VMM, .spec.vmm = vmm };
    LaunchReply reply;
    return ask(launcher, &request, NULL, &reply, NULL, 0, err);
}

bool launcher_open_certificate(Launcher *launcher, int files[2], Error **err)
{
    LaunchRequest request = { .type = LAUNCH_OPEN_CERTIFICATE };
    LaunchReply reply;
    return ask(launcher, &request, NULL, &reply, files, 2, err);
}

int launcher_open_profiles(Launcher *launcher, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_OPEN_PROFILES };
    LaunchReply reply;
    int file = -1;

    ask(launcher, &request, NULL, &reply, &file, 1, err);
    return file;
}

bool launcher_balance_volume(Launcher *launcher, Error **err)
{
    LaunchRequest request = { .type = LAUNCH_BALANCE_VOLUME };
    LaunchReply reply;
    return ask(launcher, &request, NULL, &reply, NULL, 0, err);
}
