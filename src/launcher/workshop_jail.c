#include "launcher/workshop_jail.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/file.h"
#include "launcher/container/filter.h"
#include "launcher/container/parts.h"
#include "launcher/dead_end.h"
#include "launcher/jail_steps.h"
#include "link/guest_network.h"
#include "volume/loop.h"

enum { MEMORY_MIB = 4096, CPU_PERCENT = 400, TASKS = 512 };

/* What the tools need of the host, as far as it has them. */
static const char *const shown[] = {
    "/usr",           "/bin",           "/sbin",           "/lib",
    "/lib64",         "/etc/ssl/certs", "/etc/containers", "/etc/ld.so.cache",
    "/etc/localtime",
};
static const char *const shown_with_its_network[] = { "/etc/hosts", "/etc/resolv.conf" };

typedef struct {
    const Cgroup *cgroup;
    WorkshopNetwork network;
    int host_network;
    const int *fds;
} Plan;

static bool show(const char *path, Error **err)
{
    const uint64_t view = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    struct stat status;

    if (stat(path, &status) < 0)
        return true;
    if ((S_ISDIR(status.st_mode) ? mkdir(path + 1, 0755) : mknod(path + 1, S_IFREG | 0444, 0)) < 0)
        return error_errno(err, "make a place for %s", path);
    return mount_attach(mount_clone(AT_FDCWD, path, view, err), AT_FDCWD, path + 1, err);
}

static bool show_all(const char *const *paths, size_t count, Error **err)
{
    for (size_t i = 0; i < count; i++) {
        if (!show(paths[i], err))
            return false;
    }
    return true;
}

static bool put(const char *path, const char *text, Error **err)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    return fd >= 0 ? fd_write_all(fd, text, strlen(text), err) : error_errno(err, "make %s", path);
}

static bool furnish(const Plan *plan, Error **err)
{
    umask(0);
    bool made = mkdir("etc", 0755) == 0 && mkdir("etc/ssl", 0755) == 0 && mkdir("var", 0755) == 0 &&
                mkdir("dev", 0755) == 0 && mkdir("proc", 0755) == 0 &&
                mkdir("." WORKSHOP_DIR, 0755) == 0 && symlink(WORKSHOP_DIR, "tmp") == 0 &&
                symlink(WORKSHOP_DIR, "var/tmp") == 0 && symlink(WORKSHOP_DIR, "var/lib") == 0 &&
                mknod("dev/null", S_IFCHR | 0666, makedev(1, 3)) == 0 &&
                mknod("dev/urandom", S_IFCHR | 0444, makedev(1, 9)) == 0;
    umask(0022);
    if (!made)
        return error_errno(err, "make the workshop's root");
    return show_all(shown, COUNT_OF(shown), err) &&
           put("etc/passwd", "root:x:0:0::" WORKSHOP_DIR ":/bin/false\n", err) &&
           (plan->network == WORKSHOP_ON_HOST
                ? show_all(shown_with_its_network, COUNT_OF(shown_with_its_network), err)
                : put("etc/resolv.conf", "nameserver " NETWORK_GATEWAY "\n", err));
}

static bool mount_disk(const char *device, uid_t owner, Error **err)
{
    const char *options = "nobarrier,noinit_itable,no_prefetch_block_bitmaps";
    int disk = mount_new("ext4", device, options, MOUNT_INERT | MOUNT_ATTR_NOATIME, err);

    return mount_attach(disk, AT_FDCWD, "." WORKSHOP_DIR, err) &&
           (chown("." WORKSHOP_DIR, owner, owner) == 0 || error_errno(err, "hand the disk over"));
}

/* The sockets are all that keeps the dead end alive. */
static bool connect_to_gateway(const Plan *plan, int proc, int dead_end, Error **err)
{
    AUTO_CLOSE int own = file_open(proc, "self/ns/net", O_RDONLY, err);
    AUTO_FD_LIST FdList sockets = { 0 };

    if (own < 0 || !dead_end_wire(proc, dead_end, err))
        return false;
    if (setns(dead_end, CLONE_NEWNET) < 0)
        return error_errno(err, "enter the network behind the workshop");
    return dead_end_listen(&sockets, err) &&
           unix_send(plan->fds[WORKSHOP_GIVEN_NETWORK], bytes_of_text("."), &sockets,
                     deadline_in(MINUTE), err) &&
           (setns(own, CLONE_NEWNET) == 0 || error_errno(err, "enter the workshop's network"));
}

