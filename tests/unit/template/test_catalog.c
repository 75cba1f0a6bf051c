/* The cache is laid out by hand here, so nothing is downloaded. */
#include "scratch.h"

#include <sys/stat.h>

#include "template/image.h"
#include "template/initramfs.h"
#include "template/recipe.h"

static void put_manifest(const char *digest, int format)
{
    AUTO_FREE char *file = image_manifest_name("seed");
    AUTO_FREE char *text = xasprintf("{\"format\":%d,\"name\":\"seed\",\"digest\":\"%s\",\"user\":"
                                     "\"user\",\"env\":{\"A\":\"b\"}}",
                                     format, digest);
    put("templates", file, bytes_of_text(text));
}

static Digest fill_cache(const char *image)
{
    Digest digest = digest_of(bytes_of_text(image));
    AUTO_FREE char *image_name = image_file_name(&digest);
    AUTO_FREE char *kernel = xasprintf("kernels/%s", recipe_key(guest_files, "kernel").hex);
    AUTO_FREE char *modules = xasprintf("%s/modules", kernel);
    AUTO_FREE char *record = xasprintf("{\"format\":1,\"digest\":\"%064d\"}", 0);

    put(kernel, "vmlinux", bytes_of_text("kernel"));
    put(kernel, "kernel.json", bytes_of_text(record));
    put(modules, "00-a.ko", bytes_of_text("module"));
    put("images", image_name, bytes_of_text(image));
    put_manifest(digest.hex, CACHE_FORMAT);
    return digest;
}

static TemplateCatalog *open_catalog(int pins)
{
    TemplateCatalog *catalog = template_catalog_open(scratch_path, pins, &failure);
    MUST(catalog);
    return catalog;
}

static const Template *resolve(TemplateCatalog *catalog, const char *text)
{
    TemplateReference reference;
    MUST(template_reference_parse(text, &reference, &failure));
    return template_resolve(catalog, &reference, &failure);
}

static void assert_starts(int fd, const char *wanted)
{
    char seen[16] = "";
    MUST(fd_pread_all(fd, seen, strlen(wanted), 0, &failure));
    assert_string_equal(seen, wanted);
    assert_int_equal(fcntl(fd, F_GETFL) & O_ACCMODE, O_RDONLY);
}

static void test_resolves_names_tags_and_digests(void **unused)
{
    (void)unused;
    Digest digest = fill_cache("one");
    TemplateCatalog *catalog = open_catalog(-1);
    AUTO_FREE char *by_prefix = xasprintf("seed@sha256:%.12s", digest.hex);
    AUTO_FREE char *by_other_hash = xasprintf("seed@blake3:%s", digest.hex);

    const Template *seed = resolve(catalog, "seed");
    MUST(seed);
    assert_string_equal(seed->digest, digest.hex);
    assert_string_equal(seed->user, "user");
    assert_string_equal(json_get_text(seed->env, "A"), "b");
    assert_starts(seed->image, "one");
    assert_starts(template_kernel(catalog)->kernel, "kernel");
    assert_starts(template_kernel(catalog)->initramfs, "070701");
    assert_ptr_equal(resolve(catalog, "seed:latest"), seed);
    assert_ptr_equal(resolve(catalog, by_prefix), seed);

    const char *unreleased[] = { "seed:v2", "seed@sha256:000000000000", by_other_hash };
    for (size_t i = 0; i < COUNT_OF(unreleased); i++) {
        assert_null(resolve(catalog, unreleased[i]));
        assert_string_equal(failure->details[0].value, "template_release_not_found");
        assert_failure(ERR_PRECONDITION, "no release");
    }
    assert_null(resolve(catalog, "other"));
    assert_failure(ERR_NOT_FOUND, "other");
    template_catalog_free(catalog);
}

static void test_a_pinned_image_outlives_the_cache(void **unused)
{
    (void)unused;
    AUTO_CLOSE int pins = dir_make(scratch, "pins", 0755, &failure);
    Digest old = fill_cache("old");
    template_catalog_free(open_catalog(pins));
    MUST(tree_remove(scratch, "images", &failure));
    fill_cache("new");
    put("pins", "broken.json", bytes_of_text("{"));

    TemplateCatalog *catalog = open_catalog(pins);
    const Template *pinned = template_by_digest(catalog, old.hex, &failure);
    MUST(pinned);
    assert_starts(pinned->image, "old");
    assert_starts(resolve(catalog, "seed")->image, "new");
    assert_null(template_by_digest(catalog, "abc", &failure));
    assert_failure(ERR_PRECONDITION, "no longer on this host");
    template_catalog_free(catalog);
}

