/* Making a bundle's files. Each chunk is fetched once, and written wherever it belongs. */
#include <fcntl.h>

#include "base/file.h"
#include "blob/manifest.h"

typedef struct {
    BlobStore *store;
    const BundleManifest *manifest; /* its extents in the order of their chunks, literals last */
    const size_t *firsts;           /* for each chunk, and for the literals, the first extent */
    BlobPlace *place;
    void *context;
} Get;

int blob_place_in(const char *file, void *context)
{
    (void)file;
    return *(const int *)context;
}

static int open_file(const Get *get, size_t index, int flags, Error **err)
{
    const char *name = get->manifest->files[index].name;
    return file_open(get->place(name, get->context), name, O_WRONLY | flags, err);
}

static bool write_extents(const Get *get, size_t first, size_t end, Bytes source, Error **err)
{
    AUTO_CLOSE int fd = -1;

    for (size_t i = first; i < end; i++) {
        const Extent *extent = &get->manifest->extents[i];

        if (extent->start > source.len || extent->len > source.len - extent->start)
            return error_set(err, ERR_PRECONDITION, "a chunk is shorter than the manifest says");
        if (i == first || extent->file != extent[-1].file) {
            fd_close(&fd);
            fd = open_file(get, extent->file, 0, err);
        }
        if (fd < 0 ||
            !fd_pwrite_all(fd, source.data + extent->start, extent->len, extent->offset, err))
            return false;
    }
    return true;
}

static bool fetch_chunk(void *context, size_t chunk, Error **err)
{
    const Get *get = context;
    const ObjectName *name = &get->manifest->chunks[chunk];
    AUTO_BUFFER Buffer content = { 0 };

    if (object_get(get->store, name, CHUNK_BYTES, &content, err))
        return write_extents(get, get->firsts[chunk], get->firsts[chunk + 1],
                             buffer_bytes(&content), err);
    if ((*err)->kind == ERR_PRECONDITION)
        index_distrust(get->store, name);
    return false;
}

static bool make_file(void *context, size_t index, Error **err)
{
    const Get *get = context;
    AUTO_CLOSE int fd = open_file(get, index, O_CREAT | O_EXCL, err);

    return fd >= 0 && (ftruncate(fd, get->manifest->files[index].size) == 0 ||
                       error_errno(err, "size a file"));
}

static bool sync_file(void *context, size_t index, Error **err)
{
    AUTO_CLOSE int fd = open_file(context, index, 0, err);
    return fd >= 0 && (fsync(fd) == 0 || error_errno(err, "sync a file"));
}

static int by_chunk(const void *first, const void *second)
{
    const Extent *a = first;
    const Extent *b = second;

    if (a->chunk != b->chunk)
        return a->chunk < b->chunk ? -1 : 1;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static size_t *group_by_chunk(BundleManifest *manifest)
{
    size_t *firsts = xcalloc(manifest->chunk_count + 1, sizeof *firsts);

    if (manifest->extent_count)
        qsort(manifest->extents, manifest->extent_count, sizeof(Extent), by_chunk);
    for (size_t chunk = 0, i = 0; chunk <= manifest->chunk_count; chunk++) {
        while (i < manifest->extent_count && manifest->extents[i].chunk < chunk)
            i++;
        firsts[chunk] = i;
    }
    return firsts;
}

bool blob_get(BlobStore *store, const json_t *found, BlobPlace *place, void *context, Error **err)
{
    AUTO_BUNDLE_MANIFEST BundleManifest manifest = { 0 };
    AUTO_BUFFER Buffer bytes = { 0 };
    ObjectName name;

    if (!object_name_parse(json_get_text(found, "manifest"), &name))
        return error_set(err, ERR_PRECONDITION, "the index names no manifest");
    if (!object_get(store, &name, MANIFEST_MAX, &bytes, err))
        return false;
    if (!manifest_parse(buffer_bytes(&bytes), &manifest))
        return error_set(err, ERR_PRECONDITION, "object %s is no manifest", name.text);

    AUTO_FREE size_t *firsts = group_by_chunk(&manifest);
    Get get = { store, &manifest, firsts, place, context };
    return workers_run(store, manifest.file_count, make_file, &get, err) &&
           workers_run(store, manifest.chunk_count, fetch_chunk, &get, err) &&
           write_extents(&get, firsts[manifest.chunk_count], manifest.extent_count,
                         buffer_bytes(&bytes), err) &&
           workers_run(store, manifest.file_count, sync_file, &get, err);
}
