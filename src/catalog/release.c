#include "catalog/release.h"

#include <archive.h>
#include <archive_entry.h>
#include <ctype.h>
#include <string.h>

#include "catalog/download.h"

enum {
    CHECKSUM_BYTES_MAX = 4 * KIB,
    ARCHIVE_BYTES_MAX = 256 * MIB,
    UNPACKED_BYTES_MAX = 1 * GIB,
    MEMBERS_MAX = 1000,
    BLOCK_BYTES = 64 * KIB,
};

bool release_parse_digest(const char *text, Digest *out)
{
    AUTO_FREE char *lower = xstrdup(text);

    for (char *digit = lower; *digit; digit++)
        *digit = (char)tolower((unsigned char)*digit);
    return digest_parse(lower, out);
}

bool release_read_checksum(const char *text, Digest *out, Error **err)
{
    AUTO_FREE char *word = xstrndup(text, strcspn(text, " \t\r\n"));
    return release_parse_digest(word, out) ||
           error_set(err, ERR_INVALID, "it does not start with a SHA-256 digest");
}

static void reader_free(struct archive **reader)
{
    archive_read_free(*reader);
}

static bool unreadable(struct archive *reader, Error **err)
{
    const char *cause = archive_error_string(reader);
    return error_set(err, ERR_INVALID, "the archive cannot be read: %s", cause ? cause : "damaged");
}

static bool read_member(struct archive *reader, struct archive_entry *entry, Buffer *out,
                        Error **err)
{
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))
        return error_set(err, ERR_INVALID, "the program in the archive is not a regular file");
    for (la_ssize_t got;
         (got = archive_read_data(reader, buffer_reserve(out, BLOCK_BYTES), BLOCK_BYTES)) != 0;) {
        if (got < 0)
            return unreadable(reader, err);
        buffer_commit(out, (size_t)got);
        if (out->len > FIRECRACKER_BYTES_MAX)
            return error_set(err, ERR_TOO_LARGE,
                             "the program in the archive is larger than %lld MiB",
                             FIRECRACKER_BYTES_MAX / MIB);
    }
    return true;
}

bool release_extract(Bytes archive, const char *member, Buffer *out, Error **err)
{
    __attribute__((cleanup(reader_free))) struct archive *reader = archive_read_new();
    struct archive_entry *entry;

    if (!reader)
        abort();
    archive_read_support_filter_gzip(reader);
    archive_read_support_format_tar(reader);
    if (archive_read_open_memory(reader, archive.data, archive.len) != ARCHIVE_OK)
        return unreadable(reader, err);

    for (int members = 0; members < MEMBERS_MAX; members++) {
        int status = archive_read_next_header(reader, &entry);
        if (status == ARCHIVE_EOF)
            return error_set(err, ERR_INVALID, "the archive has no %s", member);
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return unreadable(reader, err);
        /* Before the member is skipped, which takes unpacking it. */
        if (archive_entry_size(entry) > UNPACKED_BYTES_MAX - archive_filter_bytes(reader, 0))
            return error_set(err, ERR_TOO_LARGE, "the archive unpacks to more than %lld MiB",
                             UNPACKED_BYTES_MAX / MIB);

        const char *name = archive_entry_pathname(entry);
        if (name && (text_equal(name, member) || text_equal(text_after(name, "./"), member)))
            return read_member(reader, entry, out, err);
    }
    return error_set(err, ERR_TOO_LARGE, "the archive has more than %d members", MEMBERS_MAX);
}

static bool fetch_checksum(const char *archive_url, Digest *out, Error **err)
{
    AUTO_FREE char *url = xasprintf("%s.sha256.txt", archive_url);
    AUTO_BUFFER Buffer text = { 0 };

    return download(url, CHECKSUM_BYTES_MAX, &text, err) &&
           (release_read_checksum(buffer_text(&text), out, err) || error_wrap(err, "%s", url));
}

bool release_fetch(const char *base_url, Version version, const Digest *pin, Buffer *program,
                   Error **err)
{
    size_t base_len = strlen(base_url);

    if (!text_after(base_url, "https://") && !text_after(base_url, "http://"))
        return error_set(err, ERR_INVALID, "\"%s\" is not an http:// or https:// URL", base_url);
    while (base_url[base_len - 1] == '/')
        base_len--;

    AUTO_FREE char *tag = xasprintf("v%d.%d.%d", version.major, version.minor, version.patch);
    AUTO_FREE char *url =
        xasprintf("%.*s/%s/firecracker-%s-x86_64.tgz", (int)base_len, base_url, tag, tag);
    AUTO_FREE char *member = xasprintf("release-%s-x86_64/firecracker-%s-x86_64", tag, tag);
    AUTO_BUFFER Buffer archive = { 0 };
    Digest wanted = pin ? *pin : (Digest){ 0 };

    if ((!pin && !fetch_checksum(url, &wanted, err)) ||
        !download(url, ARCHIVE_BYTES_MAX, &archive, err))
        return false;
    Digest actual = digest_of(buffer_bytes(&archive));
    if (!text_equal(actual.hex, wanted.hex))
        return error_set(err, ERR_PRECONDITION, "%s has the SHA-256 %s, and %s is %s", url,
                         actual.hex, pin ? "--sha256" : "its published checksum", wanted.hex);
    return release_extract(buffer_bytes(&archive), member, program, err) ||
           error_wrap(err, "%s", url);
}
