#include "base/file.h"
#include "base/thread.h"
#include "runtime/errand.h"
#include "runtime/pages.h"

enum { PORTION_PAGES = 512 };

/* Only where the base has data: the rest reads as zeros already, and so costs no memory. */
static bool apply_zeros(const GuestMemory *memory, int base, off_t start, off_t limit, Error **err)
{
    static const uint8_t zeros[16 * PAGE_BYTES];

    for (off_t end = start; base >= 0 && start < limit;) {
        if (start == end && !sparse_next_data(base, &start, limit, &end, err))
            return false;
        size_t len = MIN_OF((size_t)(end - start), sizeof zeros);
        if (!guest_memory_write(memory, (uint64_t)start, (Bytes){ zeros, len }, err))
            return false;
        start += (off_t)len;
    }
    return true;
}

static bool apply_from_disk(const GuestMemory *memory, int disk, off_t from, off_t start,
                            off_t limit, Error **err)
{
    uint8_t chunk[16 * PAGE_BYTES];

    for (off_t done = 0; start + done < limit; done += sizeof chunk) {
        size_t len = MIN_OF((size_t)(limit - start - done), sizeof chunk);
        if (!fd_pread_all(disk, chunk, len, from + done, err) ||
            !guest_memory_write(memory, (uint64_t)(start + done), (Bytes){ chunk, len }, err))
            return false;
    }
    return true;
}

typedef struct {
    uint64_t first;
    uint64_t count;
    uint64_t kind;
    uint64_t disk_offset;
    Bytes data;
} Run;

static bool take_heading(Bytes *saved, uint64_t total_pages, Run *run)
{
    if (!bytes_take_number(saved, 8, &run->first) || !bytes_take_number(saved, 4, &run->count) ||
        !bytes_take_number(saved, 4, &run->kind) || run->first > total_pages ||
        run->count > total_pages - run->first)
        return false;
    if (run->kind == RUN_ON_DISK)
        return bytes_take_number(saved, 8, &run->disk_offset) && run->disk_offset < INT64_MAX / 2;
    return run->kind == RUN_ZEROS || run->kind == RUN_DATA;
}

static bool take_run(Bytes *saved, uint64_t total_pages, Run *run)
{
    return take_heading(saved, total_pages, run) &&
           (run->kind != RUN_DATA || bytes_take(saved, run->count * PAGE_BYTES, &run->data));
}

bool pages_measure_run(Bytes start, size_t *heading_len, off_t *pages_len)
{
    Bytes rest = start;
    Run run;

    if (!take_heading(&rest, UINT64_MAX, &run))
        return false;
    *heading_len = start.len - rest.len;
    *pages_len = run.kind == RUN_DATA ? (off_t)(run.count * PAGE_BYTES) : 0;
    return true;
}

static bool apply_run(const Run *run, const GuestMemory *memory, int base, int disk, Error **err)
{
    off_t start = (off_t)(run->first * PAGE_BYTES);
    off_t limit = start + (off_t)(run->count * PAGE_BYTES);

    if (run->kind == RUN_ZEROS)
        return apply_zeros(memory, base, start, limit, err);
    if (run->kind == RUN_ON_DISK)
        return apply_from_disk(memory, disk, (off_t)run->disk_offset, start, limit, err);
    return guest_memory_write(memory, (uint64_t)start, run->data, err);
}

typedef struct {
    const GuestMemory *memory;
    int base;
    int disk;
    pthread_mutex_t lock;
    Bytes rest;
} Applying;

/* The next few runs. Empty at the end. */
static Bytes take_portion(Applying *applying, uint64_t total_pages)
{
    LOCK_SCOPE(&applying->lock);
    Bytes portion = applying->rest;
    Run run = { 0 };

    for (uint64_t pages = 0; applying->rest.len && pages < PORTION_PAGES; pages += run.count) {
        if (!take_run(&applying->rest, total_pages, &run))
            applying->rest.len = 0; /* so that the damage goes with this portion */
    }
    portion.len -= applying->rest.len;
    return portion;
}

static bool apply_portions(void *argument, Error **err)
{
    Applying *applying = argument;
    uint64_t total_pages = guest_memory_size(applying->memory) / PAGE_BYTES;

    for (Bytes portion = { 0 };
         portion.len || (portion = take_portion(applying, total_pages)).len;) {
        Run run = { 0 };
        if (!take_run(&portion, total_pages, &run))
            return error_set(err, ERR_PRECONDITION, "the saved pages are damaged");
        if (!apply_run(&run, applying->memory, applying->base, applying->disk, err))
            return error_wrap(err, "put the saved pages back");
    }
    return true;
}

/* The time goes into page faults, which several cores take side by side. */
bool pages_apply(Bytes saved, const GuestMemory *memory, int base, int disk, Error **err)
{
    Applying applying = { memory, base, disk, PTHREAD_MUTEX_INITIALIZER, saved };
    return errand_share("pages", PAGES_THREADS_MAX, apply_portions, &applying, err);
}
