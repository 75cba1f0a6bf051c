#include <fcntl.h>

#include "base/file.h"
#include "base/thread.h"
#include "runtime/errand.h"
#include "runtime/pages.h"

enum { SCAN_PAGES = 16384, READ_PAGES = 128, BATCH_PAGES = 256, BATCH_SPANS = 256 };

#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_FROM_FILE (1ULL << 61)

/* Neighbouring pages of an extent, of which the process has written all or none. */
typedef struct {
    const MemoryExtent *extent;
    uint64_t first;
    size_t count;
    bool is_written;
} Span;

typedef struct {
    uint64_t number;
    Span spans[BATCH_SPANS];
    size_t span_count;
    const BlockIndex *disk;
    Buffer runs;
    int64_t nonzero_bytes;
} Batch;

/* Several threads each take the next batch, read it and write it. Its number gives it its place. */
typedef struct {
    const GuestMemory *memory;
    int pagemap;
    const BlockIndex *disk;
    int out;

    pthread_mutex_t lock; /* guards all that follows */
    pthread_cond_t placed;
    size_t extent;
    uint64_t next_page;
    uint64_t *entries; /* of the SCAN_PAGES among which that page is */
    uint64_t taken_count;
    uint64_t placed_count;
    Hasher *hasher;
    off_t size;
    int64_t nonzero_bytes;
} Saving;

typedef struct {
    uint64_t kind;
    off_t disk_offset;
} Source;

static Source source_of(const BlockIndex *disk, const uint8_t *data)
{
    Bytes page = { data, PAGE_BYTES };
    Source source = { RUN_DATA, 0 };

    if (bytes_all_zero(page))
        source.kind = RUN_ZEROS;
    else if (disk && block_index_find(disk, page, &source.disk_offset))
        source.kind = RUN_ON_DISK;
    return source;
}

static bool follows(Source next, Source last)
{
    return next.kind == last.kind &&
           (next.kind != RUN_ON_DISK || next.disk_offset == last.disk_offset + PAGE_BYTES);
}

static void add_heading(Batch *batch, uint64_t first, size_t count, uint64_t kind)
{
    buffer_add_number(&batch->runs, 8, first);
    buffer_add_number(&batch->runs, 4, count);
    buffer_add_number(&batch->runs, 4, kind);
}

static void add_runs(Batch *batch, uint64_t first, const uint8_t *pages, size_t count)
{
    Source sources[READ_PAGES];

    for (size_t i = 0; i < count; i++) {
        sources[i] = source_of(batch->disk, pages + i * PAGE_BYTES);
        batch->nonzero_bytes += sources[i].kind == RUN_ZEROS ? 0 : PAGE_BYTES;
    }
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && follows(sources[end], sources[end - 1]);)
            end++;
        add_heading(batch, first + start, end - start, sources[start].kind);
        if (sources[start].kind == RUN_DATA)
            buffer_add(&batch->runs, pages + start * PAGE_BYTES, (end - start) * PAGE_BYTES);
        else if (sources[start].kind == RUN_ON_DISK)
            buffer_add_number(&batch->runs, 8, (uint64_t)sources[start].disk_offset);
    }
}

static bool was_written(uint64_t entry)
{
    return (entry & PAGE_SWAPPED) || ((entry & PAGE_PRESENT) && !(entry & PAGE_FROM_FILE));
}

static bool next_span(Saving *saving, Span *span, Error **err)
{
    const MemoryExtent *extent = &saving->memory->extents[saving->extent];
    uint64_t *entries = saving->entries;
    uint64_t total = extent->size / PAGE_BYTES;
    size_t start = saving->next_page % SCAN_PAGES;
    uint64_t base = saving->next_page - start;
    size_t count = MIN_OF(total - base, SCAN_PAGES);
    off_t place = (off_t)((extent->address / PAGE_BYTES + base) * sizeof *entries);

    if (start == 0 && !fd_pread_all(saving->pagemap, entries, count * sizeof *entries, place, err))
        return error_wrap(err, "find the written pages");

    bool is_written = was_written(entries[start]);
    size_t limit = is_written ? MIN_OF(count, start + READ_PAGES) : count;
    size_t end = start + 1;
    while (end < limit && was_written(entries[end]) == is_written)
        end++;
    *span = (Span){ extent, base + start, end - start, is_written };
    saving->next_page = base + end < total ? base + end : 0;
    saving->extent += saving->next_page == 0;
    return true;
}

