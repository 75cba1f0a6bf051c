#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../unit.h"
#include "base/file.h"
#include "cli/backup/archive.h"

static void no_path_with_a_rule_leaves_its_directory(void **state)
{
    static const char *const words[] = {
        "data", "disks", "journals", "snapshots", "vmms", "tls",
        "..",   ".",     "",         "memory",    "a\n",  "jails"
    };
    uint64_t seed = 1;
    size_t accepted = 0;

    (void)state;
    for (int i = 0; i < 100000; i++) {
        AUTO_BUFFER Buffer path = { 0 };
        bool is_plain = true;
        for (size_t left = 1 + seeded_below(&seed, 4), count = 0; left; left--) {
            const char *word = words[seeded_below(&seed, COUNT_OF(words))];
            buffer_printf(&path, "%s%s", count++ ? "/" : "", word);
            is_plain &= *word && !strpbrk(word, ".\n");
        }
        if (!backup_rule(buffer_text(&path)))
            continue;
        accepted++;
        assert_true(is_plain);
        assert_null(text_after(buffer_text(&path), "jails"));
    }
    assert_true(accepted > 100);
}

/* Runs of data among holes. Some files are all hole, some have none, and some are empty. */
static int random_file(uint64_t *seed)
{
    int file = memfd_create("file", MFD_CLOEXEC);
    size_t size = seeded_below(seed, 8) ? seeded_below(seed, 1U << seeded_below(seed, 24)) : 0;
    uint8_t data[3 * PAGE_BYTES];

    for (size_t runs = seeded_below(seed, 6); runs; runs--) {
        size_t offset = seeded_below(seed, 3) ? seeded_below(seed, size + 1) : 0;
        memset(data, (int)seeded_below(seed, 255) + 1, sizeof data);
        assert_true(
            fd_pwrite_all(file, data, seeded_below(seed, sizeof data), (off_t)offset, NULL));
    }
    assert_int_equal(ftruncate(file, (off_t)size), 0);
    return file;
}

static void sparse_files_come_back_as_they_were(void **state)
{
    char place[] = "/tmp/berth-test-XXXXXX";
    AUTO_JSON json_t *header = json_pack("{si}", "format", BACKUP_FORMAT);
    AUTO_PINS Pins pins = pins_new(-1, -1);
    AUTO_CLOSE int archive = memfd_create("archive", MFD_CLOEXEC);
    AUTO_ERROR Error *failure = NULL;
    Checksum wanted[200];
    uint64_t seed = 2;

    (void)state;
    if (geteuid() != 0)
        skip();
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        AUTO_FREE char *path = i ? xasprintf("data/builds/%zu", i) : xstrdup(BACKUP_RECORDS);
        int file = random_file(&seed);
        assert_true(sparse_checksum(file, &wanted[i], NULL));
        assert_true(pins_add_open(&pins, path, file, NULL));
    }
    assert_true(backup_pack(archive, header, &pins, NULL));
    assert_int_equal(lseek(archive, 0, SEEK_SET), 0);

    AUTO_CLOSE int dir = file_open(AT_FDCWD, mkdtemp(place), O_RDONLY, NULL);
    AUTO_JSON json_t *found = backup_unpack(archive, dir, &failure);
    assert_string_equal(failure ? failure->text : "", "");
    assert_true(json_equal(found, header));
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        AUTO_CLOSE int file = file_open(dir, pins.items[i].path, O_RDONLY, NULL);
        Checksum actual;
        assert_true(sparse_checksum(file, &actual, NULL));
        assert_string_equal(actual.text, wanted[i].text);
        assert_true(sparse_allocated(file) <= 256 * KIB);
    }
    assert_true(tree_remove(AT_FDCWD, place, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_path_with_a_rule_leaves_its_directory),
        cmocka_unit_test(sparse_files_come_back_as_they_were),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