static bool choose_network(const Plan *plan, int proc, int dead_end, Error **err)
{
    if (plan->network == WORKSHOP_BEHIND_GATEWAY)
        return connect_to_gateway(plan, proc, dead_end, err);
    return plan->network != WORKSHOP_ON_HOST || setns(plan->host_network, CLONE_NEWNET) == 0 ||
           error_errno(err, "enter the host's network");
}

static bool run_program(const Plan *plan, int program, Bytes filter, Error **err)
{
    char *const argv[] = { "berth-workshop", WORKSHOP_COMMAND, NULL };
    char *const environment[] = { "HOME=" WORKSHOP_DIR, "XDG_RUNTIME_DIR=" WORKSHOP_DIR, NULL };
    const struct rlimit largest = { DISK_MIB_MAX * MIB, DISK_MIB_MAX * MIB };
    int passed[WORKSHOP_FD_COUNT + 1];

    memcpy(passed, plan->fds, WORKSHOP_FD_COUNT * sizeof *passed);
    passed[WORKSHOP_FD_COUNT] = program;
    setrlimit(RLIMIT_FSIZE, &largest);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!jail_arrange_fds(passed, COUNT_OF(passed), err) || !jail_install_filter(filter, 0, err))
        return false;
    fcntl(WORKSHOP_FD_COUNT, F_SETFD, FD_CLOEXEC);
    execveat(WORKSHOP_FD_COUNT, "", argv, environment, AT_EMPTY_PATH);
    return error_errno(err, "run Berth's program, which every user must be allowed to");
}

static bool enter(const void *argument, Error **err)
{
    const Plan *plan = argument;
    AUTO_BUFFER Buffer filter = { 0 };
    int program = file_open(AT_FDCWD, "/proc/self/exe", O_RDONLY, err);
    int dead_end = -1;
    uid_t first_id;

    if (program < 0 || !cgroup_enter_legacy(plan->cgroup, err) || !jail_detach(err) ||
        !container_filter(&filter, err) ||
        (plan->network == WORKSHOP_BEHIND_GATEWAY &&
         (!dead_end_enter_new(err) ||
          (dead_end = file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, err)) < 0)))
        return false;
    int loop = loop_attach_as(plan->fds[WORKSHOP_GIVEN_DISK], LOOP_DIRECT, err);
    AUTO_FREE char *device = loop < 0 ? NULL : loop_path(loop, err);
    if (!device || !users_pick_range(loop, &first_id, err) || !jail_make_stage(err) ||
        !furnish(plan, err) || !mount_disk(device, first_id, err) ||
        !users_become_owner(first_id, err))
        return false;

    int proc = mount_new("proc", "proc", NULL, MOUNT_INERT, err);
    int users = proc < 0 ? -1 : users_make_namespaces(proc, first_id, err);
    int processes = users >= 0 && choose_network(plan, proc, dead_end, err)
                        ? mount_new("proc", "proc", "subset=pid", MOUNT_INERT, err)
                        : -1;
    return mount_attach(processes, AT_FDCWD, "proc", err) && jail_pivot(err) &&
           jail_seal_root(err) && users_enter(users, err) &&
           (prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN) == 0 || error_errno(err, "drop capabilities")) &&
           run_program(plan, program, buffer_bytes(&filter), err);
}

int workshop_jail_start(const Cgroup *home, int jails_dir, int host_network, Id jail,
                        WorkshopNetwork network, const FdList *fds, Error **err)
{
    struct stat disk;

    if (network > WORKSHOP_ON_HOST || fds->count != WORKSHOP_GIVEN_COUNT ||
        fstat(fds->fds[WORKSHOP_GIVEN_DISK], &disk) < 0 || !S_ISREG(disk.st_mode)) {
        error_fill(err, ERR_INTERNAL, "the launcher refuses this workshop's description");
        return -1;
    }
    AUTO_CGROUP Cgroup cgroup = cgroup_child(home, jail);
    Plan plan = { &cgroup, network, host_network, fds->fds };
    if (!cgroup_record_write(jails_dir, jail, &cgroup, err) ||
        !cgroup_create(&cgroup, &(CgroupLimits){ MEMORY_MIB * MIB, CPU_PERCENT, TASKS }, err))
        return -1;
    return jail_fork(cgroup_unified_path(&cgroup), fds->fds[STDERR_FILENO], enter, &plan, err);
}
