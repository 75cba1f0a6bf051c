#include "launcher/container/container.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "launcher/container/filter.h"
#include "launcher/container/parts.h"
#include "launcher/dead_end.h"
#include "launcher/jail_steps.h"
#include "link/container_entry.h"
#include "volume/loop.h"

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

#define COMMANDS_CGROUP "commands"

/* Beyond the commands' memory: the agent with the output that it holds, and the mounts. */
enum { AGENT_MIB = 64, AGENT_TASKS = 16 };

struct ContainerHost {
    int agent;
    Cgroup home;
    Buffer filter;
    Templates templates;
};

typedef struct {
    const ContainerHost *host;
    const ContainerSpec *spec;
    const Cgroup *cgroup;
    const char *template_device;
    const int *fds;
} Plan;

/* A process that runs a file it cannot read may be traced only from the host. */
static int seal_agent(Bytes agent, Error **err)
{
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    const int seals = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;
    AUTO_CLOSE int fd = memfd_create("berth-agent", flags | MFD_EXEC);

    if (fd < 0 && errno == EINVAL)
        fd = memfd_create("berth-agent", flags);
    if (fd >= 0 && fd_write_all(fd, agent.data, agent.len, NULL) && fchmod(fd, 0111) == 0 &&
        fcntl(fd, F_ADD_SEALS, seals) == 0)
        return fd_take(&fd);
    error_fill_errno(err, "keep the agent in memory");
    return -1;
}

ContainerHost *container_host_new(const LauncherConfig *config, Error **err)
{
    ContainerHost *host = xcalloc(1, sizeof *host);

    host->agent = seal_agent(config->agent, err);
    if (host->agent >= 0 && cgroup_find_home(config->cgroup_parent, &host->home, err) &&
        cgroup_find_tree(config->cgroup_parent, &host->home, err) &&
        container_filter(&host->filter, err))
        return host;
    fd_close(&host->agent);
    cgroup_free(&host->home);
    buffer_free(&host->filter);
    free(host);
    error_prefix(err, "prepare for containers");
    return NULL;
}

void container_host_tidy(ContainerHost *host)
{
    templates_forget_removed(&host->templates);
}

/* So that `nproc` tells the truth. It is no limit: the quota is, and a process may widen this. */
static void choose_cpus(uint32_t vcpus, unsigned turn)
{
    cpu_set_t usable;
    cpu_set_t chosen;

    if (sched_getaffinity(0, sizeof usable, &usable) < 0)
        return;
    unsigned count = (unsigned)CPU_COUNT(&usable);
    unsigned place = count - turn * vcpus % count;
    CPU_ZERO(&chosen);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &usable) && place++ % count < vcpus)
            CPU_SET(cpu, &chosen);
    }
    sched_setaffinity(0, sizeof chosen, &chosen);
}

/* Only the host's root can raise these, and not every host lets it. The priority counts within the
 * container's cgroup, and has the agent answer however busy its commands are. */
static void set_agent_allowances(void)
{
    struct rlimit files = { 16384, 524288 };

    if (setrlimit(RLIMIT_NOFILE, &files) < 0 && getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = MIN_OF(files.rlim_max, 16384);
        setrlimit(RLIMIT_NOFILE, &files);
    }
    setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
    setrlimit(RLIMIT_RTPRIO, &(struct rlimit){ 0, 0 });
    if (sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){ 0 }) == 0)
        setpriority(PRIO_PROCESS, 0, -20);
}

/* Before the stage hides /proc, and so that it belongs to the host's user namespace. */
static int make_dead_end(Error **err)
{
    return dead_end_enter_new(err) ? file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, err) : -1;
}

static bool start_network(int proc, int dead_end, uid_t first_id, Error **err)
{
    AUTO_FREE char *groups = xasprintf("%u %u", first_id, first_id + UINT16_MAX);

    return dead_end_wire(proc, dead_end, err) &&
           file_put(proc, "sys/net/ipv4/ping_group_range", groups, err);
}

/* System V objects outlive their processes, so no killing would free the memory that they hold. */
static bool limit_ipc(int proc, uint32_t memory_mib, Error **err)
{
    AUTO_FREE char *pages = xasprintf("%lld", memory_mib * MIB / 4 / getpagesize());
    uid_t owner = geteuid();

    /* On older kernels these files belong to the host's root. */
    if (faccessat(proc, "sys/kernel/shmall", W_OK, AT_EACCESS) < 0 && seteuid(0) < 0)
        return error_errno(err, "limit System V IPC");
    return file_put(proc, "sys/kernel/shmall", pages, err) &&
           file_put(proc, "sys/kernel/msgmni", "64", err) &&
           file_put(proc, "sys/kernel/sem", "32000 32000 500 1024", err) &&
           (seteuid(owner) == 0 || error_errno(err, "become uid %u", owner));
}

/* The agent gets a child of each cgroup that holds a limit, and so cannot change the limit. */
static bool delegate_cgroups(const Cgroup *cgroup, uid_t owner, int *passed, Error **err)
{
    const char *parents[] = { cgroup->tree, cgroup->path[CGROUP_MEMORY],
                              cgroup->path[CGROUP_PIDS] };
    AUTO_FREE char *members = xasprintf("%s/cgroup.procs", cgroup->tree);

    /* Starting a child in another cgroup takes the right to write this file above both. */
    if (chown(members, owner, owner) < 0)
        return error_errno(err, "delegate the cgroup");
    for (size_t i = 0; i < COUNT_OF(parents); i++) {
        AUTO_FREE char *path = xasprintf("%s/" COMMANDS_CGROUP, parents[i]);
        if (mkdir(path, 0755) < 0 && errno != EEXIST)
            return error_errno(err, "make cgroup %s", path);
        passed[CONTAINER_FD_CGROUP + i] = mount_clone(AT_FDCWD, path, MOUNT_INERT, err);
        if (passed[CONTAINER_FD_CGROUP + i] < 0)
            return false;
    }
    return true;
}

