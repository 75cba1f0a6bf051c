#include "launcher/jail.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "launcher/dead_end.h"
#include "launcher/jail_steps.h"

/* Room for the saved state of 32 vCPUs. */
#define SCRATCH_OPTIONS "mode=770,size=4m,nr_inodes=16,uid=%u,gid=%u"

void jail_plan_arg(JailPlan *plan, const char *format, ...)
{
    va_list args;

    assert(plan->arg_count < JAIL_ARGS_MAX);
    va_start(args, format);
    plan->argv[plan->arg_count++] = xvasprintf(format, args);
    va_end(args);
}

void jail_plan_bind(JailPlan *plan, JailBind bind)
{
    assert(plan->bind_count < JAIL_BINDS_MAX);
    plan->binds[plan->bind_count++] = bind;
}

void jail_plan_free(JailPlan *plan)
{
    while (plan->arg_count)
        free(plan->argv[--plan->arg_count]);
}

static int open_tap(uid_t owner, Error **err)
{
    struct ifreq request = { .ifr_name = JAIL_TAP,
                             .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
    AUTO_CLOSE int tap = file_open(AT_FDCWD, "/dev/net/tun", O_RDWR, err);

    /* Persistent, it goes with its namespace in the background, and not while the VMM exits. */
    if (tap >= 0 && (ioctl(tap, TUNSETIFF, &request) < 0 || ioctl(tap, TUNSETPERSIST, 1) < 0 ||
                     ioctl(tap, TUNSETOWNER, owner) < 0)) {
        error_fill_errno(err, "make a tap with /dev/net/tun");
        return -1;
    }
    return fd_take(&tap);
}

/* Gives the tap, or -1. */
static int enter_network(uid_t owner, Error **err)
{
    AUTO_CLOSE int tap = dead_end_enter_new(err) ? open_tap(owner, err) : -1;
    return tap >= 0 && dead_end_furnish(JAIL_TAP, err) ? fd_take(&tap) : -1;
}

bool jail_try_tap(Error **err)
{
    AUTO_CLOSE int home = file_open(AT_FDCWD, "/proc/thread-self/ns/net", O_RDONLY, err);
    if (home < 0)
        return false;
    AUTO_CLOSE int tap = enter_network(SERVICE_ID, err);
    if (setns(home, CLONE_NEWNET) < 0)
        return error_errno(err, "return from the network namespace");
    return tap >= 0;
}

/* A mount of the source, not yet attached anywhere. */
static int clone_mount(const JailBind *bind, Error **err)
{
    struct mount_attr attributes = {
        .attr_set = (bind->writable ? 0 : MOUNT_ATTR_RDONLY) | MOUNT_ATTR_NOSUID |
                    MOUNT_ATTR_NODEV | (bind->executable ? 0 : MOUNT_ATTR_NOEXEC),
        /* The kept VMMs lie in the state directory, whose mount may forbid execution. */
        .attr_clr = bind->executable ? MOUNT_ATTR_NOEXEC : 0,
        .propagation = MS_PRIVATE,
    };
    unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC;
    AUTO_CLOSE int tree = bind->source ? open_tree(AT_FDCWD, bind->source, flags)
                                       : open_tree(bind->fd, "", flags | AT_EMPTY_PATH);

    if (tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) == 0)
        return fd_take(&tree);
    error_fill_errno(err, "bind %s", bind->target);
    return -1;
}