static void test_refuses_a_newer_or_damaged_manifest(void **unused)
{
    (void)unused;
    Digest digest = fill_cache("one");

    put_manifest(digest.hex, CACHE_FORMAT + 1);
    assert_null(template_catalog_open(scratch_path, -1, &failure));
    assert_failure(ERR_PRECONDITION, "has format 2");
    put_manifest("../one", CACHE_FORMAT);
    assert_null(template_catalog_open(scratch_path, -1, &failure));
    assert_failure(ERR_PRECONDITION, "damaged");
}

static void test_refuses_a_cache_that_others_can_change(void **unused)
{
    (void)unused;
    fill_cache("one");
    MUST(fchmodat(scratch, "images", 0777, 0) == 0);
    assert_null(template_catalog_open(scratch_path, -1, &failure));
    assert_failure(ERR_PRECONDITION, "writable by no one else");
}

static void test_prepare_checks_its_input_and_builds_nothing_twice(void **unused)
{
    (void)unused;
    static const char *const bad_mirrors[] = {
        "",        "example.com",          "file:///srv",
        "http://", "http://example.com a", "http://example.com\ndeb"
    };
    TemplateSource source = { .cache_dir = scratch_path };

    fill_cache("one");
    MUST(template_prepare(&source, "seed", &failure));
    assert_false(file_exists(scratch, "lock"));
    assert_false(template_prepare(&source, "kernel", &failure));
    assert_failure(ERR_NOT_FOUND, "choose from: base, code-interpreter-v1, seed");
    for (size_t i = 0; i < COUNT_OF(bad_mirrors); i++) {
        source.mirror = bad_mirrors[i];
        assert_false(template_prepare(&source, "seed", &failure));
        assert_failure(ERR_INVALID, "mirror");
    }
}

static char *initramfs_for(const char *agent)
{
    AUTO_CACHE Cache *cache = cache_open(scratch_path, &failure);
    Digest kernel = digest_of(bytes_of_text("kernel"));
    Digest key;

    MUST(cache);
    AUTO_CLOSE int fd =
        initramfs_open(cache, scratch, &kernel, bytes_of_text(agent), &key, &failure);
    MUST(fd >= 0);
    return xasprintf("initramfs/%s.cpio", key.hex);
}

static void test_each_agent_has_its_initramfs_until_long_unused(void **unused)
{
    (void)unused;
    const struct timespec long_ago[2] = { { .tv_sec = 1 }, { .tv_sec = 1 } };
    put("modules", "00-a.ko", bytes_of_text("a"));
    AUTO_FREE char *used = initramfs_for("used");
    AUTO_FREE char *idle = initramfs_for("idle");
    assert_string_not_equal(used, idle);

    MUST(utimensat(scratch, used, long_ago, 0) == 0 && utimensat(scratch, idle, long_ago, 0) == 0);
    free(initramfs_for("used"));
    free(initramfs_for("third"));
    assert_true(file_exists(scratch, used));
    assert_false(file_exists(scratch, idle));
}

static void test_a_key_follows_its_own_recipe_alone(void **unused)
{
    (void)unused;
    EmbeddedFile files[] = { { "a/build.sh", bytes_of_text("1") },
                             { "ab/build.sh", bytes_of_text("1") },
                             { 0 } };
    Digest first = recipe_key(files, "a");

    files[1].content = bytes_of_text("2");
    assert_true(text_equal(recipe_key(files, "a").hex, first.hex));
    files[0].content = bytes_of_text("2");
    assert_false(text_equal(recipe_key(files, "a").hex, first.hex));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_resolves_names_tags_and_digests),
        SCRATCH_TEST(test_a_pinned_image_outlives_the_cache),
        SCRATCH_TEST(test_refuses_a_newer_or_damaged_manifest),
        SCRATCH_TEST(test_refuses_a_cache_that_others_can_change),
        SCRATCH_TEST(test_prepare_checks_its_input_and_builds_nothing_twice),
        SCRATCH_TEST(test_each_agent_has_its_initramfs_until_long_unused),
        SCRATCH_TEST(test_a_key_follows_its_own_recipe_alone),
    };
    umask(022);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
