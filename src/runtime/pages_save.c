#include <fcntl.h>

#include "base/file.h"
#include "base/thread.h"
#include "runtime/pages.h"

enum { SCAN_PAGES = 16384, READ_PAGES = 128 };

#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_FROM_FILE (1ULL << 61)

#define WRITE_BATCH (2 * MIB)

/* One batch is written by a thread while the next is gathered. */
typedef struct {
    int out;
    const BlockIndex *disk;
    Hasher *hasher;
    uint64_t *entries; /* room for SCAN_PAGES of the pagemap */
    uint8_t *pages;    /* and for READ_PAGES */
    Buffer batch;
    int64_t nonzero_bytes;

    pthread_t thread;
    bool has_thread;
    Buffer outgoing;
    off_t written;
    Error *failure;
} Writer;

static void *write_outgoing(void *argument)
{
    Writer *writer = argument;
    off_t len = (off_t)writer->outgoing.len;

    /* The device starts at once, so the final sync has little left to do. */
    if (fd_write_all(writer->out, writer->outgoing.data, (size_t)len, &writer->failure))
        sync_file_range(writer->out, writer->written, len, SYNC_FILE_RANGE_WRITE);
    writer->written += len;
    return NULL;
}

static void await_outgoing(Writer *writer)
{
    if (writer->has_thread)
        pthread_join(writer->thread, NULL);
    writer->has_thread = false;
}

/* A failure is left in the writer. */
static bool flush(Writer *writer)
{
    hasher_add(writer->hasher, buffer_bytes(&writer->batch));
    await_outgoing(writer);
    if (writer->failure)
        return false;

    Buffer emptied = writer->outgoing;
    writer->outgoing = writer->batch;
    writer->batch = emptied;
    buffer_truncate(&writer->batch, 0);
    writer->has_thread = thread_start("pages", write_outgoing, writer, &writer->thread, NULL);
    if (!writer->has_thread)
        write_outgoing(writer);
    return true;
}

typedef struct {
    uint64_t kind;
    off_t disk_offset;
} Source;

static Source source_of(const Writer *writer, const uint8_t *data)
{
    Bytes page = { data, PAGE_BYTES };
    Source source = { RUN_DATA, 0 };

    if (bytes_all_zero(page))
        source.kind = RUN_ZEROS;
    else if (writer->disk && block_index_find(writer->disk, page, &source.disk_offset))
        source.kind = RUN_ON_DISK;
    return source;
}

static bool follows(Source next, Source last)
{
    return next.kind == last.kind &&
           (next.kind != RUN_ON_DISK || next.disk_offset == last.disk_offset + PAGE_BYTES);
}

static void add_heading(Writer *writer, uint64_t first, size_t count, uint64_t kind)
{
    buffer_add_number(&writer->batch, 8, first);
    buffer_add_number(&writer->batch, 4, count);
    buffer_add_number(&writer->batch, 4, kind);
}

static bool add_runs(Writer *writer, uint64_t first, const uint8_t *pages, size_t count)
{
    Source sources[READ_PAGES];

    for (size_t i = 0; i < count; i++) {
        sources[i] = source_of(writer, pages + i * PAGE_BYTES);
        writer->nonzero_bytes += sources[i].kind == RUN_ZEROS ? 0 : PAGE_BYTES;
    }
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && follows(sources[end], sources[end - 1]);)
            end++;
        add_heading(writer, first + start, end - start, sources[start].kind);
        if (sources[start].kind == RUN_DATA)
            buffer_add(&writer->batch, pages + start * PAGE_BYTES, (end - start) * PAGE_BYTES);
        else if (sources[start].kind == RUN_ON_DISK)
            buffer_add_number(&writer->batch, 8, (uint64_t)sources[start].disk_offset);
    }
    return writer->batch.len < WRITE_BATCH || flush(writer);
}

static bool was_written(uint64_t entry)
{
    return (entry & PAGE_SWAPPED) || ((entry & PAGE_PRESENT) && !(entry & PAGE_FROM_FILE));
}

static bool add_written(Writer *writer, int mem, const MemoryExtent *extent, uint64_t first,
                        size_t count, Error **err)
{
    off_t address = (off_t)(extent->address + first * PAGE_BYTES);

    if (!fd_pread_all(mem, writer->pages, count * PAGE_BYTES, address, err))
        return error_wrap(err, "read the guest's memory");
    return add_runs(writer, extent->offset / PAGE_BYTES + first, writer->pages, count);
}

static bool save_extent(Writer *writer, int mem, int pagemap, const MemoryExtent *extent,
                        Error **err)
{
    uint64_t *entries = writer->entries;
    uint64_t total = extent->size / PAGE_BYTES;

    for (uint64_t base = 0; base < total; base += SCAN_PAGES) {
        size_t count = MIN_OF(total - base, SCAN_PAGES);
        off_t place = (off_t)((extent->address / PAGE_BYTES + base) * sizeof *entries);
        if (!fd_pread_all(pagemap, entries, count * sizeof *entries, place, err))
            return error_wrap(err, "find the written pages");

        for (size_t start = 0, end; start < count; start = end) {
            bool written = was_written(entries[start]);
            size_t limit = written ? MIN_OF(count, start + READ_PAGES) : count;
            for (end = start + 1; end < limit && was_written(entries[end]) == written;)
                end++;
            if (written && !add_written(writer, mem, extent, base + start, end - start, err))
                return false;
            if (!written && extent->is_blank)
                add_heading(writer, extent->offset / PAGE_BYTES + base + start, end - start,
                            RUN_ZEROS);
        }
    }
    return true;
}

bool pages_save(const GuestMemory *memory, int pagemap, const BlockIndex *disk, int out,
                SavedPages *saved, Error **err)
{
    AUTO_HASHER Hasher *hasher = hasher_new();
    AUTO_FREE uint64_t *entries = xcalloc(SCAN_PAGES, sizeof *entries);
    AUTO_FREE uint8_t *pages = xrealloc(NULL, READ_PAGES, PAGE_BYTES);
    Writer writer = {
        .out = out, .disk = disk, .hasher = hasher, .entries = entries, .pages = pages
    };
    bool done = true;

    for (size_t i = 0; done && i < memory->count; i++)
        done = save_extent(&writer, memory->fd, pagemap, &memory->extents[i], err);
    done = done && flush(&writer);
    await_outgoing(&writer);
    if (writer.failure)
        done = error_move(err, &writer.failure);
    buffer_free(&writer.batch);
    buffer_free(&writer.outgoing);
    *saved = (SavedPages){ hasher_result(hasher), writer.nonzero_bytes };
    return done;
}
