#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "launcher/container/parts.h"
#include "volume/loop.h"

/* Containers that use it keep it mounted. */
static void forget(MountedTemplate *template)
{
    if (template->loop_path) {
        close(template->mount);
        close(template->image);
    }
    free(TAKE(template->loop_path));
}

void templates_forget_removed(Templates *templates)
{
    struct stat status;

    for (MountedTemplate *each = templates->items; each < templates->items + TEMPLATES_KEPT;
         each++) {
        if (each->loop_path && fstat(each->image, &status) == 0 && status.st_nlink == 0)
            forget(each);
    }
}

const char *templates_device(Templates *templates, int image, Error **err)
{
    struct stat status;

    if (fstat(image, &status) < 0) {
        error_fill_errno(err, "inspect the template");
        return NULL;
    }
    for (size_t i = 0; i < TEMPLATES_KEPT; i++) {
        const MountedTemplate *known = &templates->items[i];
        if (known->loop_path && known->device == status.st_dev && known->inode == status.st_ino)
            return known->loop_path;
    }

    AUTO_CLOSE int loop = loop_attach_as(image, LOOP_CACHED_READ_ONLY, err);
    AUTO_FREE char *path = loop < 0 ? NULL : loop_path(loop, err);
    int mount = path ? mount_new("erofs", path, "ro", MOUNT_ATTR_RDONLY | MOUNT_INERT, err) : -1;
    if (mount < 0) {
        error_prefix(err, "the template");
        return NULL;
    }
    MountedTemplate *place = &templates->items[templates->next++ % TEMPLATES_KEPT];
    forget(place);
    *place = (MountedTemplate){ status.st_dev, status.st_ino, TAKE(path), mount,
                                fcntl(image, F_DUPFD_CLOEXEC, 0) };
    return place->loop_path;
}
