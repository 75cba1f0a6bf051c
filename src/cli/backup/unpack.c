#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "cli/backup/archive.h"
#include "cli/interrupt.h"
#include "volume/volume.h"

#define BLOCK (256 * KIB)
/* The disk volume is grown ahead of the disks, by this much at a time. */
#define VOLUME_STEP (128 * MIB)
#define SMALL_MEMBER_MAX (4 * KIB)

typedef struct {
    struct archive *archive;
    struct archive_entry *entry;
    Tally tally;
    uint8_t *block;
    int input;
    int state_dir;
    int64_t volume_room;
    Error *failure; /* of a read */
} Unpacker;

static la_ssize_t read_block(struct archive *archive, void *context, const void **data)
{
    Unpacker *unpacker = context;

    (void)archive;
    *data = unpacker->block;
    while (!unpacker->failure && interrupt_await(unpacker->input, &unpacker->failure)) {
        ssize_t got = read(unpacker->input, unpacker->block, BLOCK);
        if (got >= 0)
            return got;
        if (errno != EINTR && errno != EAGAIN)
            error_fill_errno(&unpacker->failure, "read the backup");
    }
    return -1;
}

static bool damaged(const char *how, Error **err)
{
    return error_set(err, ERR_PRECONDITION, "the backup is damaged or cut short: %s", how);
}

static bool fail(Unpacker *unpacker, Error **err)
{
    return unpacker->failure
               ? error_copy(err, unpacker->failure)
               : damaged(archive_error_string(unpacker->archive) ?: "it cannot be read", err);
}

/* The next member's path, or NULL. */
static const char *next_member(Unpacker *unpacker, Error **err)
{
    int status = archive_read_next_header(unpacker->archive, &unpacker->entry);

    if (status == ARCHIVE_OK)
        return archive_entry_pathname(unpacker->entry) ?: "";
    if (status == ARCHIVE_EOF && !unpacker->failure)
        damaged("it ends before its checksum", err);
    else
        fail(unpacker, err);
    return NULL;
}

static bool read_content(Unpacker *unpacker, int64_t max, Buffer *out, Error **err)
{
    int64_t size = archive_entry_size(unpacker->entry);

    if (size < 0 || size > max)
        return damaged("a member is too large for what it is", err);
    if (archive_read_data(unpacker->archive, buffer_reserve(out, (size_t)size), (size_t)size) !=
        size)
        return fail(unpacker, err);
    buffer_commit(out, (size_t)size);
    tally_data(&unpacker->tally, 0, buffer_bytes(out));
    return true;
}

static json_t *read_header(Unpacker *unpacker, Error **err)
{
    struct archive *archive = unpacker->archive;
    AUTO_BUFFER Buffer text = { 0 };

    archive_read_support_filter_zstd(archive);
    archive_read_support_format_tar(archive);
    if (archive_read_open(archive, unpacker, NULL, read_block, NULL) != ARCHIVE_OK ||
        !text_equal(next_member(unpacker, NULL), BACKUP_HEADER)) {
        if (unpacker->failure)
            error_copy(err, unpacker->failure);
        else
            error_fill(err, ERR_PRECONDITION,
                       "this is no backup of Berth's, or its start is damaged or cut short");
        return NULL;
    }
    tally_member(&unpacker->tally, BACKUP_HEADER, NULL, archive_entry_size(unpacker->entry));
    if (!read_content(unpacker, BACKUP_HEADER_MAX, &text, err))
        return NULL;

    AUTO_JSON json_t *header = json_loadb(buffer_text(&text), text.len, 0, NULL);
    long long format = json_get_int(header, "format");
    if (format < 1)
        damaged(BACKUP_HEADER " names no format", err);
    else if (format > BACKUP_FORMAT)
        error_fill(err, ERR_PRECONDITION,
                   "a newer Berth (%.32s) made the backup: it has format %lld, and this one reads "
                   "up to %d",
                   json_get_text(header, "version") ?: "?", format, BACKUP_FORMAT);
    else
        return TAKE(header);
    return NULL;
}

/* The marker is there already, so the backup's is only compared with it. */
static bool check_marker(Unpacker *unpacker, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    if (!read_content(unpacker, SMALL_MEMBER_MAX, &text, err))
        return false;
    AUTO_JSON json_t *marker = json_loadb(buffer_text(&text), text.len, 0, NULL);
    return json_get_int(marker, "format") <= STATE_FORMAT ||
           error_set(err, ERR_PRECONDITION,
                     "a newer Berth made the state directory that the backup holds");
}

static bool set_owner(int fd, const FileRule *rule, mode_t mode, Error **err)
{
    uid_t owner = rule->is_servers ? SERVICE_ID : 0;

    return (fchown(fd, owner, owner) == 0 && fchmod(fd, mode) == 0) ||
           error_errno(err, "set the owner");
}

