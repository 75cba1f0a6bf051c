#include "scratch.h"

#include <archive.h>
#include <archive_entry.h>
#include <elf.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "template/initramfs.h"
#include "template/modules.h"
#include "template/unpack.h"

static Buffer packed(Bytes content, int filter)
{
    struct archive *writer = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    Buffer out = { 0 };
    size_t used = 0;

    archive_entry_set_filetype(entry, AE_IFREG);
    archive_write_add_filter(writer, filter);
    archive_write_set_format_raw(writer);
    archive_write_set_bytes_in_last_block(writer, 1);
    archive_write_open_memory(writer, buffer_reserve(&out, 4096), 4096, &used);
    archive_write_header(writer, entry);
    archive_write_data(writer, content.data, content.len);
    assert_int_equal(archive_write_free(writer), ARCHIVE_OK);
    archive_entry_free(entry);
    buffer_commit(&out, used);
    return out;
}

static Buffer bzimage(const char *kernel, int filter)
{
    AUTO_BUFFER Buffer payload = packed(bytes_of_text(kernel), filter);
    uint8_t setup[1024 + 16] = { [0x1f1] = 1, [0x202] = 'H', 'd', 'r', 'S', [0x248] = 16 };
    uint32_t size = (uint32_t)strlen(kernel);
    Buffer image = { 0 };

    if (filter != ARCHIVE_FILTER_GZIP)
        buffer_add(&payload, &size, sizeof size);
    size = (uint32_t)payload.len;
    memcpy(setup + 0x24c, &size, sizeof size);
    buffer_add(&image, setup, sizeof setup);
    buffer_add(&image, payload.data, payload.len);
    return image;
}

static Buffer module(const char *depends)
{
    static const char names[] = "\0.modinfo";
    AUTO_BUFFER Buffer info = { 0 };
    Buffer out = { 0 };

    buffer_printf(&info, "parm=x depends=decoy%cdepends=%s%c", 0, depends, 0);
    Elf64_Ehdr header = { .e_ident = ELFMAG, .e_shoff = sizeof header, .e_shnum = 2 };
    size_t data = sizeof header + 2 * sizeof(Elf64_Shdr);
    Elf64_Shdr sections[] = {
        { .sh_offset = data, .sh_size = sizeof names },
        { .sh_name = 1, .sh_offset = data + sizeof names, .sh_size = info.len },
    };
    buffer_add(&out, &header, sizeof header);
    buffer_add(&out, sections, sizeof sections);
    buffer_add(&out, names, sizeof names);
    buffer_add(&out, info.data, info.len);
    return out;
}

static void test_finds_the_elf_in_a_bzimage(void **unused)
{
    (void)unused;
    static const int filters[] = { ARCHIVE_FILTER_ZSTD, ARCHIVE_FILTER_XZ, ARCHIVE_FILTER_GZIP };

    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        AUTO_BUFFER Buffer image = bzimage(ELFMAG " kernel", filters[i]);
        AUTO_BUFFER Buffer elf = { 0 };
        MUST(unpack_bzimage(buffer_bytes(&image), &elf, &failure));
        assert_string_equal(buffer_text(&elf), ELFMAG " kernel");
    }
    AUTO_BUFFER Buffer other = bzimage("something else", ARCHIVE_FILTER_ZSTD);
    AUTO_BUFFER Buffer elf = { 0 };
    assert_false(unpack_bzimage(buffer_bytes(&other), &elf, &failure));
    assert_failure(ERR_INTERNAL, "no ELF kernel");
}

/* The copy is of the exact size, so that the sanitizer sees a read past its end. */
static uint8_t *damaged(const Buffer *whole, size_t len, uint64_t *seed)
{
    uint8_t *copy = xcalloc(len, 1);

    memcpy(copy, whole->data, len);
    for (int i = 0; len == whole->len && i < 8; i++)
        copy[seeded_below(seed, len)] = (uint8_t)seeded_next(seed);
    return copy;
}

static void test_damaged_input_gives_an_error_or_a_result(void **unused)
{
    (void)unused;
    AUTO_BUFFER Buffer image = bzimage(ELFMAG " kernel", ARCHIVE_FILTER_ZSTD);
    AUTO_BUFFER Buffer whole = module("a,b");
    uint64_t seed = 3;

    for (int round = 0; round < 1000; round++) {
        bool cut = round % 2;
        size_t len = cut ? 1 + seeded_below(&seed, whole.len - 1) : whole.len;
        AUTO_FREE uint8_t *bad_module = damaged(&whole, len, &seed);
        AUTO_FREE char *depends = unpack_module_depends((Bytes){ bad_module, len }, &failure);
        assert_true(depends ? !cut && !failure : failure != NULL);
        error_clear(&failure);

        len = cut ? 1 + seeded_below(&seed, image.len - 1) : image.len;
        AUTO_FREE uint8_t *bad_image = damaged(&image, len, &seed);
        AUTO_BUFFER Buffer elf = { 0 };
        bool done = unpack_bzimage((Bytes){ bad_image, len }, &elf, &failure);
        assert_true(done ? !cut && !failure : failure != NULL);
        error_clear(&failure);
    }
}

