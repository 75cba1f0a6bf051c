/* Archives: from a guest and for one, in a build's context, and in a backup. */
#include <fcntl.h>
#include <sys/stat.h>

#include "agent/files/verbs.h"
#include "base/file.h"
#include "cli/backup/archive.h"
#include "cli/backup/format.h"
#include "cli/copy/unpack.h"
#include "link/tar.h"
#include "target.h"
#include "template/tar_index.h"
#include "template/workshop/parts.h"

/* Otherwise hardly any change to a header would get past its checksum. */
static Buffer with_checksums(Bytes input)
{
    Buffer copy = { 0 };

    buffer_add(&copy, input.data, input.len);
    for (size_t at = 0; at + TAR_BLOCK <= copy.len; at += TAR_BLOCK) {
        TarHeader *header = (TarHeader *)(copy.data + at);
        if (memcmp(header->magic, "ustar", 5) == 0)
            snprintf(header->checksum, sizeof header->checksum, "%06o", (int)tar_checksum(header));
    }
    return copy;
}

static void check_attributes(Bytes attributes)
{
    Bytes value;

    for (char *name; (name = tar_take_attribute(&attributes, &value));)
        free(name);
    REQUIRE(!attributes.len);
}

/* Writes again what it reads. */
static bool retell(Bytes input, size_t piece_size, Buffer *out)
{
    AUTO_TAR_READER TarReader reader = { 0 };

    for (Bytes piece; input.len && bytes_take(&input, MIN_OF(input.len, piece_size), &piece);) {
        for (TarEvent event; (event = tar_read(&reader, &piece)) != TAR_NEED_MORE;) {
            Bytes part = event == TAR_GOT_DATA ? reader.data : tar_padding(out->len);

            if (event == TAR_DAMAGED)
                return false;
            if (event != TAR_GOT_ENTRY) {
                buffer_add(out, part.data, part.len);
                continue;
            }
            REQUIRE(reader.entry.size >= 0 && strlen(reader.entry.name) <= TAR_NAME_MAX);
            check_attributes(reader.entry.attributes);
            tar_add_header(out, &reader.entry);
        }
    }
    if (tar_explain_end(&reader))
        return false;
    buffer_add(out, tar_end_marker().data, tar_end_marker().len);
    return true;
}

static bool read_entries(Bytes input)
{
    AUTO_BUFFER Buffer archive = with_checksums(input);
    AUTO_BUFFER Buffer at_once = { 0 };
    AUTO_BUFFER Buffer in_pieces = { 0 };
    AUTO_BUFFER Buffer again = { 0 };
    bool is_sound = retell(buffer_bytes(&archive), SIZE_MAX, &at_once);

    REQUIRE(is_sound == retell(buffer_bytes(&archive), 7 * piece_size_of(input), &in_pieces));
    REQUIRE(same_buffers(&at_once, &in_pieces));
    if (is_sound)
        REQUIRE(retell(buffer_bytes(&at_once), SIZE_MAX, &again) && same_buffers(&at_once, &again));
    return is_sound;
}

static bool index_context(Bytes input)
{
    AUTO_BUFFER Buffer archive = with_checksums(input);
    AUTO_CLOSE int file = file_holding(buffer_bytes(&archive));
    AUTO_TAR_INDEX TarIndex index = { 0 };

    if (!ACCEPTS(tar_index_read(file, &index, err)))
        return false;
    for (const IndexEntry *each = index.entries; each < index.entries + index.count; each++) {
        AUTO_FREE char *framed = xasprintf("/%s/", each->entry.name);
        const IndexEntry *found = tar_index_resolve(&index, each->entry.name);

        REQUIRE(!strstr(framed, "/../") && (!*each->entry.name || !strstr(framed, "//")));
        REQUIRE(each->entry.type != TAR_FILE ||
                each->offset + each->entry.size <= (int64_t)input.len);
        REQUIRE(!found || found->entry.type != TAR_SYMLINK);
        REQUIRE(tar_index_after(&index, each) <= index.entries + index.count);
    }
    return true;
}

