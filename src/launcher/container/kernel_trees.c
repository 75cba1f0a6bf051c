/* What a container sees of the kernel. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "launcher/container/parts.h"

#define SYSFS "sysfs"
#define VIEW (MOUNT_INERT | MOUNT_ATTR_RDONLY)

enum { KIB_PER_INODE = 8, TTY_GROUP = 5, TERMINALS_MAX = 256 };

/* They tell of the host's devices, keys and kernel, or of other sandboxes' disks. */
static const char *const hidden_in_proc[] = {
    "acpi",  "asound",     "bus",           "cmdline",       "diskstats", "driver",
    "fs",    "interrupts", "irq",           "kallsyms",      "kcore",     "key-users",
    "keys",  "mdstat",     "partitions",    "latency_stats", "scsi",      "sched_debug",
    "swaps", "timer_list", "sysrq-trigger",
};

/* Runtimes read the processors and the page size here. The network is the container's own. */
static const char *const shown_in_sys[] = {
    "class/net",
    "devices/virtual/net",
    "devices/system/cpu",
    "kernel/mm/transparent_hugepage",
};

int kernel_trees_tmpfs(const RootPlan *plan, unsigned mode, unsigned percent, Error **err)
{
    long long kib = plan->spec->memory_mib * KIB * percent / 100;
    AUTO_FREE char *options =
        xasprintf("mode=%o,size=%lldk,nr_inodes=%lld", mode, kib, kib / KIB_PER_INODE);
    return mount_new("tmpfs", "tmpfs", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, err);
}

static bool attach_at(int mount, int parent, const char *name, Error **err)
{
    mkdirat(parent, name, 0755); /* a failure shows in the next step */
    return mount_attach(mount, parent, name, err);
}

/* Nodes of the container's own. It can make no others, and its other mounts are `nodev`. */
static bool add_devices(int dev, Error **err)
{
    static const struct {
        const char *name;
        unsigned major;
        unsigned minor;
    } nodes[] = { { "null", 1, 3 },    { "zero", 1, 5 }, { "full", 1, 7 }, { "random", 1, 8 },
                  { "urandom", 1, 9 }, { "tty", 5, 0 },  { "ptmx", 5, 2 } };

    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        if (mknodat(dev, nodes[i].name, S_IFCHR, makedev(nodes[i].major, nodes[i].minor)) < 0 ||
            fchmodat(dev, nodes[i].name, 0666, 0) < 0)
            return error_errno(err, "make /dev/%s", nodes[i].name);
    }
    return true;
}

static bool furnish_dev(const RootPlan *plan, int dev, Error **err)
{
    const uint64_t devices = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC;
    AUTO_FREE char *terminals =
        xasprintf("gid=%u,mode=620,ptmxmode=666,max=%d", plan->first_id + TTY_GROUP, TERMINALS_MAX);

    return add_devices(dev, err) &&
           attach_at(mount_new("devpts", "devpts", terminals, devices, err), dev, "pts", err) &&
           attach_at(mount_new("mqueue", "mqueue", NULL, MOUNT_INERT, err), dev, "mqueue", err) &&
           attach_at(kernel_trees_tmpfs(plan, 01777, 40, err), dev, "shm", err);
}

static bool show(int dir, const char *source, int sys, const char *target, Error **err)
{
    AUTO_CLOSE int place = dir_make(sys, target, 0755, err);
    return place >= 0 && mount_attach(mount_clone(dir, source, VIEW, err), sys, target, err);
}

/* So that programs which size themselves by their cgroup find its limits. */
static bool show_cgroups(const Cgroup *cgroup, int sys, Error **err)
{
    if (cgroup->unified[CGROUP_MEMORY])
        return show(AT_FDCWD, cgroup->tree, sys, "fs/cgroup", err);
    for (int i = 0; i < CGROUP_CPUACCT; i++) {
        AUTO_FREE char *target = xasprintf("fs/cgroup/%s", cgroup_controller_names[i]);
        if (!show(AT_FDCWD, cgroup->path[i], sys, target, err))
            return false;
    }
    return true;
}

static bool furnish_sys(const RootPlan *plan, int sys, Error **err)
{
    struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
    int sysfs = mount_new("sysfs", "sysfs", NULL, VIEW, err);

    if (!attach_at(sysfs, AT_FDCWD, SYSFS, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(shown_in_sys); i++) {
        const char *path = shown_in_sys[i];
        if (file_exists(sysfs, path) && !show(sysfs, path, sys, path, err))
            return false;
    }
    return show_cgroups(plan->cgroup, sys, err) &&
           ((mkdirat(sys, "firmware", 0555) == 0 &&
             mount_setattr(sys, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0) ||
            error_errno(err, "seal /sys"));
}

static bool mask_proc(int proc, int dev, int sys, Error **err)
{
    for (size_t i = 0; i < COUNT_OF(hidden_in_proc); i++) {
        struct stat status;
        if (fstatat(proc, hidden_in_proc[i], &status, 0) < 0) {
            if (errno == ENOENT)
                continue;
            return error_errno(err, "inspect /proc/%s", hidden_in_proc[i]);
        }
        AUTO_CLOSE int empty = S_ISDIR(status.st_mode)
                                   ? mount_clone(sys, "firmware", VIEW, err)
                                   : mount_clone(dev, "null", MOUNT_ATTR_RDONLY, err);
        if (!mount_attach(empty, proc, hidden_in_proc[i], err))
            return false;
    }
    return mount_attach(mount_clone(proc, "sys", VIEW, err), proc, "sys", err);
}

bool kernel_trees_mount(const RootPlan *plan, int root, Error **err)
{
    int dev = mount_new("tmpfs", "tmpfs", "mode=755,size=1m,nr_inodes=256", MOUNT_ATTR_NOSUID, err);
    if (!attach_at(dev, root, "dev", err) || !furnish_dev(plan, dev, err))
        return false;

    int sys = mount_new("tmpfs", "tmpfs", "mode=555,size=4k", MOUNT_INERT, err);
    return attach_at(sys, root, "sys", err) && furnish_sys(plan, sys, err) &&
           attach_at(plan->proc, root, "proc", err) && mask_proc(plan->proc, dev, sys, err);
}
