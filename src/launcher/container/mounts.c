#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>

#include "launcher/container/parts.h"

static bool configure(int context, const char *source, const char *options)
{
    AUTO_FREE char *copy = xstrdup(options);

    for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "=");
        if (fsconfig(context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, key, value, 0) < 0)
            return false;
    }
    return fsconfig(context, FSCONFIG_SET_STRING, "source", source, 0) == 0 &&
           fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
}

int mount_new(const char *type, const char *source, const char *options, uint64_t attributes,
              Error **err)
{
    AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);
    int mount = context >= 0 && configure(context, source, options)
                    ? fsmount(context, FSMOUNT_CLOEXEC, (unsigned)attributes)
                    : -1;

    if (mount < 0)
        error_fill_errno(err, "mount %s", type);
    return mount;
}

int mount_clone(int dir, const char *path, uint64_t attributes, Error **err)
{
    struct mount_attr change = { .attr_set = attributes, .propagation = MS_PRIVATE };
    AUTO_CLOSE int mount =
        open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);

    if (mount >= 0 && mount_setattr(mount, "", AT_EMPTY_PATH, &change, sizeof change) == 0)
        return fd_take(&mount);
    error_fill_errno(err, "bind %s", path);
    return -1;
}

bool mount_attach(int mount, int dir, const char *path, Error **err)
{
    return mount >= 0 && (move_mount(mount, "", dir, path, MOVE_MOUNT_F_EMPTY_PATH) == 0 ||
                          error_errno(err, "attach %s", path));
}
