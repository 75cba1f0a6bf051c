/* Root's end. The server is treated as an attacker: every field is checked here. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "launcher/cgroup.h"
#include "launcher/container/container.h"
#include "launcher/firecracker_jail.h"
#include "launcher/jail.h"
#include "launcher/protocol.h"
#include "launcher/qemu_jail.h"
#include "launcher/syscall_filter.h"
#include "volume/volume.h"

#define PREDECESSOR_TIME MINUTE

enum { SOCKET_FD = 3, STATE_FD, FIRST_FREE_FD };

typedef struct {
    int jails_dir;
    const LauncherConfig *config;
    Cgroup home;
    Buffer filters[ENGINE_KIND_COUNT];
    ContainerHost *containers; /* NULL where they are not allowed */
} Root;

typedef struct {
    LaunchRequest request;
    FdList received;
    LaunchReply reply;
    FdList returned;
} Exchange;

static bool give(Exchange *exchange, int fd)
{
    if (fd >= 0)
        exchange->returned.fds[exchange->returned.count++] = fd;
    return fd >= 0;
}

static bool check_spec(const Vmm *vmm, const VmSpec *spec, const FdList *fds, Error **err)
{
    if (spec->accelerator > ACCELERATOR_KVM || spec->vcpus < 1 || spec->vcpus > VCPUS_MAX ||
        spec->memory_mib < MEMORY_MIB_MIN || spec->memory_mib > MEMORY_MIB_MAX ||
        !(vmm->kind == ENGINE_QEMU ? qemu_jail_accepts : firecracker_jail_accepts)(spec, fds))
        return error_set(err, ERR_INTERNAL, "the launcher refuses this VM's description");
    return true;
}

static const Vmm *find_vmm(const Root *root, uint32_t place, Error **err)
{
    if (root->config && place < root->config->vmms->count)
        return &root->config->vmms->items[place];
    error_fill(err, ERR_INTERNAL, "the launcher has no such VMM");
    return NULL;
}

static bool remove_vmm(Root *root, Exchange *exchange, Error **err)
{
    const Vmm *vmm = find_vmm(root, exchange->request.spec.vmm, err);
    if (!vmm)
        return false;
    if (vmm->is_current)
        return error_set(err, ERR_INTERNAL, "the launcher keeps the current VMM");
    AUTO_FREE char *path = xasprintf(VMMS_DIR "/%s", vmm->digest);
    return tree_remove(STATE_FD, path, err);
}

static bool start_vm(Root *root, Exchange *exchange, Error **err)
{
    const LaunchRequest *request = &exchange->request;
    const Vmm *vmm = find_vmm(root, request->spec.vmm, err);
    if (!vmm)
        return false;
    if (vmm->defect)
        return error_set(err, ERR_PRECONDITION, "%s", vmm->defect);
    if (!check_spec(vmm, &request->spec, &exchange->received, err))
        return false;

    /* The record comes first, so that nothing exists that a later launcher cannot find. */
    AUTO_CGROUP Cgroup cgroup = cgroup_child(&root->home, request->jail);
    CgroupLimits limits =
        (vmm->kind == ENGINE_QEMU ? qemu_jail_limits : firecracker_jail_limits)(&request->spec);
    if (!cgroup_record_write(root->jails_dir, request->jail, &cgroup, err) ||
        !cgroup_create(&cgroup, &limits, err))
        return false;

    AUTO_JAIL_PLAN JailPlan plan = { .cgroup = &cgroup,
                                     .filter = buffer_bytes(&root->filters[vmm->kind]) };
    if (vmm->kind == ENGINE_QEMU)
        qemu_jail_plan(&plan, &vmm->qemu, &request->spec, &exchange->received);
    else
        firecracker_jail_plan(&plan, vmm->firecracker, &request->spec, &exchange->received);
    return give(exchange, jail_start(&plan, err));
}

static bool start_container(Root *root, Exchange *exchange, Error **err)
{
    const LaunchRequest *request = &exchange->request;

    if (!root->containers)
        return error_set(err, ERR_PRECONDITION, "the launcher starts no containers");
    return give(exchange, container_jail_start(root->containers, root->jails_dir, request->jail,
                                               &request->container, &exchange->received, err));
}

static bool open_controls(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    if (!cgroup_record_read(root->jails_dir, exchange->request.jail, &cgroup, err))
        return false;

    AUTO_FREE char *memory = xasprintf("%s/memory.stat", cgroup.path[CGROUP_MEMORY]);
    return give(exchange, cgroup_open_in_tree(&cgroup, "cgroup.freeze", O_WRONLY, err)) &&
           give(exchange, cgroup_open_in_tree(&cgroup, "cgroup.events", O_RDONLY, err)) &&
           give(exchange, file_open(AT_FDCWD, memory, O_RDONLY, err));
}

