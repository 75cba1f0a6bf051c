/* What is written where follows from the paths that were typed, never from a name in a reply. */
#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "cli/copy/paths.h"
#include "cli/copy/place.h"
#include "cli/copy/unpack.h"

typedef struct {
    const Copy *copy;
    GuestFile source;
    Meter meter;
    int dir;
    const char *name; /* in that directory, or at the top of the tar that is printed */
    TarWriter writer;
} Download;

static void download_free(Download *download)
{
    guest_file_free(&download->source);
    meter_clear(&download->meter);
    tar_writer_free(&download->writer);
}
#define AUTO_DOWNLOAD __attribute__((cleanup(download_free)))

static bool download_begin(Download *download, Error **err)
{
    const Copy *copy = download->copy;
    const struct stat *status = &download->source.status;
    bool wants_directory = path_means_directory(copy->guest);

    download->meter = meter_begin(copy->guest, copy->quiet);
    if (!guest_stat(copy, copy->guest, copy->follows || wants_directory, &download->source, err))
        return false;
    if (wants_directory && !S_ISDIR(status->st_mode))
        return error_set(err, ERR_CONFLICT, "%s is not a directory", download->source.path);
    download->meter.total = S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0;
    return (status->st_mode & S_IFMT) ||
           error_set(err, ERR_INVALID, "%s is a device, pipe or socket", copy->guest);
}

static bool fetch(Download *download, BodyReader *reader, Error **err)
{
    const char *route = S_ISDIR(download->source.status.st_mode) ? "archive" : "content";
    AUTO_FREE char *url = guest_url(download->copy, route, download->source.path);
    AUTO_REPLY Reply reply = { 0 };

    return client_send(download->copy->client,
                       (Transfer){ "GET", url, .reader = reader, .context = download }, &reply,
                       err);
}

static bool store_file(Body *body, void *context, Error **err)
{
    Download *download = context;
    const struct stat *status = &download->source.status;
    AUTO_NEW_FILE NewFile file = NEW_FILE(download->dir, download->name);
    Bytes piece;

    if (!new_file_open(&file, err))
        return false;
    while (body_read(body, &piece, err) && fd_write_all(file.fd, piece.data, piece.len, err)) {
        if (!piece.len)
            return new_file_finish(&file, status->st_mode, status->st_mtim, err);
        meter_add(&download->meter, piece.len);
    }
    return false;
}

static bool store_tree(Body *body, void *context, Error **err)
{
    Download *download = context;
    AUTO_TAR_INPUT TarInput reader = { .body = body, .meter = &download->meter };

    return tar_input_open(&reader, err) &&
           unpack_archive(&reader, download->dir, download->name, err);
}

static bool store(Download *download, int dir, const char *name, Error **err)
{
    const GuestFile *source = &download->source;

    download->dir = dir;
    download->name = name;
    if (source->link)
        return place_symlink(dir, name, source->link, source->status.st_mtim, err);
    return fetch(download, S_ISDIR(source->status.st_mode) ? store_tree : store_file, err);
}

bool host_target_open(HostTarget *target, const char *path, Error **err)
{
    AUTO_FREE char *parent = path_parent(path);

    *target = (HostTarget){ -1, .must_be_directory = path_means_directory(path) };
    if (target->must_be_directory)
        target->parent = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    target->name = target->parent >= 0 ? xstrdup(".") : path_last(path);
    if (target->parent < 0)
        target->parent = file_open(AT_FDCWD, parent, O_PATH | O_DIRECTORY, err);
    return target->parent >= 0;
}

void host_target_free(HostTarget *target)
{
    fd_close(&target->parent);
    free(TAKE(target->name));
}