static bool attach_mount(int tree, const char *target, Error **err)
{
    const char *relative = target + 1;
    AUTO_FREE char *copy = xstrdup(relative);
    struct stat source;

    if (fstat(tree, &source) < 0)
        return error_errno(err, "inspect %s", target);
    bool is_dir = S_ISDIR(source.st_mode);
    AUTO_CLOSE int dir = dir_make(AT_FDCWD, is_dir ? relative : dirname(copy), 0755, err);
    if (dir < 0)
        return false;
    if ((!is_dir && mknod(relative, S_IFREG | 0444, 0) < 0 && errno != EEXIST) ||
        move_mount(tree, "", AT_FDCWD, relative, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_errno(err, "attach %s", target);
    return true;
}

/* A node of the jail's own, so that the host's permissions on the device do not matter. */
static bool add_device(const char *path, uid_t owner, Error **err)
{
    struct stat device;

    if (stat(path, &device) < 0)
        return error_errno(err, "%s", path);
    if (!S_ISCHR(device.st_mode))
        return error_set(err, ERR_PRECONDITION, "%s is not a device", path);
    if (mknod(path + 1, S_IFCHR | 0600, device.st_rdev) < 0 || chown(path + 1, owner, 0) < 0)
        return error_errno(err, "give the jail %s", path);
    return true;
}

static bool add_tun_and_scratch(uid_t uid, Error **err)
{
    AUTO_FREE char *options = xasprintf(SCRATCH_OPTIONS, uid, SERVICE_ID);

    if (mkdir("dev/net", 0755) < 0 || mkdir("." JAIL_SCRATCH, 0755) < 0 ||
        mount("scratch", "." JAIL_SCRATCH, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, options) < 0)
        return error_errno(err, "make the jail's " JAIL_SCRATCH);
    umask(0007);
    return add_device("/dev/net/tun", uid, err);
}

static bool build_root(const JailPlan *plan, uid_t uid, Error **err)
{
    int trees[JAIL_BINDS_MAX];

    /* A descriptor can be bound only from the namespace in which it was opened. */
    for (size_t i = 0; i < plan->bind_count; i++) {
        trees[i] = clone_mount(&plan->binds[i], err);
        if (trees[i] < 0)
            return false;
    }
    if (!jail_make_stage(err))
        return false;
    if (mkdir("dev", 0755) < 0)
        return error_errno(err, "make the jail's /dev");

    for (size_t i = 0; i < plan->bind_count; i++) {
        if (!attach_mount(trees[i], plan->binds[i].target, err))
            return false;
    }
    if ((plan->has_kvm && !add_device("/dev/kvm", uid, err)) ||
        (plan->opens_by_path && !add_tun_and_scratch(uid, err)))
        return false;
    return jail_pivot(err) && jail_seal_root(err);
}

/* Live processes have different pids, so no two jails share a uid, whichever server made them. */
static bool pick_uid(uid_t *uid, Error **err)
{
    char link[16] = { 0 };
    uint64_t host_pid;

    if (readlink("/proc/self", link, sizeof link - 1) < 0 ||
        !parse_decimal(link, 1 << 22, &host_pid))
        return error_errno(err, "read /proc/self");
    *uid = SERVICE_ID + (uid_t)host_pid;
    return true;
}

static bool arrange_fds(const JailPlan *plan, int null, int tap, Error **err)
{
    int wanted[JAIL_FIRST_FD + SOCKET_FDS_MAX + 1] = { null,
                                                       plan->output ? plan->output : plan->log,
                                                       plan->log };
    int count = JAIL_FIRST_FD;

    for (size_t i = 0; i < plan->fds.count; i++)
        wanted[count++] = plan->fds.fds[i];
    if (!plan->opens_by_path)
        wanted[count++] = tap;
    return jail_arrange_fds(wanted, count, err);
}

static bool drop_privileges(uid_t uid, Error **err)
{
    struct rlimit largest_disk = { DISK_MIB_MAX * MIB, DISK_MIB_MAX * MIB };

    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
        continue;
    /* The group opens the files that are bound in, which are all that a jail can name. */
    if ((setrlimit(RLIMIT_FSIZE, &largest_disk) < 0 && errno != EPERM) || setgroups(0, NULL) < 0 ||
        setresgid(SERVICE_ID, SERVICE_ID, SERVICE_ID) < 0 || setresuid(uid, uid, uid) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "become uid %u", uid);
    return true;
}

/* Each fails only where the limit is lower already. */
static void pin_rlimits(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 });
    setrlimit(RLIMIT_STACK, &(struct rlimit){ 8 * MIB, 8 * MIB });
}

/* Returns only on failure. */
static bool enter(const void *argument, Error **err)
{
    const JailPlan *plan = argument;
    char *const no_environment[] = { NULL };
    uid_t uid;

    if (!cgroup_enter_legacy(plan->cgroup, err) || !pick_uid(&uid, err) || !jail_detach(err))
        return false;
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) < 0 ||
        sethostname("jail", strlen("jail")) < 0 ||
        prctl(PR_SET_THP_DISABLE, plan->small_pages, 0, 0, 0) < 0)
        return error_errno(err, "make the jail's namespaces");
    if (plan->usual_rlimits)
        pin_rlimits();

    int null = file_open(AT_FDCWD, "/dev/null", O_RDONLY, err);
    int tap = null < 0 ? -1 : enter_network(uid, err);
    if (tap < 0 || !build_root(plan, uid, err) || !arrange_fds(plan, null, tap, err) ||
        !drop_privileges(uid, err) || !jail_install_filter(plan->filter, 0, err))
        return false;
    execve(plan->argv[0], plan->argv, no_environment);
    return error_errno(err, "run %s", plan->argv[0]);
}

int jail_start(const JailPlan *plan, Error **err)
{
    return jail_fork(cgroup_unified_path(plan->cgroup), plan->log, enter, plan, err);
}