/* Also where containers are not allowed, for those that an earlier launcher started. */
static bool settle_disk(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    Id jail = exchange->request.jail;

    if (!cgroup_record_read(root->jails_dir, jail, &cgroup, err))
        return false;
    if (!cgroup.tree || exchange->received.count != 1)
        return error_set(err, ERR_INTERNAL, "the launcher settles only a container's disk");
    return give(exchange, container_disk_settle(exchange->received.fds[0], err));
}

static int open_process(Root *root, Id jail, pid_t *pid, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    if (!cgroup_record_read(root->jails_dir, jail, &cgroup, err))
        return -1;
    return cgroup_open_process(&cgroup, pid, err);
}

static bool find(Root *root, Exchange *exchange, Error **err)
{
    pid_t pid;
    return give(exchange, open_process(root, exchange->request.jail, &pid, err));
}

static bool kill_jail(Root *root, Exchange *exchange, Error **err)
{
    if (!find(root, exchange, err))
        return false;
    pidfd_send_signal(exchange->returned.fds[0], SIGKILL, NULL, 0);
    return true;
}

static bool remove_jail(Root *root, Exchange *exchange, Error **err)
{
    Id jail = exchange->request.jail;
    AUTO_CGROUP Cgroup cgroup = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (cgroup_record_read(root->jails_dir, jail, &cgroup, &failure)) {
        if (!cgroup_remove(&cgroup, err))
            return false;
        if (cgroup.tree && container_disk_is_busy(STATE_FD, jail))
            return error_set(err, ERR_CONFLICT, "the container's disk is still mounted");
    } else if (failure->kind != ERR_NOT_FOUND) {
        return error_move(err, &failure);
    }
    return tree_remove(root->jails_dir, jail.text, err);
}

static void set_effective_sys_admin(bool on)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

    if (syscall(SYS_capget, &header, sets) < 0)
        abort();
    sets[0].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    if (on)
        sets[0].effective |= sets[0].permitted & CAP_TO_MASK(CAP_SYS_ADMIN);
    if (syscall(SYS_capset, &header, sets) < 0)
        abort();
}

/* The /proc directory of the jail's process, and of no later one with the same pid. */
static int open_proc(Root *root, Id jail, Error **err)
{
    pid_t pid;
    AUTO_CLOSE int pidfd = open_process(root, jail, &pid, err);
    if (pidfd < 0)
        return -1;

    AUTO_FREE char *path = xasprintf("/proc/%d", pid);
    AUTO_CLOSE int proc = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, err);
    if (proc >= 0 && pidfd_send_signal(pidfd, 0, NULL, 0) < 0) {
        error_fill(err, ERR_NOT_FOUND, "the jail's process has exited");
        return -1;
    }
    return fd_take(&proc);
}

/* Until it has executed the VMM, the process is a copy of this one, with the host's root. */
static int open_vmm_proc(Root *root, Id jail, Error **err)
{
    AUTO_CLOSE int proc = open_proc(root, jail, err);
    struct stat owner;

    if (proc >= 0 && (fstatat(proc, "mem", &owner, 0) < 0 || owner.st_uid <= SERVICE_ID ||
                      owner.st_uid > SERVICE_ID + (1 << 22))) {
        error_fill(err, ERR_NOT_READY, "the jail has not dropped its privileges");
        return -1;
    }
    return fd_take(&proc);
}

static bool open_memory(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CLOSE int proc = open_vmm_proc(root, exchange->request.jail, err);

    if (proc < 0)
        return false;
    /* A pagemap that was opened with this capability shows physical addresses. */
    set_effective_sys_admin(false);
    bool opened = give(exchange, file_open(proc, "mem", O_RDWR, err)) &&
                  give(exchange, file_open(proc, "pagemap", O_RDONLY, err)) &&
                  give(exchange, file_open(proc, "maps", O_RDONLY, err)) &&
                  give(exchange, file_open(proc, "smaps", O_RDONLY, err));
    set_effective_sys_admin(true);
    return opened;
}

/* It is a mount point in a root that the VMM can neither write nor change. */
static bool open_scratch(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CLOSE int proc = open_vmm_proc(root, exchange->request.jail, err);
    return proc >= 0 && give(exchange, file_open(proc, "root" JAIL_SCRATCH,
                                                 O_PATH | O_DIRECTORY | O_NOFOLLOW, err));
}

