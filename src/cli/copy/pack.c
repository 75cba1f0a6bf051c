#include "cli/copy/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "cli/terminal.h"

enum { PIECE = 128 * KIB };

bool packer_open(Packer *packer, const char *source, bool follows, Error **err)
{
    char *const roots[] = { (char *)source, NULL };

    packer->file = -1;
    packer->source_len = strlen(source);
    tar_writer_open(&packer->writer);
    packer->walk =
        fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | (follows ? FTS_COMFOLLOW : 0), NULL);
    return packer->walk || error_errno(err, "open %s", source);
}

void packer_free(Packer *packer)
{
    if (packer->walk) {
        fd_close(&packer->file);
        fts_close(TAKE(packer->walk));
    }
    tar_writer_free(&packer->writer);
}

static bool open_file(Packer *packer, struct stat *status, Error **err)
{
    const char *path = packer->current->fts_path;
    int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | (packer->current->fts_level ? O_NOFOLLOW : 0);

    packer->file = open(path, flags);
    if (packer->file < 0 || fstat(packer->file, status) < 0)
        return error_errno(err, "read %s", path);
    packer->left = status->st_size;
    return S_ISREG(status->st_mode) ||
           error_set(err, ERR_CONFLICT, "%s changed while it was read", path);
}

static bool add_entry(Packer *packer, FTSENT *entry, Error **err)
{
    const char *below = entry->fts_level ? entry->fts_path + packer->source_len : "";
    const char *name = entry->fts_level ? below + strspn(below, "/") : packer->top_name;
    char link[PATH_MAX] = "";

    if (entry->fts_level && packer->ignores && ignores_exclude(packer->ignores, name)) {
        if (entry->fts_info == FTS_D && !ignores_may_spare(packer->ignores, name))
            fts_set(packer->walk, entry, FTS_SKIP);
        return true;
    }
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS) {
        errno = entry->fts_errno;
        return error_errno(err, "read %s", entry->fts_path);
    }
    if (entry->fts_info == FTS_DP || !name)
        return true;
    if (entry->fts_info == FTS_DEFAULT || entry->fts_info == FTS_DC) {
        meter_clear(packer->meter);
        say("skipped %s: %s", entry->fts_path,
            entry->fts_info == FTS_DC ? "it contains itself" : "a device, pipe or socket");
        return true;
    }
    struct stat status = *entry->fts_statp;
    packer->current = entry;
    if (S_ISLNK(status.st_mode) && readlink(entry->fts_path, link, sizeof link - 1) < 0)
        return error_errno(err, "read %s", entry->fts_path);
    return (!S_ISREG(status.st_mode) || open_file(packer, &status, err)) &&
           tar_writer_begin(&packer->writer, name, &status, *link ? link : NULL, err);
}

static bool add_content(Packer *packer, Error **err)
{
    static uint8_t piece[PIECE];
    ssize_t got = read(packer->file, piece, (size_t)MIN_OF(packer->left, (off_t)sizeof piece));

    if (got < 0)
        return error_errno(err, "read %s", packer->current->fts_path);
    if (got == 0)
        return error_set(err, ERR_CONFLICT, "%s shrank while it was read",
                         packer->current->fts_path);
    packer->left -= got;
    meter_add(packer->meter, (uint64_t)got);
    return tar_writer_add(&packer->writer, (Bytes){ piece, (size_t)got }, err);
}

static bool step(Packer *packer, Error **err)
{
    if (packer->left)
        return add_content(packer, err);
    fd_close(&packer->file);

    errno = 0;
    FTSENT *entry = fts_read(packer->walk);
    if (entry)
        return add_entry(packer, entry, err);
    if (errno)
        return error_errno(err, "list the files");
    packer->has_ended = true;
    return tar_writer_end(&packer->writer, err);
}

ssize_t packer_read(uint8_t *out, size_t size, void *context, Error **err)
{
    Packer *packer = context;
    Buffer *ready = &packer->writer.out;

    if (packer->taken == ready->len) {
        packer->taken = 0;
        buffer_truncate(ready, 0);
        while (ready->len < PIECE && !packer->has_ended) {
            if (!step(packer, err))
                return -1;
        }
    }
    size_t len = MIN_OF(size, ready->len - packer->taken);
    if (len)
        memcpy(out, ready->data + packer->taken, len);
    packer->taken += len;
    return (ssize_t)len;
}
