#include <sys/mman.h>

#include "runtime/pages.h"
#include "scratch.h"

#define PAGE ((size_t)PAGE_BYTES)
#define PRESENT (1ULL << 63)
#define SWAPPED (1ULL << 62)
#define FROM_FILE (1ULL << 61)

enum { RUN_HEADER = 16, KIND_DATA = 0, KIND_ZEROS = 1 };

static Buffer save(const GuestMemory *memory, int pagemap)
{
    AUTO_CLOSE int out = scratch_file(0);
    Buffer saved = { 0 };
    SavedPages summary;

    assert_true(pages_save(memory, pagemap, NULL, out, &summary, NULL));
    assert_int_equal(lseek(out, 0, SEEK_SET), 0);
    assert_true(fd_read_rest(out, GIB, &saved, NULL));
    Checksum actual = checksum_of(buffer_bytes(&saved));
    assert_string_equal(summary.checksum.text, actual.text);
    return saved;
}

static uint8_t *map_privately(int file, size_t size)
{
    uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    assert_true(memory != MAP_FAILED);
    return memory;
}

static void add_run(Buffer *out, uint64_t first, uint64_t count, uint64_t kind)
{
    buffer_add_number(out, 8, first);
    buffer_add_number(out, 4, count);
    buffer_add_number(out, 4, kind);
}

/* Writes, zeroes or only reads runs of pages, and gives how many were changed. */
static size_t use_memory(uint64_t *seed, uint8_t *memory, size_t pages)
{
    size_t changed = 0;

    for (int i = 0; i < 12; i++) {
        size_t first = i ? seeded_below(seed, pages) : pages - 1;
        size_t count = 1 + seeded_below(seed, MIN_OF(pages - first, i % 4 ? 4 : 300));
        uint8_t *run = memory + first * PAGE;
        if (i % 3 == 0)
            scratch_fill(seed, run + PAGE - 1, (count - 1) * PAGE + 1);
        else if (i % 3 == 1)
            memset(run, 0, count * PAGE);
        else
            checksum_of((Bytes){ run, count * PAGE });
        changed += i % 3 == 2 ? 0 : count;
    }
    return changed;
}

static void round_trip(uint64_t seed, size_t pages)
{
    size_t size = pages * PAGE;
    AUTO_CLOSE int mem = file_open(AT_FDCWD, "/proc/self/mem", O_RDWR, NULL);
    AUTO_CLOSE int pagemap = file_open(AT_FDCWD, "/proc/self/pagemap", O_RDONLY, NULL);
    AUTO_CLOSE int base = scratch_file(size);
    AUTO_CLOSE int flat = scratch_file(0);
    uint8_t page[PAGE];

    for (int i = 0; i < 400; i++) {
        scratch_fill(&seed, page, PAGE);
        assert_true(
            fd_pwrite_all(base, page, PAGE, (off_t)(seeded_below(&seed, pages) * PAGE), NULL));
    }
    uint8_t *source = map_privately(base, size);
    uint8_t *restored = map_privately(base, size);
    size_t changed = use_memory(&seed, source, pages);

    AUTO_BUFFER Buffer saved = save(FLAT_MEMORY(mem, (uintptr_t)source, size), pagemap);
    assert_in_range(saved.len, PAGE, changed * (RUN_HEADER + PAGE));
    assert_true(pages_apply(buffer_bytes(&saved), FLAT_MEMORY(mem, (uintptr_t)restored, size), base,
                            -1, NULL));
    assert_int_equal(memcmp(source, restored, size), 0);

    /* What was put back counts as written, or the next snapshot would lose it. */
    AUTO_BUFFER Buffer again = save(FLAT_MEMORY(mem, (uintptr_t)restored, size), pagemap);
    assert_true(sparse_clone(base, flat, NULL));
    assert_true(pages_apply(buffer_bytes(&again), FLAT_MEMORY(flat, 0, size), base, -1, NULL));
    assert_file_holds(flat, source, size);
    munmap(source, size);
    munmap(restored, size);
}

static void a_private_mapping_comes_back_as_it_was(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 20; seed++)
        round_trip(seed, 40 * seed);
    round_trip(0, 17000); /* more than one scan */
}

