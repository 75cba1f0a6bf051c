#include "agent/files/exact.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/memory.h"

bool exact_is_covered(int dir, const char *name)
{
    static uint64_t root_mount;
    struct statx status;

    if (!root_mount && statx(AT_FDCWD, "/", 0, STATX_MNT_ID, &status) == 0)
        root_mount = status.stx_mnt_id;
    return (statx(dir, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH, STATX_MNT_ID, &status) == 0 ||
            statx(dir, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) == 0) &&
           status.stx_mnt_id != root_mount;
}

static bool travels(const char *name)
{
    return !strchr(name, '=') &&
           (text_after(name, "user.") || text_after(name, "system.posix_acl") ||
            text_equal(name, "security.capability"));
}

bool exact_read_attributes(int fd, Buffer *out)
{
    static char names[XATTR_LIST_MAX];
    static uint8_t value[XATTR_SIZE_MAX];
    ssize_t len = flistxattr(fd, names, sizeof names);

    for (const char *name = names; name < names + len; name += strlen(name) + 1) {
        if (!travels(name))
            continue;
        ssize_t size = fgetxattr(fd, name, value, sizeof value);
        if (size < 0)
            return false;
        tar_add_attribute(out, name, (Bytes){ value, (size_t)size });
    }
    return len >= 0 || errno == EOPNOTSUPP;
}

bool exact_write_attributes(int fd, Bytes attributes)
{
    Bytes value;

    for (char *next; (next = tar_take_attribute(&attributes, &value));) {
        AUTO_FREE char *name = next;
        if (travels(name) && fsetxattr(fd, name, value.data, value.len, 0) < 0 &&
            errno != EOPNOTSUPP && errno != EPERM)
            return false;
    }
    return true;
}