static bool run_agent(const Plan *plan, int *passed, Error **err)
{
    AUTO_FREE char *memory = xasprintf("%u", plan->spec->memory_mib);
    char *const argv[] = { "berth-agent", CONTAINER_FLAG, memory, NULL };
    char *const no_environment[] = { NULL };

    passed[STDIN_FILENO] = file_open(AT_FDCWD, "/dev/null", O_RDWR, err);
    passed[STDOUT_FILENO] = passed[STDERR_FILENO] = plan->fds[CONTAINER_GIVEN_LOG];
    passed[CONTAINER_FD_LINK] = plan->fds[CONTAINER_GIVEN_LINK];
    passed[CONTAINER_FD_END] = plan->host->agent;
    /* Without no_new_privs, which would break sudo. The flag keeps older kernels from slowing
     * every filtered process with mitigations that guard it against its own code. */
    if (passed[STDIN_FILENO] < 0 || !jail_arrange_fds(passed, CONTAINER_FD_END + 1, err) ||
        !jail_install_filter(buffer_bytes(&plan->host->filter), SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                             err))
        return false;
    fcntl(CONTAINER_FD_END, F_SETFD, FD_CLOEXEC);
    execveat(CONTAINER_FD_END, "", argv, no_environment, AT_EMPTY_PATH);
    return error_errno(err, "run the agent");
}

static bool enter(const void *argument, Error **err)
{
    const Plan *plan = argument;
    RootPlan root = { plan->spec, plan->cgroup, .template_device = plan->template_device };
    int passed[CONTAINER_FD_END + 1];

    if (!cgroup_enter_legacy(plan->cgroup, err) || !jail_detach(err) ||
        (passed[CONTAINER_FD_DEAD_END] = make_dead_end(err)) < 0)
        return false;
    set_agent_allowances();
    int loop = loop_attach_as(plan->fds[CONTAINER_GIVEN_DISK], LOOP_DIRECT, err);
    AUTO_FREE char *disk_device = loop < 0 ? NULL : loop_path(loop, err);
    if (!disk_device || !users_pick_range(loop, &root.first_id, err) || !jail_make_stage(err) ||
        !users_become_owner(root.first_id, err) ||
        !delegate_cgroups(plan->cgroup, root.first_id, passed, err))
        return false;

    root.disk_device = disk_device;
    root.proc = mount_new("proc", "proc", NULL, MOUNT_INERT, err);
    root.user_namespace = root.proc < 0 ? -1 : users_make_namespaces(root.proc, root.first_id, err);
    if (root.user_namespace < 0 ||
        !start_network(root.proc, passed[CONTAINER_FD_DEAD_END], root.first_id, err) ||
        !limit_ipc(root.proc, plan->spec->memory_mib, err))
        return false;
    passed[CONTAINER_FD_IDENTITY] = root_build(&root, err);
    choose_cpus(plan->spec->vcpus, root.first_id >> 16);
    return passed[CONTAINER_FD_IDENTITY] >= 0 && users_enter(root.user_namespace, err) &&
           run_agent(plan, passed, err);
}

static bool has_type(int fd, mode_t type)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

static bool is_acceptable(const ContainerSpec *spec, const FdList *fds)
{
    return spec->vcpus >= 1 && spec->vcpus <= VCPUS_MAX && spec->memory_mib >= MEMORY_MIB_MIN &&
           spec->memory_mib <= MEMORY_MIB_MAX && fds->count == CONTAINER_GIVEN_COUNT &&
           has_type(fds->fds[CONTAINER_GIVEN_LOG], S_IFREG) &&
           has_type(fds->fds[CONTAINER_GIVEN_LINK], S_IFSOCK) &&
           has_type(fds->fds[CONTAINER_GIVEN_TEMPLATE], S_IFREG) &&
           has_type(fds->fds[CONTAINER_GIVEN_DISK], S_IFREG);
}

int container_jail_start(ContainerHost *host, int jails_dir, Id jail, const ContainerSpec *spec,
                         const FdList *fds, Error **err)
{
    if (!is_acceptable(spec, fds)) {
        error_fill(err, ERR_INTERNAL, "the launcher refuses this container's description");
        return -1;
    }
    /* The lock goes with the open file, of which the loop device will be the last user. */
    if (flock(fds->fds[CONTAINER_GIVEN_DISK], LOCK_EX | LOCK_NB) < 0) {
        error_fill_errno(err, "lock the disk");
        return -1;
    }

    AUTO_CGROUP Cgroup cgroup = cgroup_child(&host->home, jail);
    CgroupLimits limits = {
        .memory_bytes = (spec->memory_mib + AGENT_MIB) * MIB,
        .cpu_percent = container_cpu_percent(spec->vcpus),
        .pids = 2LL * CONTAINER_COMMAND_TASKS(spec->memory_mib) + AGENT_TASKS,
    };
    Plan plan = { host, spec, &cgroup,
                  templates_device(&host->templates, fds->fds[CONTAINER_GIVEN_TEMPLATE], err),
                  fds->fds };
    if (!plan.template_device || !cgroup_record_write(jails_dir, jail, &cgroup, err) ||
        !cgroup_create(&cgroup, &limits, err) || !cgroup_create_tree(&cgroup, err))
        return -1;
    AUTO_FREE char *leaf = xasprintf("%s/" CGROUP_AGENT_LEAF, cgroup.tree);
    return jail_fork(leaf, fds->fds[CONTAINER_GIVEN_LOG], enter, &plan, err);
}