static void read_tap_counters(int proc, JailUsage *usage)
{
    enum { RECEIVED_BYTES = 0, SENT_BYTES = 8 };
    AUTO_BUFFER Buffer table = { 0 };

    file_read(proc, "net/dev", 64 * KIB, &table, NULL);
    char *cursor = strstr(buffer_text(&table), JAIL_TAP ":");
    if (!cursor)
        return;
    cursor += strlen(JAIL_TAP ":");
    for (int column = 0; column <= SENT_BYTES; column++) {
        int64_t value = strtoll(cursor, &cursor, 10);
        if (column == RECEIVED_BYTES)
            usage->network_tx_bytes = value;
        else if (column == SENT_BYTES)
            usage->network_rx_bytes = value;
    }
}

static bool limit_cpu(Root *root, Exchange *exchange, Error **err)
{
    uint32_t vcpus = MIN_OF(exchange->request.spec.vcpus, VCPUS_MAX);
    AUTO_CGROUP Cgroup cgroup = { 0 };

    return cgroup_record_read(root->jails_dir, exchange->request.jail, &cgroup, err) &&
           cgroup_limit_cpu(
               &cgroup, cgroup.tree ? container_cpu_percent(vcpus) : vm_cpu_percent(vcpus), err);
}

static bool usage(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    if (!cgroup_record_read(root->jails_dir, exchange->request.jail, &cgroup, err))
        return false;
    cgroup_usage(&cgroup, &exchange->reply.usage);

    AUTO_CLOSE int proc = open_proc(root, exchange->request.jail, NULL);
    if (proc >= 0)
        read_tap_counters(proc, &exchange->reply.usage);
    return true;
}

static bool host_memory(Root *root, Exchange *exchange, Error **err)
{
    return cgroup_host_memory(&root->home, &exchange->reply.memory, err);
}

static bool balance_volume(Root *root, Exchange *exchange, Error **err)
{
    (void)root;
    (void)exchange;
    return volume_balance(STATE_FD, 0, err);
}

static const struct {
    bool (*serve)(Root *root, Exchange *exchange, Error **err);
    bool names_jail;
} handlers[LAUNCH_TYPE_COUNT] = {
    [LAUNCH_START_VM] = { start_vm, true },
    [LAUNCH_START_CONTAINER] = { start_container, true },
    [LAUNCH_OPEN_CONTROLS] = { open_controls, true },
    [LAUNCH_SETTLE_DISK] = { settle_disk, true },
    [LAUNCH_FIND] = { find, true },
    [LAUNCH_KILL] = { kill_jail, true },
    [LAUNCH_REMOVE] = { remove_jail, true },
    [LAUNCH_OPEN_MEMORY] = { open_memory, true },
    [LAUNCH_OPEN_SCRATCH] = { open_scratch, true },
    [LAUNCH_LIMIT_CPU] = { limit_cpu, true },
    [LAUNCH_USAGE] = { usage, true },
    [LAUNCH_HOST_MEMORY] = { host_memory, false },
    [LAUNCH_REMOVE_VMM] = { remove_vmm, false },
    [LAUNCH_BALANCE_VOLUME] = { balance_volume, false },
};

static bool dispatch(Root *root, Exchange *exchange, Error **err)
{
    LaunchRequest *request = &exchange->request;

    request->jail.text[sizeof request->jail.text - 1] = '\0';
    if (request->type >= LAUNCH_TYPE_COUNT ||
        (handlers[request->type].names_jail && !id_parse(request->jail.text, &request->jail)))
        return error_set(err, ERR_INTERNAL, "the launcher refuses this request");
    return handlers[request->type].serve(root, exchange, err);
}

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

static bool prepare(Root *root, Error **err)
{
    if (unshare(CLONE_NEWNET) < 0)
        return error_errno(err, "make a network namespace");
    if (fchdir(STATE_FD) < 0)
        return error_errno(err, "enter the state directory");
    root->jails_dir = dir_make(STATE_FD, JAILS_DIR, 0755, err);
    if (root->jails_dir < 0 || !await_predecessor(root->jails_dir, err))
        return false;
    if (fchmod(root->jails_dir, 0755) < 0)
        return error_errno(err, "set the mode of " JAILS_DIR);
    if (root->config && root->config->agent.len &&
        !(root->containers = container_host_new(root->config->agent, err)))
        return false;
    return !root->config ||
           (cgroup_find_home(&root->home, err) &&
            syscall_filter_for_qemu(&root->filters[ENGINE_QEMU], err) &&
            syscall_filter_for_firecracker(&root->filters[ENGINE_FIRECRACKER], err));
}

_Noreturn void launcher_serve(int socket, int state_dir, const LauncherConfig *config)
{
    Root root = { .config = config };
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
            _exit(0);
        dispatch(&root, &exchange, &failure);
        if (!answer(&exchange, failure))
            _exit(0);
    }
}
