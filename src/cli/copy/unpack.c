#include "cli/copy/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>

#include "base/file.h"
#include "cli/copy/place.h"
#include "cli/terminal.h"

#define MEMORY_MAX (256 * MIB)

enum { MEMORY_PER_ENTRY = 64, SKIPS_TOLD = 10 };

/* Its mode and time are set last, since filling it needs the one and changes the other. */
typedef struct NewDirectory {
    struct NewDirectory *earlier;
    char *path;
    mode_t mode;
    struct timespec modified;
} NewDirectory;

typedef struct {
    TarInput *reader;
    int root;
    bool root_is_new;
    int last_parent; /* neighbours follow each other */
    char *last_parent_path;
    NewDirectory *directories;
    void *own_files; /* a search tree of inode numbers */
    size_t memory;
    size_t skipped;
} Unpacker;

static bool remember(Unpacker *unpacker, size_t bytes, Error **err)
{
    unpacker->memory += MEMORY_PER_ENTRY + bytes;
    return unpacker->memory <= MEMORY_MAX ||
           error_set(err, ERR_TOO_LARGE, "the archive has too many entries to track in %lld MiB",
                     MEMORY_MAX / MIB);
}

static int open_child(int dir, const char *name, Error **err)
{
    int child = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (child < 0 && (errno == ENOTDIR || errno == ELOOP))
        error_fill(err, ERR_CONFLICT, "\"%s\" is a file or a symbolic link, not a directory", name);
    else if (child < 0)
        error_fill_errno(err, "open %s", name);
    return child;
}

/* The directory at the first `len` bytes of a clean path. */
static int walk(const Unpacker *unpacker, const char *path, size_t len, bool makes, Error **err)
{
    AUTO_FREE char *copy = xstrndup(path, len);
    AUTO_CLOSE int dir = open_child(unpacker->root, ".", err);

    for (char *rest = len ? copy : NULL, *part; dir >= 0 && (part = strsep(&rest, "/"));) {
        if (makes && mkdirat(dir, part, 0755) < 0 && errno != EEXIST) {
            error_fill_errno(err, "make %s", part);
            return -1;
        }
        int child = open_child(dir, part, err);
        close(dir);
        dir = child;
    }
    return fd_take(&dir);
}

static size_t parent_len(const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');

    *name = slash ? slash + 1 : path;
    return slash ? (size_t)(slash - path) : 0;
}

/* Borrowed until the next call. */
static int parent_of(Unpacker *unpacker, const char *path, const char **name, Error **err)
{
    AUTO_FREE char *parent = xstrndup(path, parent_len(path, name));

    if (unpacker->last_parent < 0 || !text_equal(parent, unpacker->last_parent_path)) {
        fd_close(&unpacker->last_parent);
        unpacker->last_parent = walk(unpacker, parent, strlen(parent), true, err);
        free(unpacker->last_parent_path);
        unpacker->last_parent_path = TAKE(parent);
    }
    return unpacker->last_parent;
}