static void put_module(const char *file, const char *depends)
{
    AUTO_BUFFER Buffer plain = module(depends);
    AUTO_BUFFER Buffer xz = packed(buffer_bytes(&plain), ARCHIVE_FILTER_XZ);
    put("kernel", file, buffer_bytes(&xz));
}

static void test_modules_come_once_and_after_what_they_need(void **unused)
{
    (void)unused;
    put(".", "modules.order",
        bytes_of_text(
            "kernel/net.ko\nkernel/fail-over.ko\nkernel/crc.ko\nkernel/fs.ko\nkernel/idle.ko\n"));
    put(".", "modules.builtin", bytes_of_text("kernel/core.ko\n"));
    put_module("net.ko.xz", "core,fail-over");
    put_module("fail-over.ko.xz", "crc");
    put_module("crc.ko.xz", "");
    put_module("fs.ko.xz", "crc");
    AUTO_CLOSE int out = dir_make(scratch, "out", 0755, &failure);

    MUST(modules_collect(scratch, bytes_of_text("core\nnet\nfs\n"), out, &failure));
    AUTO_NAMES char **names = dir_list(out, ".", &failure);
    AUTO_BUFFER Buffer listed = { 0 };
    for (char **name = names; *name; name++)
        buffer_printf(&listed, "%s ", *name);
    assert_string_equal(buffer_text(&listed), "00-crc.ko 01-fail_over.ko 02-net.ko 03-fs.ko ");
    AUTO_BUFFER Buffer stored = { 0 };
    MUST(file_read(out, "00-crc.ko", MIB, &stored, &failure));
    assert_memory_equal(stored.data, ELFMAG, SELFMAG);

    assert_false(modules_collect(scratch, bytes_of_text("absent"), out, &failure));
    assert_failure(ERR_INTERNAL, "no module absent");
}

static void test_initramfs_holds_nothing_of_the_time_or_the_host(void **unused)
{
    (void)unused;
    AUTO_CLOSE int out = memfd_create("initramfs", MFD_CLOEXEC);
    AUTO_BUFFER Buffer listed = { 0 };
    struct archive *reader = archive_read_new();
    struct archive_entry *entry;

    put("modules", "01-b.ko", bytes_of_text("bb"));
    put("modules", "00-a.ko", bytes_of_text("a"));
    MUST(initramfs_write(scratch, bytes_of_text("agent"), out, &failure));
    assert_int_equal(lseek(out, 0, SEEK_END), 4096); /* whole pages, or it may cover ACPI tables */
    MUST(lseek(out, 0, SEEK_SET) == 0);
    archive_read_support_format_cpio(reader);
    assert_int_equal(archive_read_open_fd(reader, out, 4096), ARCHIVE_OK);
    while (archive_read_next_header(reader, &entry) == ARCHIVE_OK) {
        char content[16] = "";
        assert_true(archive_read_data(reader, content, sizeof content - 1) >= 0);
        assert_int_equal(archive_format(reader), ARCHIVE_FORMAT_CPIO_SVR4_NOCRC);
        assert_int_equal(archive_entry_mtime(entry) | archive_entry_uid(entry), 0);
        buffer_printf(&listed, "%s %o %u:%u %s\n", archive_entry_pathname(entry),
                      archive_entry_mode(entry), major(archive_entry_rdev(entry)),
                      minor(archive_entry_rdev(entry)), content);
    }
    archive_read_free(reader);
    assert_string_equal(buffer_text(&listed), "dev 40755 0:0 \n"
                                              "dev/console 20600 5:1 \n"
                                              "init 100755 0:0 agent\n"
                                              "modules 40755 0:0 \n"
                                              "modules/00-a.ko 100644 0:0 a\n"
                                              "modules/01-b.ko 100644 0:0 bb\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_finds_the_elf_in_a_bzimage),
        SCRATCH_TEST(test_damaged_input_gives_an_error_or_a_result),
        SCRATCH_TEST(test_modules_come_once_and_after_what_they_need),
        SCRATCH_TEST(test_initramfs_holds_nothing_of_the_time_or_the_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