static void swapped_out_pages_count_as_written(void **state)
{
    /* The first entry lies before the range. */
    const uint64_t entries[] = {
        PRESENT, 0, SWAPPED | 7, PRESENT | 9, PRESENT | FROM_FILE, SWAPPED, 1ULL << 55,
    };
    uint8_t content[COUNT_OF(entries) * PAGE];
    AUTO_CLOSE int memory = scratch_file(0);
    AUTO_CLOSE int pagemap = scratch_file(0);
    AUTO_BUFFER Buffer wanted = { 0 };
    uint64_t seed = 1;

    (void)state;
    scratch_fill(&seed, content, sizeof content);
    memset(content + 5 * PAGE, 0, PAGE);
    assert_true(fd_write_all(memory, content, sizeof content, NULL));
    assert_true(fd_write_all(pagemap, entries, sizeof entries, NULL));
    add_run(&wanted, 1, 2, KIND_DATA);
    buffer_add(&wanted, content + 2 * PAGE, 2 * PAGE);
    add_run(&wanted, 4, 1, KIND_ZEROS);

    AUTO_BUFFER Buffer saved = save(FLAT_MEMORY(memory, PAGE, sizeof content - PAGE), pagemap);
    assert_int_equal(saved.len, wanted.len);
    assert_memory_equal(saved.data, wanted.data, wanted.len);
}

static void a_short_pagemap_or_a_full_disk_fails_the_save(void **state)
{
    const uint64_t entry = PRESENT;
    AUTO_CLOSE int memory = scratch_file(2 * PAGE);
    AUTO_CLOSE int pagemap = scratch_file(0);
    AUTO_CLOSE int out = scratch_file(0);
    AUTO_CLOSE int full = file_open(AT_FDCWD, "/dev/full", O_WRONLY, NULL);
    AUTO_ERROR Error *error = NULL;
    SavedPages summary;

    (void)state;
    assert_true(fd_write_all(pagemap, &entry, sizeof entry, NULL));
    assert_false(pages_save(FLAT_MEMORY(memory, 0, 2 * PAGE), pagemap, NULL, out, &summary, NULL));
    assert_false(pages_save(FLAT_MEMORY(memory, 0, PAGE), pagemap, NULL, full, &summary, &error));
    assert_int_equal(error->kind, ERR_CAPACITY);
}

static void pages_that_the_disk_holds_are_stored_as_references(void **state)
{
    enum { BLOCKS = 700, PAGES = 1200 };
    AUTO_FREE uint8_t *blocks = xcalloc(BLOCKS, PAGE);
    AUTO_FREE uint8_t *pages = xcalloc(PAGES, PAGE);
    AUTO_FREE uint8_t *restored = xcalloc(PAGES, PAGE);
    AUTO_CLOSE int disk = scratch_file(0);
    AUTO_CLOSE int memory = scratch_file(0);
    AUTO_CLOSE int pagemap = scratch_file(0);
    AUTO_CLOSE int out = scratch_file(0);
    AUTO_CLOSE int target = scratch_file(PAGES * PAGE);
    AUTO_BLOCK_INDEX BlockIndex *index = block_index_new(BLOCKS);
    AUTO_BUFFER Buffer saved = { 0 };
    const uint64_t entry = PRESENT;
    uint64_t seed = 7;
    size_t own_pages = 0;
    SavedPages summary;
    Checksum checksum;

    (void)state;
    scratch_fill(&seed, blocks, BLOCKS * PAGE);
    for (size_t i = 0, block = 0; i < PAGES; i++) {
        block = seeded_below(&seed, 4) ? (block + 1) % BLOCKS : seeded_below(&seed, BLOCKS);
        memcpy(pages + i * PAGE, blocks + block * PAGE, PAGE);
        if (seeded_below(&seed, 10) == 0) {
            pages[i * PAGE + seeded_below(&seed, PAGE)] ^= 1;
            own_pages++;
        }
        assert_true(fd_write_all(pagemap, &entry, sizeof entry, NULL));
    }
    assert_true(fd_write_all(disk, blocks, BLOCKS * PAGE, NULL));
    assert_true(fd_write_all(memory, pages, PAGES * PAGE, NULL));
    assert_true(sparse_checksum_and_index(disk, &checksum, index, NULL));

    assert_true(
        pages_save(FLAT_MEMORY(memory, 0, PAGES * PAGE), pagemap, index, out, &summary, NULL));
    assert_int_equal(summary.nonzero_bytes, PAGES * PAGE);
    assert_int_equal(lseek(out, 0, SEEK_SET), 0);
    assert_true(fd_read_rest(out, GIB, &saved, NULL));
    assert_in_range(saved.len, own_pages * PAGE, (own_pages + 8) * PAGE);

    assert_true(
        pages_apply(buffer_bytes(&saved), FLAT_MEMORY(target, 0, PAGES * PAGE), -1, disk, NULL));
    assert_true(fd_pread_all(target, restored, PAGES * PAGE, 0, NULL));
    assert_memory_equal(restored, pages, PAGES * PAGE);
}

