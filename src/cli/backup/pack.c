#include <archive.h>
#include <archive_entry.h>
#include <errno.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/backup/archive.h"
#include "cli/interrupt.h"

#define CHUNK MIB

typedef struct {
    struct archive *archive;
    struct archive_entry *entry;
    Tally tally;
    uint8_t *chunk;
    int output;
    Error *failure; /* of a write */
} Packer;

/* Unlike libarchive's own, it ends at a signal, and pads nothing. */
static la_ssize_t write_block(struct archive *archive, void *context, const void *data, size_t len)
{
    Packer *packer = context;

    (void)archive;
    while (!packer->failure && interrupt_check(&packer->failure)) {
        ssize_t wrote = write(packer->output, data, len);
        if (wrote >= 0)
            return wrote;
        if (errno != EINTR)
            error_fill_errno(&packer->failure, "write the backup");
    }
    return -1;
}

static bool fail(Packer *packer, Error **err)
{
    return packer->failure ? error_copy(err, packer->failure)
                           : error_set(err, ERR_INTERNAL, "write the backup: %s",
                                       archive_error_string(packer->archive) ?: "unknown error");
}

static void describe(Packer *packer, const char *path, const char *link, int64_t size)
{
    const FileRule *rule = backup_rule(path);
    struct archive_entry *entry = archive_entry_clear(packer->entry);

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, AE_IFREG | (rule ? rule->mode : 0600));
    archive_entry_set_size(entry, size);
    archive_entry_set_mtime(entry, clock_wall() / SECOND, 0);
    if (link)
        archive_entry_set_hardlink(entry, link);
    tally_member(&packer->tally, path, link, size);
}

static bool begin(Packer *packer, Error **err)
{
    return archive_write_header(packer->archive, packer->entry) == ARCHIVE_OK || fail(packer, err);
}

static bool put(Packer *packer, Bytes data, Error **err)
{
    return archive_write_data(packer->archive, data.data, data.len) == (la_ssize_t)data.len ||
           fail(packer, err);
}

static bool pack_bytes(Packer *packer, const char *path, Bytes content, Error **err)
{
    describe(packer, path, NULL, (int64_t)content.len);
    tally_data(&packer->tally, 0, content);
    return begin(packer, err) && put(packer, content, err);
}

/* Appends the start and the end of each run of data. An empty run at the end closes the list. */
static bool map_data(Packer *packer, const Pin *pin, Buffer *runs, Error **err)
{
    for (off_t start = 0, end = 0;; start = end) {
        if (!sparse_next_data(pin->fd, &start, pin->size, &end, err))
            return false;
        buffer_add(runs, (off_t[]){ start, end }, 2 * sizeof(off_t));
        if (end - start < pin->size && (start < end || runs->len == 2 * sizeof(off_t)))
            archive_entry_sparse_add_entry(packer->entry, start, end - start);
        if (start == end)
            return true;
    }
}

static bool pack_file(Packer *packer, const Pin *pin, Error **err)
{
    AUTO_BUFFER Buffer runs = { 0 };
    off_t offset = 0;

    describe(packer, pin->path, NULL, pin->size);
    if (!map_data(packer, pin, &runs, err) || !begin(packer, err))
        return false;
    const off_t *edges = (const off_t *)runs.data;
    for (size_t i = 0; i < runs.len / sizeof *edges; i++) {
        /* libarchive wants to be given a hole's bytes too, and does not look at them. */
        bool is_data = i % 2 == 1;
        while (offset < edges[i]) {
            Bytes piece = { packer->chunk, (size_t)MIN_OF(edges[i] - offset, CHUNK) };
            if (is_data && !fd_pread_all(pin->fd, packer->chunk, piece.len, offset, err))
                return false;
            if (is_data)
                tally_data(&packer->tally, offset, piece);
            if (!put(packer, piece, err))
                return false;
            offset += (off_t)piece.len;
        }
    }
    return true;
}

static bool pack_pin(Packer *packer, const Pin *pin, int spool, Error **err)
{
    if (pin->link) {
        describe(packer, pin->path, pin->link, 0);
        return begin(packer, err);
    }
    if (pin->fd >= 0)
        return pack_file(packer, pin, err);
    return fd_pread_all(spool, packer->chunk, (size_t)pin->size, pin->spooled_at, err) &&
           pack_bytes(packer, pin->path, (Bytes){ packer->chunk, (size_t)pin->size }, err);
}

static bool pack_all(Packer *packer, const json_t *header, Pins *pins, Error **err)
{
    struct archive *archive = packer->archive;
    AUTO_FREE char *text = json_compact(header);

    if (archive_write_set_format_pax_restricted(archive) != ARCHIVE_OK ||
        archive_write_add_filter_zstd(archive) != ARCHIVE_OK ||
        archive_write_set_filter_option(archive, NULL, "compression-level", "1") != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(archive, 0) != ARCHIVE_OK ||
        archive_write_open(archive, packer, NULL, write_block, NULL) != ARCHIVE_OK)
        return fail(packer, err);
    if (!pack_bytes(packer, BACKUP_HEADER, bytes_of_text(text), err))
        return false;
    for (Pin *pin = pins->items; pin < pins->items + pins->count; pin++) {
        if (!pack_pin(packer, pin, pins->spool, err))
            return error_wrap(err, "%s", pin->path);
        fd_close(&pin->fd);
    }
    Checksum checksum = hasher_result(packer->tally.hasher);
    return pack_bytes(packer, BACKUP_CHECKSUM, bytes_of_text(checksum.text), err) &&
           ((archive_write_close(archive) == ARCHIVE_OK && !packer->failure) || fail(packer, err));
}

bool backup_pack(int output, const json_t *header, Pins *pins, Error **err)
{
    AUTO_HASHER Hasher *hasher = hasher_new();
    AUTO_FREE uint8_t *chunk = xcalloc(CHUNK, 1);
    Packer packer = {
        archive_write_new(), archive_entry_new(), { hasher, 0 }, chunk, output, NULL
    };

    bool packed = pack_all(&packer, header, pins, err);
    /* Or libarchive would pad the member that it was at, and end the archive. */
    if (!packer.failure)
        error_fill(&packer.failure, ERR_INTERNAL, "the backup has ended");
    archive_write_free(packer.archive);
    archive_entry_free(packer.entry);
    error_clear(&packer.failure);
    return packed;
}
