#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "launcher/launcher.h"
#include "template/workshop/parts.h"

/* What an entry costs at least, so that a flood of empty files is a bomb too. */
enum { BLOCK = 256 << 10, ENTRY_COST = 4096, ID_MAX = 65535 };

static void archive_reader_free(struct archive **reader)
{
    archive_free(TAKE(*reader));
}
#define AUTO_ARCHIVE __attribute__((cleanup(archive_reader_free)))

/* Always false. */
static bool archive_fail(struct archive *archive, Error **err)
{
    const char *text = archive_error_string(archive);
    int cause = archive_errno(archive);

    return error_set(err, ERR_INVALID, "%s%s", text ? text : "the archive is damaged",
                     cause == ENOSPC ? ": No space left on device" : "");
}

/* A tar, or with `is_raw` any bytes, in any common compression. NULL on failure. */
static struct archive *archive_reader_open(int fd, bool is_raw, Error **err)
{
    AUTO_ARCHIVE struct archive *reader = archive_read_new();

    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_format_empty(reader);
    (is_raw ? archive_read_support_format_raw : archive_read_support_format_tar)(reader);
    if (archive_read_open_fd(reader, fd, BLOCK) == ARCHIVE_OK)
        return TAKE(reader);
    archive_fail(reader, err);
    return NULL;
}

static bool climbs(const char *path)
{
    AUTO_FREE char *framed = xasprintf("/%s/", path ? path : "");
    return strstr(framed, "/../") != NULL;
}

static bool check_entry(struct archive_entry *entry, bool keeps_owner, int64_t limit, int64_t *room,
                        Error **err)
{
    const char *name = archive_entry_pathname(entry);
    int64_t size = archive_entry_size(entry);

    if (!name || climbs(name) || climbs(archive_entry_hardlink(entry)))
        return error_set(err, ERR_INVALID, "the entry \"%s\" leads out of the archive", name ?: "");
    if (keeps_owner && ((uint64_t)archive_entry_uid(entry) > ID_MAX ||
                        (uint64_t)archive_entry_gid(entry) > ID_MAX))
        return error_set(err, ERR_INVALID, "\"%s\" has an owner or a group above %d", name, ID_MAX);
    if (size < 0 || size > *room || (*room -= MAX_OF(size, ENTRY_COST)) < 0)
        return workshop_refuse_size(limit, err);
    return true;
}

/* *entry is NULL at the end. */
static bool next_entry(struct archive *reader, struct archive_entry **entry, Error **err)
{
    int result = archive_read_next_header(reader, entry);

    if (result == ARCHIVE_EOF)
        *entry = NULL;
    return result == ARCHIVE_EOF || result == ARCHIVE_OK || result == ARCHIVE_WARN ||
           archive_fail(reader, err);
}

bool archive_inspect(int fd, int64_t limit, int64_t *room, Error **err)
{
    AUTO_ARCHIVE struct archive *reader = archive_reader_open(fd, false, err);
    struct archive_entry *entry;

    while (reader && next_entry(reader, &entry, err)) {
        if (!entry)
            return true;
        if (!check_entry(entry, true, limit, room, err))
            break;
    }
    return false;
}

static bool extract_all(struct archive *reader, struct archive *writer, bool is_root, int64_t limit,
                        Error **err)
{
    struct archive_entry *entry;

    for (int64_t room = limit; next_entry(reader, &entry, err);) {
        if (!entry)
            return archive_write_close(writer) == ARCHIVE_OK || archive_fail(writer, err);
        if (!check_entry(entry, is_root, limit, &room, err))
            return false;
        if (archive_entry_filetype(entry) == AE_IFCHR || archive_entry_filetype(entry) == AE_IFBLK)
            continue;
        if (archive_read_extract2(reader, entry, writer) != ARCHIVE_OK)
            return archive_fail(reader, err) ||
                   error_wrap(err, "%s", archive_entry_pathname(entry));
    }
    return false;
}

bool archive_extract(int fd, const char *directory, bool is_root, int64_t limit, Error **err)
{
    const int safe = ARCHIVE_EXTRACT_SECURE_SYMLINKS | ARCHIVE_EXTRACT_SECURE_NODOTDOT |
                     ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS;
    const int exact =
        ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR;
    AUTO_ARCHIVE struct archive *reader = archive_reader_open(fd, false, err);
    AUTO_ARCHIVE struct archive *writer = archive_write_disk_new();

    if (!reader)
        return false;
    if (mkdir(directory, 0755) < 0 || chdir(directory) < 0)
        return error_errno(err, "make %s", directory);
    archive_write_disk_set_options(writer, safe | (is_root ? exact : 0));
    return extract_all(reader, writer, is_root, limit, err) &&
           (chdir(WORKSHOP_DIR) == 0 || error_errno(err, "leave %s", directory));
}

bool archive_expand(int from, int to, int64_t limit, Error **err)
{
    AUTO_ARCHIVE struct archive *reader = archive_reader_open(from, true, err);
    AUTO_FREE uint8_t *block = xcalloc(1, BLOCK);
    struct archive_entry *entry;

    if (!reader || !next_entry(reader, &entry, err))
        return false;
    for (int64_t room = limit, got; entry && (got = archive_read_data(reader, block, BLOCK));) {
        if (got < 0)
            return archive_fail(reader, err);
        if ((room -= got) < 0)
            return workshop_refuse_size(limit, err);
        if (!fd_write_all(to, block, (size_t)got, err))
            return false;
    }
    return true;
}
