#include "agent/root.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "agent/identity.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/overlay.h"

#define TEMPLATE "/" OVERLAY_TEMPLATE
#define DISK "/" OVERLAY_DISK
#define MERGED "/" OVERLAY_MERGED
#define DISK_OPTIONS "discard,noinit_itable,no_prefetch_block_bitmaps"
#define RESIZE_PATIENCE (10 * SECOND)

static char *disk;
static int first_namespace = -1;
static int template = -1;
static bool attached;

bool root_open(const char *template_device, const char *disk_device, Error **err)
{
    disk = xstrdup(disk_device);
    if (mkdir(TEMPLATE, 0755) < 0 || mkdir(DISK, 0755) < 0 || mkdir(MERGED, 0755) < 0)
        return error_errno(err, "make mount points");
    if (mount(template_device, TEMPLATE, "erofs", MS_RDONLY, NULL) < 0)
        return error_errno(err, "mount the template");
    first_namespace = file_open(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY, err);
    template = file_open(AT_FDCWD, TEMPLATE, O_RDONLY | O_DIRECTORY, err);
    return first_namespace >= 0 && template >= 0;
}

int root_template(void)
{
    return template;
}

bool root_await_disk_size(uint64_t size, Error **err)
{
    AUTO_CLOSE int device = file_open(AT_FDCWD, disk, O_RDONLY, err);
    int64_t deadline = deadline_in(attached ? 0 : RESIZE_PATIENCE);
    uint64_t seen = 0;

    if (device < 0)
        return false;
    while (ioctl(device, BLKGETSIZE64, &seen) < 0 || seen != size) {
        if (clock_monotonic() >= deadline)
            return error_set(err, attached ? ERR_CONFLICT : ERR_TIMEOUT,
                             "the disk has %" PRIu64 " bytes, not %" PRIu64, seen, size);
        clock_sleep(MILLISECOND);
    }
    return true;
}

static bool make_directory(const char *path, Error **err)
{
    return mkdir(path, 0755) == 0 || errno == EEXIST || error_errno(err, "make %s", path);
}

static bool mount_layers(Error **err)
{
    if (mount(disk, DISK, "ext4", MS_NOATIME, DISK_OPTIONS) < 0)
        return error_errno(err, "mount the disk");
    return overlay_mount(0, err);
}

/* As switch_root does it: the kernel refuses user namespaces to a process in a mere chroot. */
static bool enter_overlay(Error **err)
{
    return (chdir(MERGED) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 && chroot(".") == 0 &&
            chdir("/") == 0) ||
           error_errno(err, "switch to the root");
}

static bool mount_kernel_trees(int initramfs, Error **err)
{
    static const char *const trees[] = { "/dev", "/sys" };

    for (size_t i = 0; i < COUNT_OF(trees); i++) {
        if (!make_directory(trees[i], err))
            return false;
        if (move_mount(initramfs, trees[i] + 1, AT_FDCWD, trees[i], MOVE_MOUNT_T_SYMLINKS) < 0)
            return error_errno(err, "mount %s", trees[i]);
    }
    /* The first /proc stays behind, out of sight. A user namespace may mount its own only while
     * one exists that has nothing bound over it, and this one gets boot_id. */
    return make_directory("/proc", err) &&
           (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0 ||
            error_errno(err, "mount /proc"));
}

/* A symbolic link at the target is covered, not followed. */
static bool bind_file(int initramfs, const char *source, const char *target)
{
    AUTO_CLOSE int tree = open_tree(initramfs, source + 1, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

    if (tree < 0 || (!file_exists(AT_FDCWD, target) && mknod(target, S_IFREG | 0644, 0) < 0))
        return false;
    return move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

static void add_usual_paths(void)
{
    struct stat status;

    if (!file_exists(AT_FDCWD, "/etc/mtab") && symlink("../proc/self/mounts", "/etc/mtab") < 0)
        log_warning("provide /etc/mtab: %m");
    make_directory("/tmp", NULL);
    if (stat("/tmp", &status) < 0 ||
        ((status.st_mode & 07777) != 01777 && chmod("/tmp", 01777) < 0))
        log_warning("provide /tmp: %m");
    /* On the disk, as under Docker, since images keep their servers' directories there. */
    make_directory("/run", NULL);
    if (mkdir("/run/lock", 0755) == 0)
        chmod("/run/lock", 01777);
}

/* Whatever the user did to these paths, the sandbox must start, so that it can be repaired. */
static void furnish(int initramfs)
{
    static const char *const bindings[][2] = {
        { IDENTITY_DIRECTORY "/hostname", "/etc/hostname" },
        { IDENTITY_DIRECTORY "/hosts", "/etc/hosts" },
        { IDENTITY_DIRECTORY "/machine-id", "/etc/machine-id" },
        { IDENTITY_DIRECTORY "/resolv.conf", "/etc/resolv.conf" },
        { IDENTITY_DIRECTORY "/boot_id", "/proc/sys/kernel/random/boot_id" },
    };

    make_directory("/etc", NULL);
    for (size_t i = 0; i < COUNT_OF(bindings); i++) {
        if (!bind_file(initramfs, bindings[i][0], bindings[i][1]))
            log_warning("provide %s: %m", bindings[i][1]);
    }
    add_usual_paths();
}

static bool assemble(Error **err)
{
    AUTO_CLOSE int initramfs = file_open(AT_FDCWD, "/", O_PATH | O_DIRECTORY, err);

    if (initramfs < 0 || !mount_layers(err) || !enter_overlay(err) ||
        !mount_kernel_trees(initramfs, err))
        return false;
    furnish(initramfs);
    return true;
}

static bool leave(Error **err)
{
    return setns(first_namespace, CLONE_NEWNS) == 0 || error_errno(err, "leave the root");
}

bool root_attach(Error **err)
{
    if (attached)
        return true;
    if (unshare(CLONE_NEWNS) < 0)
        return error_errno(err, "make a mount namespace");
    attached = assemble(err);
    if (!attached)
        leave(NULL);
    return attached;
}

bool root_detach(Error **err)
{
    if (attached && !leave(err))
        return false;
    attached = false;

    /* An exclusive open proves that no mount is left. */
    AUTO_CLOSE int device = open(disk, O_RDONLY | O_EXCL | O_CLOEXEC);
    if (device < 0 && errno == EBUSY)
        return error_set(err, ERR_CONFLICT, "the disk is still mounted somewhere");
    return (device >= 0 && ioctl(device, BLKFLSBUF, 0) == 0) ||
           error_errno(err, "drop the disk's cache");
}

void root_adopt(void)
{
    attached = true;
    add_usual_paths();
}

bool root_is_attached(void)
{
    return attached;
}
