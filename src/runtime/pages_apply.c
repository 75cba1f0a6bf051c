#include "base/file.h"
#include "base/thread.h"
#include "runtime/pages.h"

enum { STRIPE_PAGES = 512, LANES_MAX = 4 };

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

/* One of the threads that share the work, each taking every so many stripes of the memory. */
typedef struct {
    Bytes saved;
    const GuestMemory *memory;
    int base;
    int disk;
    uint64_t lane;
    uint64_t lane_count;
    pthread_t thread;
    Error *failure;
} Lane;

static void *apply_lane(void *argument)
{
    Lane *lane = argument;

    for (Bytes rest = lane->saved; rest.len && !lane->failure;) {
        Run run = { 0 };
        if (!take_run(&rest, guest_memory_size(lane->memory) / PAGE_BYTES, &run))
            error_fill(&lane->failure, ERR_PRECONDITION, "the saved pages are damaged");
        else if (run.first / STRIPE_PAGES % lane->lane_count == lane->lane &&
                 !apply_run(&run, lane->memory, lane->base, lane->disk, &lane->failure))
            error_prefix(&lane->failure, "put the saved pages back");
    }
    return NULL;
}

/* The time goes into page faults, which several cores take side by side. */
bool pages_apply(Bytes saved, const GuestMemory *memory, int base, int disk, Error **err)
{
    size_t count = MIN_OF((size_t)sysconf(_SC_NPROCESSORS_ONLN), LANES_MAX);
    Lane lanes[LANES_MAX];
    bool has_thread[LANES_MAX];
    bool applied = true;

    for (size_t i = 0; i < count; i++) {
        lanes[i] = (Lane){ saved, memory, base, disk, .lane = i, .lane_count = count };
        has_thread[i] =
            i > 0 && thread_start("pages", apply_lane, &lanes[i], &lanes[i].thread, NULL);
    }
    for (size_t i = 0; i < count; i++) {
        if (has_thread[i])
            pthread_join(lanes[i].thread, NULL);
        else
            apply_lane(&lanes[i]);
        if (lanes[i].failure)
            applied = error_move(err, &lanes[i].failure);
    }
    return applied;
}