static bool make_parents(int state_dir, const char *path, const FileRule *rule, Error **err)
{
    mode_t mode = rule->is_servers ? 0700 : 0755;

    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *parent = xstrndup(path, (size_t)(slash - path));
        if (file_exists(state_dir, parent))
            continue;
        AUTO_CLOSE int dir = dir_make(state_dir, parent, mode, err);
        if (dir < 0 || !set_owner(dir, rule, mode, err))
            return false;
    }
    return true;
}

static bool make_volume_room(Unpacker *unpacker, size_t len, Error **err)
{
    unpacker->volume_room -= (int64_t)len + PAGE_BYTES;
    if (unpacker->volume_room >= 0)
        return true;
    unpacker->volume_room = VOLUME_STEP;
    return volume_balance(unpacker->state_dir, VOLUME_STEP, err);
}

static bool write_content(Unpacker *unpacker, int file, bool is_disk, Error **err)
{
    int64_t size = archive_entry_size(unpacker->entry);

    for (;;) {
        const void *data = NULL;
        size_t len = 0;
        la_int64_t offset = 0;
        int status = archive_read_data_block(unpacker->archive, &data, &len, &offset);

        if (status == ARCHIVE_EOF)
            return ftruncate(file, size) == 0 || error_errno(err, "set the size");
        if (status != ARCHIVE_OK)
            return fail(unpacker, err);
        if (offset < 0 || offset > size || len > (uint64_t)(size - offset))
            return damaged("data lies beyond its file's end", err);
        tally_data(&unpacker->tally, offset, (Bytes){ data, len });
        if (!interrupt_check(err) || (is_disk && !make_volume_room(unpacker, len, err)) ||
            !fd_pwrite_all(file, data, len, offset, err))
            return false;
    }
}

/* No member can be a symbolic link, so no path leads anywhere but where it says. */
static bool unpack_member(Unpacker *unpacker, const char *path, Error **err)
{
    const FileRule *rule = backup_rule(path);
    const char *link = archive_entry_hardlink(unpacker->entry);
    int dir = unpacker->state_dir;

    if (!rule)
        return error_set(err, ERR_PRECONDITION, "no backup holds such a path");
    if (link ? !rule->may_be_linked || backup_rule(link) != rule
             : archive_entry_filetype(unpacker->entry) != AE_IFREG)
        return error_set(err, ERR_PRECONDITION, "no backup holds such a link or special file");
    tally_member(&unpacker->tally, path, link, archive_entry_size(unpacker->entry));
    if (text_equal(path, STATE_MARKER))
        return check_marker(unpacker, err);
    if (!make_parents(dir, path, rule, err))
        return false;
    if (link)
        return linkat(dir, link, dir, path, 0) == 0 || error_errno(err, "link it to %s", link);

    AUTO_CLOSE int file = file_open(dir, path, O_WRONLY | O_CREAT | O_EXCL, err);
    return file >= 0 && write_content(unpacker, file, text_after(path, "disks/") != NULL, err) &&
           set_owner(file, rule, rule->mode, err);
}

static bool check_end(Unpacker *unpacker, Error **err)
{
    Checksum actual = hasher_result(unpacker->tally.hasher);
    AUTO_BUFFER Buffer recorded = { 0 };

    if (!read_content(unpacker, SMALL_MEMBER_MAX, &recorded, err))
        return false;
    if (!text_equal(buffer_text(&recorded), actual.text))
        return damaged("its checksum differs", err);
    int status = archive_read_next_header(unpacker->archive, &unpacker->entry);
    if (status != ARCHIVE_EOF)
        return status == ARCHIVE_OK ? damaged("it goes on after its checksum", err)
                                    : fail(unpacker, err);
    return file_exists(unpacker->state_dir, BACKUP_RECORDS) || damaged("it has no records", err);
}

static bool unpack_members(Unpacker *unpacker, Error **err)
{
    for (const char *path; (path = next_member(unpacker, err));) {
        if (text_equal(path, BACKUP_CHECKSUM))
            return check_end(unpacker, err);
        if (!unpack_member(unpacker, path, err))
            return error_wrap(err, "%.255s", path);
    }
    return false;
}

json_t *backup_unpack(int input, int state_dir, Error **err)
{
    AUTO_HASHER Hasher *hasher = hasher_new();
    AUTO_FREE uint8_t *block = xcalloc(BLOCK, 1);
    Unpacker unpacker = { .archive = archive_read_new(),
                          .tally = { hasher, 0 },
                          .block = block,
                          .input = input,
                          .state_dir = state_dir };
    AUTO_JSON json_t *header = read_header(&unpacker, err);

    bool unpacked = header && unpack_members(&unpacker, err);
    archive_read_free(unpacker.archive);
    error_clear(&unpacker.failure);
    return unpacked ? TAKE(header) : NULL;
}
