/* Cutting a bundle's files into pieces, and writing its manifest. */
#include <errno.h>
#include <sys/stat.h>

#include "base/file.h"
#include "blob/segment.h"

typedef struct {
    Segment segment;
    off_t *sizes;
    size_t files_named; /* in the manifest */
    int64_t bytes;
} Put;

static void put_free(Put *put)
{
    buffer_free(&put->segment.manifest.bytes);
    buffer_free(&put->segment.headings);
    json_decref(put->segment.numbers);
    free(put->segment.pieces);
    free(put->segment.slots);
    free(put->sizes);
}

static void name_files(Put *put, size_t count)
{
    for (; put->files_named < count; put->files_named++)
        manifest_add_file(&put->segment.manifest, put->segment.bundle->files[put->files_named].name,
                          put->sizes[put->files_named]);
}

static void describe(Put *put, const Piece *piece)
{
    Segment *segment = &put->segment;
    Extent extent = piece->extent;

    name_files(put, extent.file + 1);
    put->bytes += extent.len;
    if (piece->kind == PIECE_HEADING) {
        manifest_add_literal(&segment->manifest, extent.offset,
                             (Bytes){ segment->headings.data + piece->original, extent.len });
        return;
    }
    extent.chunk = segment->pieces[piece->original].extent.chunk;
    extent.start = segment->pieces[piece->original].extent.start;
    manifest_add_extent(&segment->manifest, extent);
}

static bool finish_segment(Put *put, Error **err)
{
    Segment *segment = &put->segment;

    if (!segment_hash(segment, err) || !segment_reuse(segment, err) || !segment_send(segment, err))
        return false;
    for (size_t i = 0; i < segment->count; i++) {
        if (segment->pieces[i].kind != PIECE_ZEROS)
            describe(put, &segment->pieces[i]);
    }
    segment->count = 0;
    buffer_truncate(&segment->headings, 0);
    return segment->manifest.bytes.len < MANIFEST_MAX / 2 ||
           error_set(err, ERR_TOO_LARGE, "its files are in too many separate parts");
}

/* `heading` holds its bytes if it is one. */
static bool add_piece(Put *put, uint32_t file, off_t offset, size_t len, const uint8_t *heading,
                      Error **err)
{
    Segment *segment = &put->segment;

    segment->pieces[segment->count++] = (Piece){
        .extent = { .file = file, .chunk = NO_CHUNK, .len = (uint32_t)len, .offset = offset },
        .kind = heading ? PIECE_HEADING : PIECE_DATA,
        .original = (uint32_t)segment->headings.len,
    };
    if (heading)
        buffer_add(&segment->headings, heading, len);
    return segment->count < SEGMENT_PIECES || finish_segment(put, err);
}

static bool cut_range(Put *put, uint32_t file, off_t start, off_t end, Error **err)
{
    for (; start < end; start += PIECE_BYTES) {
        if (!add_piece(put, file, start, (size_t)MIN_OF(end - start, PIECE_BYTES), NULL, err))
            return false;
    }
    return true;
}

static bool cut_sparse(Put *put, uint32_t file, int fd, Error **err)
{
    off_t size = put->sizes[file];

    for (off_t end = 0; end < size;) {
        off_t data = lseek(fd, end, SEEK_DATA);
        off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
        if (hole < 0)
            return errno == ENXIO || error_errno(err, "look for data");
        end = MIN_OF(size, (hole + PIECE_BYTES - 1) / PIECE_BYTES * PIECE_BYTES);
        if (data < size && !cut_range(put, file, data / PIECE_BYTES * PIECE_BYTES, end, err))
            return false;
    }
    return true;
}

/* Whatever does not fit the framing is cut like any other file. */
static bool cut_framed(Put *put, uint32_t file, int fd, BlobFraming *framing, Error **err)
{
    off_t size = put->sizes[file];

    for (off_t offset = 0; offset < size;) {
        uint8_t start[BLOB_HEADING_MAX];
        size_t len = (size_t)MIN_OF(size - offset, BLOB_HEADING_MAX);
        size_t heading_len = 0;
        off_t body_len = 0;

        if (!fd_pread_all(fd, start, len, offset, err))
            return false;
        if (!framing((Bytes){ start, len }, &heading_len, &body_len) || !heading_len ||
            heading_len > len || body_len < 0 || body_len > size - offset - (off_t)heading_len)
            return cut_range(put, file, offset, size, err);
        off_t body = offset + (off_t)heading_len;
        if (!add_piece(put, file, offset, heading_len, start, err) ||
            !cut_range(put, file, body, body + body_len, err))
            return false;
        offset = body + body_len;
    }
    return true;
}

static bool cut_file(Put *put, uint32_t index, Error **err)
{
    const BlobFile *file = &put->segment.bundle->files[index];
    AUTO_CLOSE int fd = blob_file_open(file, err);
    struct stat status;

    if (fd < 0)
        return false;
    if (fstat(fd, &status) < 0)
        return error_errno(err, "inspect %s", file->name);
    if (!manifest_allows_name(file->name) || !S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "%s cannot be a file of a bundle", file->name);
    put->sizes[index] = status.st_size;
    if (file->framing)
        return cut_framed(put, index, fd, file->framing, err);
    return file->path ? cut_sparse(put, index, fd, err)
                      : cut_range(put, index, 0, status.st_size, err);
}

bool blob_put(BlobStore *store, const BlobBundle *bundle, Error **err)
{
    __attribute__((cleanup(put_free))) Put put = {
        .segment = { .store = store,
                     .bundle = bundle,
                     .upload = id_new(),
                     .numbers = json_object(),
                     .pieces = xrealloc(NULL, SEGMENT_PIECES, sizeof(Piece)) },
        .sizes = xcalloc(bundle->file_count + 1, sizeof(off_t)),
    };
    Id upload = put.segment.upload;

    /* Or each attempt during an outage would read the files, and leave rows behind. */
    if (!bucket_has_recovered(store, err) || !bundle_begin(store, upload, bundle, err))
        return false;
    for (uint32_t i = 0; i < bundle->file_count; i++) {
        if (!cut_file(&put, i, err))
            return false;
    }
    if (!finish_segment(&put, err))
        return false;
    name_files(&put, bundle->file_count);

    Bytes manifest = manifest_finish(&put.segment.manifest);
    ObjectName name = object_name_new(store, manifest);
    return bundle_claim_new(store, upload, &name, 1, err) &&
           object_put(store, &name, bytes_of_text(""), manifest, err) &&
           bundle_finish(store, upload, bundle, &name, put.bytes, err);
}
