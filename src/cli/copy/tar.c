/* In the "C" locale libarchive passes names on as bytes, with a warning where they are not ASCII.
 */
#include "cli/copy/tar.h"

#include <limits.h>
#include <string.h>

static bool fail(struct archive *archive, const char *what, Error **err)
{
    const char *cause = archive_error_string(archive);
    return error_set(err, ERR_INVALID, "%s: %s", what, cause ? cause : "it is damaged");
}

static la_ssize_t read_body(struct archive *archive, void *context, const void **data)
{
    TarInput *reader = context;
    Bytes piece;

    (void)archive;
    if (reader->failure || !body_read(reader->body, &piece, &reader->failure))
        return ARCHIVE_FATAL;
    meter_add(reader->meter, piece.len);
    *data = piece.data;
    return (la_ssize_t)piece.len;
}

bool tar_input_fail(TarInput *reader, Error **err)
{
    return reader->failure ? error_copy(err, reader->failure)
                           : fail(reader->archive, "read the archive", err);
}

bool tar_input_open(TarInput *reader, Error **err)
{
    if (!(reader->archive = archive_read_new()))
        abort();
    archive_read_support_format_tar(reader->archive);
    return archive_read_open(reader->archive, reader, NULL, read_body, NULL) == ARCHIVE_OK ||
           tar_input_fail(reader, err);
}

bool tar_input_next(TarInput *reader, struct archive_entry **entry, Error **err)
{
    int result = archive_read_next_header(reader->archive, entry);
    const void *rest;

    if (result == ARCHIVE_OK || result == ARCHIVE_WARN)
        return true;
    *entry = NULL;
    /* An archive that was cut between two entries looks whole. Only its body can tell. */
    while (result == ARCHIVE_EOF && read_body(reader->archive, reader, &rest) > 0) {
    }
    return (result == ARCHIVE_EOF && !reader->failure) || tar_input_fail(reader, err);
}

void tar_input_free(TarInput *reader)
{
    archive_read_free(TAKE(reader->archive));
    error_clear(&reader->failure);
}

char *tar_clean_name(const char *name, Error **err)
{
    AUTO_BUFFER Buffer clean = { 0 };

    if (!name || strlen(name) >= PATH_MAX) {
        error_fill(err, ERR_INVALID, "refused a name that is missing or over %d bytes",
                   PATH_MAX - 1);
        return NULL;
    }
    AUTO_FREE char *copy = xstrdup(name);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (*name == '/' || text_equal(part, "..")) {
            error_fill(err, ERR_INVALID, "refused \"%s\", which leads outside the target", name);
            return NULL;
        }
        if (*part && !text_equal(part, "."))
            buffer_printf(&clean, "%s%s", clean.len ? "/" : "", part);
    }
    return xstrdup(buffer_text(&clean));
}

static la_ssize_t collect(struct archive *archive, void *context, const void *data, size_t len)
{
    TarWriter *writer = context;

    (void)archive;
    /* It is being freed, and the rest of an unfinished file would be filled with zeros. */
    if (!writer->archive)
        return ARCHIVE_FATAL;
    buffer_add(&writer->out, data, len);
    return (la_ssize_t)len;
}

void tar_writer_open(TarWriter *writer)
{
    struct archive *archive = writer->archive = archive_write_new();

    if (!archive || archive_write_set_format_pax(archive) != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(archive, 0) != ARCHIVE_OK ||
        archive_write_open(archive, writer, NULL, collect, NULL) != ARCHIVE_OK)
        abort();
}

bool tar_writer_begin(TarWriter *writer, const char *name, const struct stat *status,
                      const char *link, Error **err)
{
    struct archive_entry *entry = archive_entry_new();

    if (!entry)
        abort();
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, status->st_mode & ~(mode_t)(S_ISUID | S_ISGID));
    archive_entry_set_mtime(entry, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    archive_entry_set_size(entry, S_ISREG(status->st_mode) && !link ? status->st_size : 0);
    if (link && S_ISLNK(status->st_mode))
        archive_entry_copy_symlink(entry, link);
    else if (link)
        archive_entry_copy_hardlink(entry, link);
    int result = archive_write_header(writer->archive, entry);
    archive_entry_free(entry);
    return result >= ARCHIVE_WARN || fail(writer->archive, name, err);
}

bool tar_writer_add(TarWriter *writer, Bytes data, Error **err)
{
    return archive_write_data(writer->archive, data.data, data.len) == (la_ssize_t)data.len ||
           error_set(err, ERR_INVALID, "a file grew while it was read");
}

bool tar_writer_end(TarWriter *writer, Error **err)
{
    return archive_write_close(writer->archive) == ARCHIVE_OK ||
           fail(writer->archive, "end the archive", err);
}

void tar_writer_free(TarWriter *writer)
{
    archive_write_free(TAKE(writer->archive));
    buffer_free(&writer->out);
}