static void zeros_over_a_hole_take_no_space(void **state)
{
    AUTO_CLOSE int base = scratch_file(GIB);
    AUTO_CLOSE int memory = scratch_file(GIB);
    AUTO_BUFFER Buffer saved = { 0 };

    (void)state;
    add_run(&saved, 0, GIB / PAGE, KIND_ZEROS);
    assert_true(pages_apply(buffer_bytes(&saved), FLAT_MEMORY(memory, 0, GIB), base, -1, NULL));
    assert_true(pages_apply(buffer_bytes(&saved), FLAT_MEMORY(memory, 0, GIB), -1, -1, NULL));
    assert_in_range(sparse_allocated(memory), 0, PAGE);
}

enum { GUARDED_PAGES = 4 };

/* Into a range with a page on each side, which must stay as it is. */
static bool apply_guarded(Bytes saved)
{
    const size_t size = GUARDED_PAGES * PAGE;
    AUTO_CLOSE int memory = scratch_file(size + 2 * PAGE);
    AUTO_ERROR Error *error = NULL;
    uint8_t after[(GUARDED_PAGES + 2) * PAGE];

    bool applied = pages_apply(saved, FLAT_MEMORY(memory, PAGE, size), -1, -1, &error);
    assert_true(applied || error->kind == ERR_PRECONDITION);
    assert_int_equal(lseek(memory, 0, SEEK_END), sizeof after);
    assert_true(fd_pread_all(memory, after, sizeof after, 0, NULL));
    assert_true(bytes_all_zero((Bytes){ after, PAGE }));
    assert_true(bytes_all_zero((Bytes){ after + PAGE + size, PAGE }));
    return applied;
}

static void damaged_runs_are_refused(void **state)
{
    const uint64_t runs[][3] = {
        { 4, 1, KIND_DATA },          { 3, 2, KIND_ZEROS },          { 0, 1, 3 },
        { UINT64_MAX, 1, KIND_DATA }, { 1, UINT32_MAX, KIND_ZEROS }, { 1ULL << 52, 1, KIND_DATA },
    };
    uint8_t page[PAGE];
    uint64_t seed = 1;

    (void)state;
    scratch_fill(&seed, page, PAGE);
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        AUTO_BUFFER Buffer saved = { 0 };
        add_run(&saved, runs[i][0], runs[i][1], runs[i][2]);
        buffer_add(&saved, page, runs[i][2] == KIND_DATA ? PAGE : 0);
        assert_false(apply_guarded(buffer_bytes(&saved)));
    }

    AUTO_BUFFER Buffer sound = { 0 };
    add_run(&sound, 3, 1, KIND_DATA);
    buffer_add(&sound, page, PAGE);
    assert_true(apply_guarded(buffer_bytes(&sound)));
    for (size_t len = 1; len < sound.len; len += len < 40 ? 1 : 509)
        assert_false(apply_guarded((Bytes){ sound.data, len }));
    for (size_t bit = 0; bit < (size_t)RUN_HEADER * 8; bit++) {
        sound.data[bit / 8] ^= 1 << bit % 8;
        /* Only the page number's two lowest bits give another page of the range. */
        assert_int_equal(apply_guarded(buffer_bytes(&sound)), bit == 56 || bit == 57);
        sound.data[bit / 8] ^= 1 << bit % 8;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_private_mapping_comes_back_as_it_was),
        cmocka_unit_test(swapped_out_pages_count_as_written),
        cmocka_unit_test(a_short_pagemap_or_a_full_disk_fails_the_save),
        cmocka_unit_test(pages_that_the_disk_holds_are_stored_as_references),
        cmocka_unit_test(zeros_over_a_hole_take_no_space),
        cmocka_unit_test(damaged_runs_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
