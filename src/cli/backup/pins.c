#include "cli/backup/pins.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"

/* Less than any journal that is trimmed. */
#define SPOOLED_MAX (64 * KIB)

Pins pins_new(int data_dir, int disks_dir)
{
    return (Pins){ data_dir, disks_dir, .spool = -1, .inodes = json_object(),
                   .lost = json_array() };
}

void pins_free(Pins *pins)
{
    for (size_t i = 0; i < pins->count; i++) {
        free(pins->items[i].path);
        fd_close(&pins->items[i].fd);
    }
    free(pins->items);
    fd_close(&pins->spool);
    json_decref(pins->inodes);
    json_decref(pins->lost);
}

static Pin *append(Pins *pins, const char *path, int fd, int64_t size)
{
    pins->items = xrealloc(pins->items, pins->count + 1, sizeof *pins->items);
    pins->items[pins->count] = (Pin){ .path = xstrdup(path), .fd = fd, .size = size };
    return &pins->items[pins->count++];
}

bool pins_add_open(Pins *pins, const char *path, int fd, Error **err)
{
    Pin *pin = append(pins, path, fd, 0);
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_errno(err, "inspect %s", path);
    pin->size = status.st_size;
    return S_ISREG(status.st_mode) ||
           error_set(err, ERR_PRECONDITION, "%s is not a regular file", path);
}

static bool spool(Pins *pins, Pin *pin, Error **err)
{
    AUTO_FREE uint8_t *content = xrealloc(NULL, SPOOLED_MAX, 1);

    if (pins->spool < 0)
        pins->spool = file_open(pins->data_dir, ".", O_TMPFILE | O_RDWR, err);
    if (pins->spool < 0 || !fd_pread_all(pin->fd, content, (size_t)pin->size, 0, err) ||
        !fd_write_all(pins->spool, content, (size_t)pin->size, err))
        return error_wrap(err, "set %s aside", pin->path);
    fd_close(&pin->fd);
    pin->spooled_at = pins->spool_size;
    pins->spool_size += pin->size;
    return true;
}

static void share_inode(Pins *pins, Pin *pin, const struct stat *status)
{
    AUTO_FREE char *inode = xasprintf("%lu:%lu", status->st_dev, status->st_ino);
    const json_t *first = json_object_get(pins->inodes, inode);

    if (!first) {
        json_object_set_new(pins->inodes, inode, json_integer(pin - pins->items));
        return;
    }
    pin->link = pins->items[json_integer_value(first)].path;
    pin->size = 0;
    fd_close(&pin->fd);
}

static int open_beneath(const Pins *pins, const char *path)
{
    struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    int top = text_after(path, STATE_DATA "/") ? pins->data_dir : pins->disks_dir;

    return (int)syscall(SYS_openat2, top, strchr(path, '/') + 1, &how, sizeof how);
}

bool pins_add_servers(Pins *pins, const json_t *file, Error **err)
{
    const char *path = json_get_text(file, "path");
    const FileRule *rule = backup_rule(path);
    struct stat status;

    if (!rule || !rule->is_servers)
        return error_set(err, ERR_PRECONDITION, "the records name \"%s\", which no backup holds",
                         path ? path : "");
    int fd = open_beneath(pins, path);
    if (fd < 0 && errno == ENOENT) {
        if (!json_get_bool(file, "is_optional"))
            json_array_append_new(pins->lost, json_string(path));
        return true;
    }
    if (fd < 0 && errno == ELOOP)
        return error_set(err, ERR_PRECONDITION, "%s leads through a symbolic link", path);
    if (fd < 0)
        return error_errno(err, "open %s", path);

    Pin *pin = append(pins, path, fd, 0);
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != SERVICE_ID)
        return error_set(err, ERR_PRECONDITION, "%s is not a regular file of the server's", path);
    pin->has_fixed_end = json_object_get(file, "size") != NULL;
    pin->size = status.st_size;
    if (pin->has_fixed_end)
        pin->size = MIN_OF(pin->size, MAX_OF(json_get_int(file, "size"), 0));
    pin->is_growing = json_get_bool(file, "is_growing");
    pin->is_mounted = json_get_bool(file, "is_mounted");
    if (rule->may_be_linked)
        share_inode(pins, pin, &status);
    return rule->may_be_linked || status.st_size > SPOOLED_MAX || spool(pins, pin, err);
}
