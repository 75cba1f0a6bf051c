#include "../template/scratch.h"

#include <sys/stat.h>

#include "catalog/kept.h"
#include "template/digest.h"

static char *host_file(const char *name, const char *content)
{
    put("host", name, bytes_of_text(content));
    return xasprintf("%s/host/%s", scratch_path, name);
}

/* A QEMU whose emulator is a module. */
static Vmm on_host(void)
{
    Vmm vmm = { .kind = ENGINE_QEMU, .major = 8, .minor = 2, .patch = 5 };

    text_copy(vmm.digest, sizeof vmm.digest, digest_of(bytes_of_text("the program")).hex);
    vmm.qemu = (QemuInstall){ .binary = xstrdup("/usr/bin/qemu"),
                              .program = host_file("qemu", "the program"),
                              .module = host_file("module", "the module"),
                              .bios = host_file("bios", "the BIOS"),
                              .pvh_rom = host_file("pvh", "the ROM") };
    return vmm;
}

static void assert_holds(const char *path, const char *content)
{
    AUTO_BUFFER Buffer text = { 0 };

    MUST(file_read(scratch, text_after(path, VMMS_DIR "/"), KIB, &text, &failure));
    assert_string_equal(buffer_text(&text), content);
}

static void assert_defect(const char *digest, const char *words)
{
    AUTO_VMM Vmm kept = { 0 };

    kept_load(scratch, digest, &kept);
    if (!kept.defect || !strstr(kept.defect, words))
        fail_msg("wanted \"%s\", got: %s", words, kept.defect ? kept.defect : "no defect");
}

static void every_part_outlasts_the_hosts(void **unused)
{
    AUTO_VMM Vmm found = on_host();
    AUTO_VMM Vmm kept = { 0 };

    (void)unused;
    MUST(kept_add(scratch, &found, &failure) && tree_remove(scratch, "host", &failure));
    kept_load(scratch, found.digest, &kept);
    assert_null(kept.defect);
    assert_true(kept.major == 8 && kept.minor == 2 && kept.patch == 5);
    assert_string_equal(kept.qemu.binary, "/usr/bin/qemu");
    assert_holds(kept.qemu.program, "the program");
    assert_holds(kept.qemu.module, "the module");
    assert_holds(kept.qemu.bios, "the BIOS");
    assert_holds(kept.qemu.pvh_rom, "the ROM");

    kept_find_libraries(scratch, &kept);
    assert_non_null(strstr(kept.defect, "libraries"));
}

static void damage_to_any_part_is_a_defect(void **unused)
{
    static const char *const names[] = { "program", "accel-tcg.so", "bios-microvm.bin", "pvh.bin",
                                         "vmm.json" };
    AUTO_VMM Vmm found = on_host();

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", found.digest, names[i]);
        MUST(kept_add(scratch, &found, &failure));
        put(found.digest, names[i], bytes_of_text("other"));
        assert_defect(found.digest, names[i]);
        MUST(unlinkat(scratch, path, 0) == 0);
        assert_defect(found.digest, names[i]);
    }
}

static void a_program_that_changes_is_not_kept(void **unused)
{
    AUTO_VMM Vmm found = on_host();

    (void)unused;
    put("host", "qemu", bytes_of_text("an upgrade"));
    assert_false(kept_add(scratch, &found, &failure));
    assert_failure(ERR_CONFLICT, "changed while it was read");
    AUTO_NAMES char **names = dir_list(scratch, ".", NULL);
    assert_string_equal(names[0], "host");
    assert_null(names[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_part_outlasts_the_hosts),
        SCRATCH_TEST(damage_to_any_part_is_a_defect),
        SCRATCH_TEST(a_program_that_changes_is_not_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