static bool inspect_layer(Bytes input)
{
    AUTO_BUFFER Buffer archive = with_checksums(input);
    AUTO_CLOSE int file = file_holding(buffer_bytes(&archive));
    int64_t room = MIB;

    if (!ACCEPTS(archive_inspect(file, MIB, &room, err)))
        return false;
    REQUIRE(room >= 0 && room <= MIB);
    return true;
}

/* A link to the file outside would show as a second name of it. */
static void make_surroundings(void)
{
    REQUIRE(file_exists(scratch_dir(), "outside") ||
            file_replace(scratch_dir(), "outside", bytes_of_text("kept"), 0600, NULL));
}

/* Also opens each directory to its owner, so that it can be removed. */
static void check_tree(int parent, const char *name, bool is_on_host)
{
    struct stat status;

    REQUIRE(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (is_on_host) {
        REQUIRE(!(status.st_mode & (S_ISUID | S_ISGID)));
        REQUIRE(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) || S_ISDIR(status.st_mode));
    }
    if (!S_ISDIR(status.st_mode))
        return;
    REQUIRE(fchmodat(parent, name, 0700, 0) == 0);

    AUTO_CLOSE int dir = file_open(parent, name, O_RDONLY | O_DIRECTORY, NULL);
    AUTO_NAMES char **names = dir_list(dir, ".", NULL);
    REQUIRE(names);
    for (char **each = names; *each; each++)
        check_tree(dir, *each, is_on_host);
}

static void check_and_remove_target(bool is_on_host)
{
    struct stat outside;

    check_tree(scratch_dir(), "target", is_on_host);
    REQUIRE(fstatat(scratch_dir(), "outside", &outside, AT_SYMLINK_NOFOLLOW) == 0);
    REQUIRE(outside.st_mode == (S_IFREG | 0600) && outside.st_nlink == 1 && outside.st_size == 4);
    REQUIRE(tree_remove(scratch_dir(), "target", NULL));

    AUTO_NAMES char **names = dir_list(scratch_dir(), ".", NULL);
    REQUIRE(names && names[0] && !names[1]);
}

struct Body {
    Bytes rest;
};

STAND_IN(bool, body_read, Body *body, Bytes *piece, Error **err)
{
    (void)err;
    return bytes_take(&body->rest, MIN_OF(body->rest.len, 700U), piece);
}

STAND_IN(void, say, const char *format, ...)
{
    (void)format;
}

static bool unpack_copy(Bytes input)
{
    AUTO_BUFFER Buffer archive = with_checksums(input);
    Body body = { buffer_bytes(&archive) };
    Meter meter = meter_begin("", true);
    AUTO_TAR_INPUT TarInput reader = { .body = &body, .meter = &meter };

    if (!ACCEPTS(tar_input_open(&reader, err)))
        return false;
    make_surroundings();

    bool is_unpacked = ACCEPTS(unpack_archive(&reader, scratch_dir(), "target", err));
    check_and_remove_target(true);
    return is_unpacked;
}

/* These three take root. */
STAND_IN(int, mknodat, int dir, const char *name, mode_t mode, dev_t device)
{
    (void)device;
    return mkfifoat(dir, name, mode & ACCESSPERMS);
}

STAND_IN(int, fchown, int fd, uid_t user, gid_t group)
{
    (void)fd, (void)user, (void)group;
    return 0;
}

STAND_IN(bool, volume_balance, int state_dir, int64_t wanted, Error **err)
{
    (void)state_dir, (void)wanted, (void)err;
    return true;
}

static bool unpack_backup(Bytes input)
{
    AUTO_BUFFER Buffer archive = with_checksums(input);
    AUTO_CLOSE int file = file_holding(buffer_bytes(&archive));
    AUTO_CLOSE int target = dir_make(scratch_dir(), "target", 0700, NULL);
    AUTO_JSON json_t *header = NULL;

    make_surroundings();
    bool is_unpacked = ACCEPTS(header = backup_unpack(file, target, err));
    REQUIRE(!is_unpacked || file_exists(target, BACKUP_RECORDS));
    check_and_remove_target(true);
    return is_unpacked;
}

