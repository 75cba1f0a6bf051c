#include <sys/mman.h>

#include "runtime/mappings.h"
#include "runtime/pages.h"
#include "scratch.h"

#define PAGE ((size_t)PAGE_BYTES)

static char *read_own(const char *path)
{
    AUTO_BUFFER Buffer text = { 0 };
    assert_true(file_read(AT_FDCWD, path, GIB, &text, NULL));
    return buffer_take_text(&text);
}

static void assert_extent(const GuestMemory *memory, size_t i, uint64_t address, uint64_t size)
{
    assert_true(i < memory->count);
    assert_int_equal(memory->extents[i].address, address);
    assert_int_equal(memory->extents[i].size, size);
}

#define TWO_REGIONS                                                                                \
    "1000-3000 r-xp 00000000 fe:00 7     /firecracker\n"                                           \
    "10000-12000 rw-p 00005000 fe:00 9     /memory (deleted)\n"                                    \
    "12000-17000 rw-p 00000000 fe:00 9     /memory (deleted)\n"                                    \
    "17000-18000 rw-p 00000000 00:00 0 \n"                                                         \
    "18000-19000 rw-p 00007000 00:00 3     /memory2\n"

static void a_file_is_found_in_the_order_of_its_offsets(void **state)
{
    AUTO_GUEST_MEMORY GuestMemory memory = { 0 };
    AUTO_GUEST_MEMORY GuestMemory too_little = { 0 };

    (void)state;
    assert_true(mappings_of_file(TWO_REGIONS, "/memory", 0x7000, &memory));
    assert_extent(&memory, 0, 0x12000, 0x5000);
    assert_extent(&memory, 1, 0x10000, 0x2000);
    assert_false(mappings_of_file(TWO_REGIONS, "/memory", 0x8000, &too_little));
}

#define AREA(span, flags) span " rw-p 00000000 00:00 0 \nAnonymous:  4 kB\nVmFlags: rd " flags "\n"

static void unreserved_regions_are_found_merged_or_apart(void **state)
{
    static const struct {
        const char *smaps;
        uint64_t sizes[2];
        uint64_t addresses[2]; /* zeros for a refusal */
    } cases[] = {
        { AREA("10000-17000", "nr ") AREA("17000-1c000", "ac "),
          { 0x5000, 0x2000 },
          { 0x12000, 0x10000 } },
        { AREA("10000-15000", "nr ") AREA("20000-22000", "nr "),
          { 0x5000, 0x2000 },
          { 0x10000, 0x20000 } },
        { AREA("10000-17000", "nr ") AREA("20000-25000", "nr "),
          { 0x5000, 0x7000 },
          { 0x20000, 0x10000 } },
        { AREA("10000-15000", "nr ") AREA("20000-25000", "nr "),
          { 0x5000, 0x5000 },
          { 0x20000, 0x10000 } },
        { AREA("10000-18000", "nr "), { 0x5000, 0x2000 }, { 0 } },
        { AREA("10000-17000", "ac "), { 0x5000, 0x2000 }, { 0 } },
        { "", { 0x5000, 0x2000 }, { 0 } },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_GUEST_MEMORY GuestMemory memory = { 0 };
        bool found = mappings_unreserved(cases[i].smaps, cases[i].sizes, 2, &memory);
        assert_int_equal(found, cases[i].addresses[0] != 0);
        for (size_t j = 0; found && j < 2; j++)
            assert_extent(&memory, j, cases[i].addresses[j], cases[i].sizes[j]);
    }
}

static uint8_t *map_part(void *place, int file, size_t offset, size_t size)
{
    int flags = MAP_PRIVATE | (place ? MAP_FIXED : 0) | (file < 0 ? MAP_ANONYMOUS : 0);
    uint8_t *memory = mmap(place, size, PROT_READ | PROT_WRITE, flags, file, (off_t)offset);
    assert_true(memory != MAP_FAILED);
    return memory;
}

