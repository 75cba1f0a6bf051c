#include "../template/scratch.h"

#include <archive.h>
#include <archive_entry.h>
#include <elf.h>

#include "catalog/release.h"

#define DIGEST "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

enum { ROUNDS = 2000 };

static void versions(void **unused)
{
    static const char *const malformed[] = {
        "",           "v",       "1.16", "1.16.",   "1.16.1.",         "1.16.1.2",
        "1.16.1/../", " 1.16.1", "1..1", "1.16.-1", "1.16.99999999999"
    };
    static const char *const unsupported[] = { "1.14.9", "1.17.0", "2.16.0", "0.15.0" };
    Version version;

    (void)unused;
    MUST(firecracker_version_parse("v1.15.12", &version, &failure));
    assert_memory_equal(&version, &((Version){ 1, 15, 12 }), sizeof version);
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        assert_false(firecracker_version_parse(malformed[i], &version, &failure));
        assert_failure(ERR_INVALID, "is not a version");
    }
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        assert_false(firecracker_version_parse(unsupported[i], &version, &failure));
        assert_failure(ERR_INVALID, "is not supported");
    }
}

static void checksums(void **unused)
{
    static const char *const good[] = { DIGEST, DIGEST "  a.tgz\n", DIGEST " *a.tgz",
                                        DIGEST "\r\n" };
    static const char *const bad[] = { "", "\n", DIGEST "0", "0123  a.tgz", "<html>" DIGEST };

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        Digest digest = { 0 };
        MUST(release_read_checksum(good[i], &digest, &failure));
        assert_string_equal(digest.hex, DIGEST);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(release_read_checksum(bad[i], &(Digest){ 0 }, NULL));
}

static void a_program_is_static_and_whole(void **unused)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Phdr segments[2];
    } elf = {
        { .e_ident = ELFMAG "\2",
          .e_machine = EM_X86_64,
          .e_phoff = sizeof elf.header,
          .e_phnum = 2 },
        { { .p_type = PT_LOAD, .p_filesz = sizeof elf }, { .p_type = PT_DYNAMIC } },
    };
    Bytes whole = { (const uint8_t *)&elf, sizeof elf };

    (void)unused;
    MUST(firecracker_check_format(whole, &failure));
    for (size_t len = 0; len < whole.len; len++)
        assert_false(firecracker_check_format((Bytes){ whole.data, len }, NULL));
    elf.segments[1].p_type = PT_INTERP;
    assert_false(firecracker_check_format(whole, &failure));
    assert_failure(ERR_INVALID, "dynamically");
    elf.header.e_phoff = UINT64_MAX - 8;
    assert_false(firecracker_check_format(whole, &failure));
    assert_failure(ERR_INVALID, "cut short");
}

static size_t pack(bool compressed, uint8_t *out, size_t room)
{
    static const char *const names[] = { "release/program.debug", "release/program" };
    struct archive *writer = archive_write_new();
    size_t len = 0;

    if (compressed)
        archive_write_add_filter_gzip(writer);
    archive_write_set_format_pax(writer);
    archive_write_set_bytes_in_last_block(writer, 1);
    assert_int_equal(archive_write_open_memory(writer, out, room, &len), ARCHIVE_OK);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, names[i]);
        archive_entry_set_mode(entry, AE_IFREG | 0755);
        archive_entry_set_size(entry, (la_int64_t)strlen(names[i]));
        archive_write_header(writer, entry);
        archive_write_data(writer, names[i], strlen(names[i]));
        archive_entry_free(entry);
    }
    archive_write_free(writer);
    return len;
}

static void a_changed_archive_is_read_or_refused(void **unused)
{
    uint64_t seed = 4;
    size_t refused = 0;

    (void)unused;
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t archive[16 * KIB];
        size_t len = pack(round % 2, archive, sizeof archive);
        size_t changes = seeded_below(&seed, 4);
        AUTO_BUFFER Buffer program = { 0 };

        for (size_t i = 0; i < changes; i++)
            archive[seeded_below(&seed, len)] = (uint8_t)seeded_next(&seed);
        bool read = release_extract((Bytes){ archive, len }, "release/program", &program, &failure);
        assert_true(read == !failure);
        if (!changes)
            assert_string_equal(buffer_text(&program), "release/program");
        refused += !read;
        error_clear(&failure);
    }
    assert_in_range(refused, 1, ROUNDS - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(versions),
        cmocka_unit_test(checksums),
        cmocka_unit_test(a_program_is_static_and_whole),
        cmocka_unit_test(a_changed_archive_is_read_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