static bool unpack_in_guest(Bytes input)
{
    AUTO_BUFFER Buffer archive = with_checksums(input);
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d/target", scratch_dir());
    AUTO_BUFFER Buffer records = { 0 };

    file_record_encode(&records, &(FileRecord){ FILE_DATA, .data = buffer_bytes(&archive) });
    file_record_encode(&records, &(FileRecord){ .type = FILE_END });
    AUTO_SPEAKER Speaker host = speaker_of(buffer_bytes(&records));
    Job job = { .socket = host.fd, .request.path = path };

    make_surroundings();
    bool is_unpacked = verb_unpack(&job);
    REQUIRE(is_unpacked == !job.cause && job.totals.bytes <= input.len);
    job_finish(&job);
    check_and_remove_target(false);
    return is_unpacked;
}

static void add_entry(Buffer *out, TarType type, const char *name, const char *link,
                      const char *content)
{
    size_t size = strlen(content);

    tar_add_header(out, &(TarEntry){ type, name, link, 04755, .size = (int64_t)size });
    buffer_add_text(out, content);
    buffer_add(out, tar_padding(size).data, tar_padding(size).len);
}

static void build_archive(size_t index, Buffer *out)
{
    char long_name[120] = "";

    memset(long_name, 'n', sizeof long_name - 1);
    if (index == 0) {
        add_entry(out, TAR_DIRECTORY, "./", NULL, "");
        add_entry(out, TAR_DIRECTORY, "d", NULL, "");
        add_entry(out, TAR_FILE, "d/e/f", NULL, "text");
        add_entry(out, TAR_HARD_LINK, "g", "d/e/f", "");
    } else if (index == 1) {
        add_entry(out, TAR_SYMLINK, "up", "..", "");
        add_entry(out, TAR_SYMLINK, "out", "../outside", "");
        add_entry(out, TAR_FILE, "out", NULL, "through");
        add_entry(out, TAR_FILE, "uq/outside", NULL, "");
    } else if (index == 2) {
        add_entry(out, TAR_PAX, "pax", NULL,
                  "10 path=p\n9 size=0\n13 mtime=1.5\n8 uid=1\n8 gid=1\n14 linkpath=l\n"
                  "27 " TAR_ATTRIBUTE_KEY "user.a=bcd\n");
        add_entry(out, TAR_SYMLINK, "s", "t", "");
        add_entry(out, TAR_FIFO, long_name, NULL, "");
    } else {
        return;
    }
    buffer_add(out, tar_end_marker().data, tar_end_marker().len);
}

static void build_backup(size_t index, Buffer *out)
{
    static const char *const members[][3] = {
        { BACKUP_HEADER, NULL, "{\"format\":1}" },
        { STATE_MARKER, NULL, "{}" },
        { BACKUP_RECORDS, NULL, "" },
        { "disks/a", NULL, "disk" },
        { "data/snapshots/a/memory", NULL, "" },
        { "data/snapshots/b/memory", "data/snapshots/a/memory", "" },
    };
    AUTO_HASHER Hasher *hasher = hasher_new();
    Tally tally = { hasher, 0 };

    if (index > 0)
        return;
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        const char *const *member = members[i];
        add_entry(out, member[1] ? TAR_HARD_LINK : TAR_FILE, member[0], member[1], member[2]);
        tally_member(&tally, member[0], member[1], (int64_t)strlen(member[2]));
        tally_data(&tally, 0, bytes_of_text(member[2]));
    }
    add_entry(out, TAR_FILE, BACKUP_CHECKSUM, NULL, hasher_result(hasher).text);
    buffer_add(out, tar_end_marker().data, tar_end_marker().len);
}

const Subject target_subjects[] = {
    { "reader", read_entries, 1000, .build_sample = build_archive },
    { "index", index_context, 500, .build_sample = build_archive },
    { "copy", unpack_copy, 300, .build_sample = build_archive },
    { "upload", unpack_in_guest, 300, .build_sample = build_archive },
    { "backup", unpack_backup, 200, .build_sample = build_backup },
    { "layer", inspect_layer, 300, .build_sample = build_archive },
    { 0 },
};