/* Two regions of a file, which are written and ballooned at random, saved, and merged back. */
static void balloon_and_save(uint64_t seed)
{
    enum { LOW = 200, HIGH = 100, SIZE = (LOW + HIGH) * PAGE };
    AUTO_FREE uint8_t *wanted = xcalloc(SIZE, 1);
    AUTO_CLOSE int base = scratch_file(0);
    AUTO_CLOSE int flat = scratch_file(0);
    AUTO_CLOSE int out = scratch_file(0);
    AUTO_CLOSE int mem = file_open(AT_FDCWD, "/proc/self/mem", O_RDWR, NULL);
    AUTO_CLOSE int pagemap = file_open(AT_FDCWD, "/proc/self/pagemap", O_RDONLY, NULL);
    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", base);
    char path[4096] = { 0 };

    assert_true(readlink(link, path, sizeof path - 1) > 0);
    *strrchr(path, ' ') = '\0';
    scratch_fill(&seed, wanted, SIZE);
    assert_true(fd_write_all(base, wanted, SIZE, NULL));
    uint8_t *parts[] = { map_part(NULL, base, 0, LOW * PAGE),
                         map_part(NULL, base, LOW * PAGE, HIGH * PAGE) };
    AUTO_FREE char *before = read_own("/proc/self/maps");
    AUTO_GUEST_MEMORY GuestMemory regions = { .fd = mem };
    assert_true(mappings_of_file(before, path, SIZE, &regions));

    for (int step = 0; step < 20; step++) {
        size_t part = seeded_below(&seed, 2);
        size_t pages = part ? HIGH : LOW;
        size_t first = seeded_below(&seed, 3) ? seeded_below(&seed, pages) : 0;
        size_t size = (1 + seeded_below(&seed, MIN_OF(pages - first, step % 5 ? 9 : HIGH))) * PAGE;
        uint8_t *place = parts[part] + first * PAGE;
        if (seeded_below(&seed, 2))
            map_part(place, -1, 0, size);
        else
            scratch_fill(&seed, place, size);
    }
    AUTO_FREE char *after = read_own("/proc/self/maps");
    AUTO_GUEST_MEMORY GuestMemory memory = { .fd = mem };
    AUTO_BUFFER Buffer saved = { 0 };
    SavedPages summary;
    assert_true(mappings_split_blank(after, path, &regions, &memory));
    assert_true(pages_save(&memory, pagemap, NULL, out, &summary, NULL));
    assert_int_equal(lseek(out, 0, SEEK_SET), 0);
    assert_true(fd_read_rest(out, GIB, &saved, NULL));
    memcpy(wanted, parts[0], LOW * PAGE);
    memcpy(wanted + LOW * PAGE, parts[1], HIGH * PAGE);

    assert_true(sparse_clone(base, flat, NULL));
    assert_true(pages_apply(buffer_bytes(&saved), FLAT_MEMORY(flat, 0, SIZE), base, -1, NULL));
    assert_file_holds(flat, wanted, SIZE);

    map_part(parts[0], base, 0, LOW * PAGE);
    map_part(parts[1], base, LOW * PAGE, HIGH * PAGE);
    assert_true(pages_apply(buffer_bytes(&saved), &regions, base, -1, NULL));
    assert_int_equal(memcmp(parts[0], wanted, LOW * PAGE), 0);
    assert_int_equal(memcmp(parts[1], wanted + LOW * PAGE, HIGH * PAGE), 0);
    munmap(parts[0], LOW * PAGE);
    munmap(parts[1], HIGH * PAGE);
}

static void ballooned_memory_comes_back_as_it_was(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 30; seed++)
        balloon_and_save(seed);
}

static void a_write_may_span_extents_but_not_pass_the_last(void **state)
{
    AUTO_CLOSE int file = scratch_file(6);
    AUTO_GUEST_MEMORY GuestMemory memory = { .fd = file };

    (void)state;
    guest_memory_add(&memory, 4, 2, false);
    guest_memory_add(&memory, 0, 3, false);
    assert_true(guest_memory_write(&memory, 1, bytes_of_text("abcd"), NULL));
    assert_file_holds(file, (const uint8_t *)"bcd\0\0a", 6);
    assert_false(guest_memory_write(&memory, 5, bytes_of_text("e"), NULL));
}

static void damaged_text_gives_all_of_the_memory_or_a_refusal(void **state)
{
    static const char letters[] = "0179af- \n/";
    AUTO_GUEST_MEMORY GuestMemory regions = { 0 };
    size_t refusals = 0;

    (void)state;
    assert_true(mappings_of_file(TWO_REGIONS, "/memory", 0x7000, &regions));
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        char text[] = TWO_REGIONS;
        AUTO_GUEST_MEMORY GuestMemory memory = { 0 };
        for (int i = 0; i < 3; i++)
            text[seeded_below(&seed, sizeof text - 1)] =
                letters[seeded_below(&seed, sizeof letters)];

        if (!mappings_split_blank(text, "/memory", &regions, &memory)) {
            refusals++;
            continue;
        }
        assert_int_equal(guest_memory_size(&memory), 0x7000);
        for (size_t i = 0; i < memory.count; i++)
            assert_in_range(memory.extents[i].address, 0x10000, 0x17000 - memory.extents[i].size);
    }
    assert_in_range(refusals, 100, 4900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_found_in_the_order_of_its_offsets),
        cmocka_unit_test(unreserved_regions_are_found_merged_or_apart),
        cmocka_unit_test(ballooned_memory_comes_back_as_it_was),
        cmocka_unit_test(a_write_may_span_extents_but_not_pass_the_last),
        cmocka_unit_test(damaged_text_gives_all_of_the_memory_or_a_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