/* At the end it has no spans. */
static bool take_batch(Saving *saving, Batch *batch, Error **err)
{
    LOCK_SCOPE(&saving->lock);
    size_t pages = 0;

    batch->span_count = 0;
    while (pages < BATCH_PAGES && batch->span_count < BATCH_SPANS &&
           saving->extent < saving->memory->count) {
        Span *span = &batch->spans[batch->span_count];
        if (!next_span(saving, span, err))
            return false;
        pages += span->is_written ? span->count : 0;
        batch->span_count += span->is_written || span->extent->is_blank;
    }
    batch->number = saving->taken_count++;
    return true;
}

static bool read_batch(Batch *batch, int mem, uint8_t *pages, Error **err)
{
    buffer_truncate(&batch->runs, 0);
    batch->nonzero_bytes = 0;
    for (const Span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        uint64_t first = span->extent->offset / PAGE_BYTES + span->first;
        off_t address = (off_t)(span->extent->address + span->first * PAGE_BYTES);

        if (!span->is_written)
            add_heading(batch, first, span->count, RUN_ZEROS);
        else if (fd_pread_all(mem, pages, span->count * PAGE_BYTES, address, err))
            add_runs(batch, first, pages, span->count);
        else
            return error_wrap(err, "read the guest's memory");
    }
    return true;
}

/* Waits for the batch's turn, and gives its offset in the file. */
static off_t place_batch(Saving *saving, const Batch *batch)
{
    LOCK_SCOPE(&saving->lock);

    while (saving->placed_count != batch->number)
        pthread_cond_wait(&saving->placed, &saving->lock);
    saving->placed_count++;
    pthread_cond_broadcast(&saving->placed);
    hasher_add(saving->hasher, buffer_bytes(&batch->runs));
    saving->nonzero_bytes += batch->nonzero_bytes;
    saving->size += (off_t)batch->runs.len;
    return saving->size - (off_t)batch->runs.len;
}

/* The device starts at once, so the final sync has little left to do. The pages at the two ends are
 * shared with other batches, which would have to wait for them. */
static void start_writing_out(int out, off_t start, off_t end)
{
    start = (start / PAGE_BYTES + 1) * PAGE_BYTES;
    end = end / PAGE_BYTES * PAGE_BYTES;
    if (start < end)
        sync_file_range(out, start, end - start, SYNC_FILE_RANGE_WRITE);
}

static bool save_batch(Saving *saving, Batch *batch, uint8_t *pages, Error **err)
{
    bool was_read = read_batch(batch, saving->memory->fd, pages, err);
    off_t offset = place_batch(saving, batch); /* even so, since the next one waits */

    if (!was_read || !fd_pwrite_all(saving->out, batch->runs.data, batch->runs.len, offset, err))
        return false;
    start_writing_out(saving->out, offset, offset + (off_t)batch->runs.len);
    return true;
}

static bool save_batches(void *argument, Error **err)
{
    Saving *saving = argument;
    AUTO_FREE uint8_t *pages = xrealloc(NULL, READ_PAGES, PAGE_BYTES);
    Batch batch = { .disk = saving->disk };
    bool is_well;

    do
        is_well = take_batch(saving, &batch, err) && save_batch(saving, &batch, pages, err);
    while (is_well && batch.span_count);
    buffer_free(&batch.runs);
    return is_well;
}

bool pages_save(const GuestMemory *memory, int pagemap, const BlockIndex *disk, int out,
                SavedPages *saved, Error **err)
{
    AUTO_HASHER Hasher *hasher = hasher_new();
    AUTO_FREE uint64_t *entries = xcalloc(SCAN_PAGES, sizeof *entries);
    Saving saving = { memory,
                      pagemap,
                      disk,
                      out,
                      PTHREAD_MUTEX_INITIALIZER,
                      PTHREAD_COND_INITIALIZER,
                      .entries = entries,
                      .hasher = hasher };

    bool is_saved = errand_share("pages", PAGES_THREADS_MAX, save_batches, &saving, err);
    *saved = (SavedPages){ hasher_result(hasher), saving.nonzero_bytes };
    return is_saved;
}
