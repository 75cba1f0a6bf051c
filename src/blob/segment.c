#include "blob/segment.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"

int blob_file_open(const BlobFile *file, Error **err)
{
    if (file->path)
        return file_open(file->dir, file->path, O_RDONLY, err);
    int copy = fcntl(file->dir, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        error_fill_errno(err, "open %s", file->name);
    return copy;
}

bool segment_read(const Segment *segment, const uint32_t *indexes, size_t count, Buffer *out,
                  Error **err)
{
    AUTO_CLOSE int fd = -1;

    for (size_t i = 0, open_file = SIZE_MAX; i < count;) {
        Extent run = segment->pieces[indexes[i]].extent;
        const BlobFile *file = &segment->bundle->files[run.file];

        for (i++; i < count; i++) {
            const Extent *next = &segment->pieces[indexes[i]].extent;
            if (next->file != run.file || next->offset != run.offset + run.len)
                break;
            run.len += next->len;
        }
        if (open_file != run.file) {
            fd_close(&fd);
            fd = blob_file_open(file, err);
            open_file = run.file;
        }
        if (fd < 0 || !fd_pread_all(fd, buffer_reserve(out, run.len), run.len, run.offset, err))
            return error_wrap(err, "read %s", file->name);
        buffer_commit(out, run.len);
    }
    return true;
}

static bool hash_batch(void *context, size_t batch, Error **err)
{
    Segment *segment = context;
    size_t end = MIN_OF(segment->count, (batch + 1) * CHUNK_PIECES);
    uint32_t indexes[CHUNK_PIECES] = { 0 };
    size_t count = 0;
    AUTO_BUFFER Buffer data = { 0 };

    for (size_t i = batch * CHUNK_PIECES; i < end; i++) {
        if (segment->pieces[i].kind == PIECE_DATA)
            indexes[count++] = (uint32_t)i;
    }
    if (!segment_read(segment, indexes, count, &data, err))
        return false;

    Bytes rest = buffer_bytes(&data);
    for (size_t i = 0; i < count; i++) {
        Piece *piece = &segment->pieces[indexes[i]];
        Bytes content = { 0 };

        bytes_take(&rest, piece->extent.len, &content);
        if (bytes_all_zero(content))
            piece->kind = PIECE_ZEROS;
        else
            piece->hash = hash_of(segment->store, content);
    }
    return true;
}

/* Hashes are keyed, so nobody can make them crowd. */
static uint32_t *slot_of(const Segment *segment, const Hash *hash)
{
    uint32_t place;

    memcpy(&place, hash->bytes, sizeof place);
    for (;; place++) {
        uint32_t *slot = &segment->slots[place % segment->slot_count];
        if (!*slot || memcmp(&segment->pieces[*slot - 1].hash, hash, sizeof *hash) == 0)
            return slot;
    }
}

bool segment_hash(Segment *segment, Error **err)
{
    size_t batches = (segment->count + CHUNK_PIECES - 1) / CHUNK_PIECES;

    if (!workers_run(segment->store, batches, hash_batch, segment, err))
        return false;
    free(segment->slots);
    segment->slot_count = 2 * segment->count + 1;
    segment->slots = xcalloc(segment->slot_count, sizeof *segment->slots);
    for (uint32_t i = 0; i < segment->count; i++) {
        Piece *piece = &segment->pieces[i];
        if (piece->kind != PIECE_DATA)
            continue;
        uint32_t *slot = slot_of(segment, &piece->hash);
        *slot = *slot ?: i + 1;
        piece->original = *slot - 1;
    }
    return true;
}

Piece *segment_find(const Segment *segment, const Hash *hash)
{
    uint32_t slot = *slot_of(segment, hash);
    return slot ? &segment->pieces[slot - 1] : NULL;
}

bool segment_lacks(const Segment *segment, const Piece *piece)
{
    return piece->kind == PIECE_DATA && piece == &segment->pieces[piece->original] &&
           piece->extent.chunk == NO_CHUNK;
}

bool hash_is_hook(const Hash *hash, int64_t *hook)
{
    uint64_t number = 0;

    bytes_take_number(&(Bytes){ hash->bytes, HASH_BYTES }, 8, &number);
    *hook = (int64_t)(number >> 1);
    return hash->bytes[HASH_BYTES - 1] % HOOK_RATE == 0;
}