bool copy_out(const Copy *copy, const HostTarget *target, Error **err)
{
    AUTO_DOWNLOAD Download download = { .copy = copy };
    AUTO_FREE char *name = path_last(copy->guest);
    struct stat found = { 0 };

    if (!download_begin(&download, err))
        return false;
    bool is_tree = S_ISDIR(download.source.status.st_mode);
    if (fstatat(target->parent, target->name, &found, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return error_errno(err, "%s", copy->host);
    /* An earlier copy may have put it there. */
    if (S_ISLNK(found.st_mode) && !download.source.link)
        return error_set(err, ERR_CONFLICT,
                         "%s is a symbolic link; end it with / to copy into its directory",
                         copy->host);
    if (!S_ISDIR(found.st_mode) && !is_tree && target->must_be_directory)
        return error_set(err, ERR_NOT_FOUND, "there is no directory %s", copy->host);
    if (!S_ISDIR(found.st_mode) || (is_tree && (copy->exact || path_means_contents(copy->guest))))
        return store(&download, target->parent, target->name, err);

    AUTO_CLOSE int dir =
        file_open(target->parent, target->name, O_PATH | O_DIRECTORY | O_NOFOLLOW, err);
    return dir >= 0 && store(&download, dir, name, err);
}

static bool print_written(Download *download, Error **err)
{
    Buffer *out = &download->writer.out;
    bool written = fd_write_all(STDOUT_FILENO, out->data, out->len, err);

    buffer_truncate(out, 0);
    return written || error_wrap(err, "standard output");
}

static bool print_file(Body *body, void *context, Error **err)
{
    Download *download = context;
    Bytes piece;

    while (body_read(body, &piece, err)) {
        if (!piece.len)
            return download->meter.done == download->meter.total ||
                   error_set(err, ERR_CONFLICT, "the file shrank while it was read");
        meter_add(&download->meter, piece.len);
        if (!tar_writer_add(&download->writer, piece, err) || !print_written(download, err))
            break;
    }
    return false;
}

static char *name_under_top(const Download *download, const char *name, Error **err)
{
    AUTO_FREE char *clean = tar_clean_name(name, err);
    return clean ? path_join(download->name, clean) : NULL;
}

static bool print_entry(Download *download, TarInput *reader, struct archive_entry *entry,
                        Error **err)
{
    static uint8_t piece[128 * KIB];
    const char *hard_link = archive_entry_hardlink(entry);
    struct stat status = *archive_entry_stat(entry);
    AUTO_FREE char *name = name_under_top(download, archive_entry_pathname(entry), err);
    AUTO_FREE char *link = NULL;

    if (!name || (hard_link && !(link = name_under_top(download, hard_link, err))))
        return false;
    if (hard_link)
        status.st_mode = S_IFREG | archive_entry_perm(entry);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode))
        return true;
    if (!tar_writer_begin(&download->writer, name, &status,
                          link ? link : archive_entry_symlink(entry), err))
        return false;
    while (print_written(download, err)) {
        la_ssize_t got = archive_read_data(reader->archive, piece, sizeof piece);
        if (got <= 0)
            return got == 0 || tar_input_fail(reader, err);
        if (!tar_writer_add(&download->writer, (Bytes){ piece, (size_t)got }, err))
            break;
    }
    return false;
}

static bool print_tree(Body *body, void *context, Error **err)
{
    Download *download = context;
    AUTO_TAR_INPUT TarInput reader = { .body = body, .meter = &download->meter };
    struct archive_entry *entry;

    if (!tar_input_open(&reader, err))
        return false;
    while (tar_input_next(&reader, &entry, err)) {
        if (!entry)
            return true;
        if (!print_entry(download, &reader, entry, err))
            break;
    }
    return false;
}

bool copy_out_as_tar(const Copy *copy, Error **err)
{
    AUTO_FREE char *name = path_means_contents(copy->guest) ? xstrdup(".") : path_last(copy->guest);
    AUTO_DOWNLOAD Download download = { .copy = copy, .name = name };
    const GuestFile *source = &download.source;

    tar_writer_open(&download.writer);
    if (!download_begin(&download, err))
        return false;
    bool printed =
        S_ISDIR(source->status.st_mode)
            ? fetch(&download, print_tree, err)
            : tar_writer_begin(&download.writer, name, &source->status, source->link, err) &&
                  (source->link || fetch(&download, print_file, err));
    return printed && tar_writer_end(&download.writer, err) && print_written(&download, err);
}
