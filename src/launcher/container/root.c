/* The disk holds whatever its user made, and this runs with the host's capabilities. So each path
 * on it is opened one name at a time, and no symbolic link is followed. */
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/overlay.h"
#include "launcher/container/parts.h"
#include "launcher/jail_steps.h"

#define IDENTITY "identity"

static bool attach_layer(const RootPlan *plan, int mount, const char *path, Error **err)
{
    struct mount_attr mapping = { .attr_set = MOUNT_ATTR_IDMAP,
                                  .userns_fd = (unsigned)plan->user_namespace };

    if (mount < 0)
        return error_wrap(err, "the %s", path);
    if (mount_setattr(mount, "", AT_EMPTY_PATH, &mapping, sizeof mapping) < 0 ||
        mkdir(path, 0755) < 0)
        return error_errno(err, "map the owners of the %s", path);
    return mount_attach(mount, AT_FDCWD, path, err);
}

static int mount_layers(const RootPlan *plan, Error **err)
{
    const uint64_t both = MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME;
    int template = mount_new("erofs", plan->template_device, "ro", both | MOUNT_ATTR_RDONLY, err);
    if (!attach_layer(plan, template, OVERLAY_TEMPLATE, err))
        return -1;

    int disk = mount_new("ext4", plan->disk_device, CONTAINER_DISK_OPTIONS, both, err);
    struct mount_attr no_links = { .attr_set = MOUNT_ATTR_NOSYMFOLLOW };
    if (!attach_layer(plan, disk, OVERLAY_DISK, err))
        return -1;
    if (mount_setattr(disk, "", AT_EMPTY_PATH, &no_links, sizeof no_links) < 0 ||
        mkdir(OVERLAY_MERGED, 0755) < 0) {
        error_fill_errno(err, "prepare the overlay");
        return -1;
    }
    if (!overlay_mount(MS_NODEV, err))
        return -1;
    return file_open(AT_FDCWD, OVERLAY_MERGED, O_PATH | O_DIRECTORY, err);
}

static void bind_file(int identity, const char *name, int dir, const char *target)
{
    mknodat(dir, target, S_IFREG | 0644, 0);
    mount_attach(mount_clone(identity, name, 0, NULL), dir, target, NULL);
}

/* Whatever the user did to /etc, the sandbox must start, so that it can be repaired. */
static int add_identity(const RootPlan *plan, int root, Error **err)
{
    static const struct {
        const char *name;
        mode_t mode;
    } files[] = {
        { "hostname", 0644 }, { "hosts", 0644 }, { "resolv.conf", 0644 }, { "machine-id", 0444 }
    };
    int identity = kernel_trees_tmpfs(plan, 0755, 2, err);

    mkdir(IDENTITY, 0755);
    if (!mount_attach(identity, AT_FDCWD, IDENTITY, err))
        return -1;
    mkdirat(root, "etc", 0755);
    int etc = file_open(root, "etc", O_PATH | O_DIRECTORY | O_NOFOLLOW, NULL);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        mknodat(identity, files[i].name, S_IFREG | files[i].mode, 0);
        bind_file(identity, files[i].name, etc, files[i].name);
    }
    mknodat(identity, "boot_id", S_IFREG | 0444, 0);
    bind_file(identity, "boot_id", plan->proc, "sys/kernel/random/boot_id");
    return mount_clone(identity, "", 0, err);
}

int root_build(const RootPlan *plan, Error **err)
{
    int root = mount_layers(plan, err);
    int identity =
        root >= 0 && kernel_trees_mount(plan, root, err) ? add_identity(plan, root, err) : -1;

    if (identity < 0)
        return -1;
    if (fchdir(root) < 0) {
        error_fill_errno(err, "enter the overlay");
        return -1;
    }
    return jail_pivot(err) ? identity : -1;
}
