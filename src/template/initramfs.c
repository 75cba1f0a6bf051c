#include "template/initramfs.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/file.h"

#define UNUSED_LIFETIME (7 * DAY)
/* QEMU loads the file just below the top of memory, where the firmware has put the ACPI tables.
 * Only a size of whole pages makes it leave all of the last page alone. */
enum { PADDING = 4096 };

static bool archive_failed(struct archive *writer, Error **err)
{
    const char *cause = archive_error_string(writer);
    return error_set(err, ERR_INTERNAL, "%s: %m", cause ? cause : "write");
}

static bool add(struct archive *writer, const char *path, mode_t mode, Bytes content, Error **err)
{
    struct archive_entry *entry = archive_entry_new();

    if (!entry)
        abort();
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, (la_int64_t)content.len);
    if (S_ISCHR(mode))
        archive_entry_set_rdev(entry, makedev(5, 1)); /* the console is the only device */
    int result = archive_write_header(writer, entry);
    archive_entry_free(entry);

    if (result != ARCHIVE_OK ||
        (content.len &&
         archive_write_data(writer, content.data, content.len) != (la_ssize_t)content.len))
        return archive_failed(writer, err);
    return true;
}

static bool add_modules(struct archive *writer, int kernel, Error **err)
{
    AUTO_NAMES char **names = dir_list(kernel, "modules", err);

    for (char **name = names; name && *name; name++) {
        AUTO_FREE char *path = xasprintf("modules/%s", *name);
        AUTO_BUFFER Buffer module = { 0 };
        if (!file_read(kernel, path, 512 * MIB, &module, err) ||
            !add(writer, path, S_IFREG | 0644, buffer_bytes(&module), err))
            return false;
    }
    return names != NULL;
}

static void writer_free(struct archive **writer)
{
    archive_write_free(*writer);
}

bool initramfs_write(int kernel, Bytes agent, int out, Error **err)
{
    __attribute__((cleanup(writer_free))) struct archive *writer = archive_write_new();
    const Bytes none = { 0 };

    if (!writer)
        abort();
    if (archive_write_set_format_cpio_newc(writer) != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(writer, PADDING) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(writer, PADDING) != ARCHIVE_OK ||
        archive_write_open_fd(writer, out) != ARCHIVE_OK)
        return archive_failed(writer, err);
    return add(writer, "dev", S_IFDIR | 0755, none, err) &&
           add(writer, "dev/console", S_IFCHR | 0600, none, err) &&
           add(writer, "init", S_IFREG | 0755, agent, err) &&
           add(writer, "modules", S_IFDIR | 0755, none, err) && add_modules(writer, kernel, err) &&
           (archive_write_close(writer) == ARCHIVE_OK || archive_failed(writer, err));
}

/* Each use renews a file's time. A server that still needs an old one holds it open. */
static void prune(int dir)
{
    AUTO_NAMES char **names = dir_list(dir, ".", NULL);

    for (char **name = names; name && *name; name++) {
        struct stat status;
        if (fstatat(dir, *name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_mtime < (clock_wall() - UNUSED_LIFETIME) / SECOND)
            unlinkat(dir, *name, 0);
    }
}

static bool make(int dir, const char *name, int kernel, Bytes agent, Error **err)
{
    Id unique = id_new();
    AUTO_FREE char *aside = xasprintf(".%s.new", unique.text);

    prune(dir);
    AUTO_CLOSE int out = file_open(dir, aside, O_WRONLY | O_CREAT | O_EXCL, err);
    if (out >= 0 && initramfs_write(kernel, agent, out, err) &&
        cache_publish(dir, aside, dir, name, err))
        return true;
    unlinkat(dir, aside, 0);
    return error_wrap(err, "make the initramfs");
}

int initramfs_open(const Cache *cache, int kernel, const Digest *kernel_digest, Bytes agent,
                   Digest *key, Error **err)
{
    AUTO_FREE char *inputs = xasprintf("format %d\npadding %d\nkernel %s\nagent %s\n", CACHE_FORMAT,
                                       PADDING, kernel_digest->hex, digest_of(agent).hex);
    *key = digest_of(bytes_of_text(inputs));
    AUTO_FREE char *name = xasprintf("%s.cpio", key->hex);

    utimensat(cache->initramfs, name, NULL, 0);
    if (!file_exists(cache->initramfs, name) && !make(cache->initramfs, name, kernel, agent, err))
        return -1;
    return file_open(cache->initramfs, name, O_RDONLY, err);
}