static struct timespec time_of(struct archive_entry *entry)
{
    return (struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
}

static bool note_directory(Unpacker *unpacker, const char *path, struct archive_entry *entry,
                           Error **err)
{
    NewDirectory *directory = xcalloc(1, sizeof *directory);

    *directory =
        (NewDirectory){ unpacker->directories, xstrdup(path),
                        archive_entry_perm(entry) & (ACCESSPERMS | S_ISVTX), time_of(entry) };
    unpacker->directories = directory;
    return remember(unpacker, strlen(path), err);
}

static bool take_directory(Unpacker *unpacker, int dir, const char *name, const char *path,
                           struct archive_entry *entry, Error **err)
{
    if (mkdirat(dir, name, 0700) == 0)
        return note_directory(unpacker, path, entry, err);
    if (errno != EEXIST)
        return error_errno(err, "make the directory");
    AUTO_CLOSE int existing = open_child(dir, name, err);
    return existing >= 0;
}

static int compare_inodes(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static bool write_content(TarInput *reader, int fd, int64_t size, Error **err)
{
    const void *data;
    size_t len;
    la_int64_t offset;
    int64_t end = 0;
    int result;

    while ((result = archive_read_data_block(reader->archive, &data, &len, &offset)) ==
           ARCHIVE_OK) {
        if (!fd_pwrite_all(fd, data, len, offset, err))
            return false;
        end = offset + (int64_t)len;
    }
    if (result != ARCHIVE_EOF)
        return tar_input_fail(reader, err);
    /* A sparse file may end in a hole. */
    return end == size || ftruncate(fd, size) == 0 || error_errno(err, "set the size");
}

static bool take_file(Unpacker *unpacker, int dir, const char *name, struct archive_entry *entry,
                      Error **err)
{
    AUTO_NEW_FILE NewFile file = NEW_FILE(dir, name);
    struct stat status;

    if (!remember(unpacker, 0, err) || !new_file_open(&file, err) ||
        !write_content(unpacker->reader, file.fd, archive_entry_size(entry), err))
        return false;
    if (fstat(file.fd, &status) < 0)
        return error_errno(err, "inspect");
    if (!tsearch((void *)(uintptr_t)status.st_ino, &unpacker->own_files, compare_inodes))
        abort();
    return new_file_finish(&file, archive_entry_perm(entry), time_of(entry), err);
}

static bool take_hard_link(Unpacker *unpacker, int dir, const char *name, const char *target,
                           Error **err)
{
    AUTO_FREE char *path = tar_clean_name(target, err);
    const char *from_name;
    struct stat status;

    if (!path)
        return false;
    AUTO_CLOSE int from = walk(unpacker, path, parent_len(path, &from_name), false, err);
    if (from < 0)
        return false;
    if (fstatat(from, from_name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode) ||
        !tfind((void *)(uintptr_t)status.st_ino, &unpacker->own_files, compare_inodes))
        return error_set(err, ERR_INVALID,
                         "refused a hard link to \"%s\", which is no file of this archive", target);
    return place_hard_link(dir, name, from, from_name, err);
}

static bool take_top(Unpacker *unpacker, struct archive_entry *entry, Error **err)
{
    bool is_new = unpacker->root_is_new;

    if (archive_entry_filetype(entry) != AE_IFDIR || archive_entry_hardlink(entry))
        return error_set(err, ERR_INVALID, "refused to replace the target itself");
    unpacker->root_is_new = false;
    return !is_new || note_directory(unpacker, "", entry, err);
}

static bool take_entry(Unpacker *unpacker, const char *path, struct archive_entry *entry,
                       Error **err)
{
    const char *hard_link = archive_entry_hardlink(entry);
    const char *symlink = archive_entry_symlink(entry);
    mode_t type = archive_entry_filetype(entry);
    const char *name;

    if (!*path)
        return take_top(unpacker, entry, err);
    if (!hard_link && type != AE_IFDIR && type != AE_IFREG && type != AE_IFLNK) {
        meter_clear(unpacker->reader->meter);
        if (unpacker->skipped++ < SKIPS_TOLD)
            say("skipped %s: a device, pipe or socket", path);
        return true;
    }
    int dir = parent_of(unpacker, path, &name, err);
    if (dir < 0)
        return false;
    if (hard_link)
        return take_hard_link(unpacker, dir, name, hard_link, err);
    if (type == AE_IFDIR)
        return take_directory(unpacker, dir, name, path, entry, err);
    if (type == AE_IFLNK)
        return place_symlink(dir, name, symlink ? symlink : "", time_of(entry), err);
    return take_file(unpacker, dir, name, entry, err);
}

static bool take_entries(Unpacker *unpacker, Error **err)
{
    struct archive_entry *entry;

    while (tar_input_next(unpacker->reader, &entry, err)) {
        if (!entry)
            return true;
        AUTO_FREE char *path = tar_clean_name(archive_entry_pathname(entry), err);
        if (!path)
            return false;
        if (!take_entry(unpacker, path, entry, err))
            return error_wrap(err, "%s", *path ? path : ".");
    }
    return false;
}

static bool finish_directory(const Unpacker *unpacker, const NewDirectory *directory, Error **err)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, directory->modified };
    AUTO_CLOSE int dir = walk(unpacker, directory->path, strlen(directory->path), false, err);

    if (dir < 0)
        return false;
    if (futimens(dir, times) < 0 ||
        (fchmod(dir, directory->mode) < 0 && errno != EPERM && errno != ENOTSUP))
        return error_errno(err, "set the mode and time of ./%s", directory->path);
    return true;
}

static void keep_key(void *key)
{
    (void)key;
}

bool unpack_archive(TarInput *reader, int parent, const char *name, Error **err)
{
    Unpacker unpacker = { reader, .root_is_new = mkdirat(parent, name, 0755) == 0,
                          .last_parent = -1 };

    if (!unpacker.root_is_new && errno != EEXIST)
        return error_errno(err, "make %s", name);
    AUTO_CLOSE int root = unpacker.root = open_child(parent, name, err);
    bool done = root >= 0 && take_entries(&unpacker, err);

    while (unpacker.directories) {
        AUTO_FREE NewDirectory *directory = unpacker.directories;
        done = finish_directory(&unpacker, directory, done ? err : NULL) && done;
        unpacker.directories = directory->earlier;
        free(directory->path);
    }
    if (unpacker.skipped > SKIPS_TOLD)
        say("skipped %zu more", unpacker.skipped - SKIPS_TOLD);
    tdestroy(unpacker.own_files, keep_key);
    fd_close(&unpacker.last_parent);
    free(unpacker.last_parent_path);
    return done;
}
