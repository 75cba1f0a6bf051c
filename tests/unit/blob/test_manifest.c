#include <string.h>

#include "../unit.h"
#include "blob/manifest.h"

enum { FILE_BYTES = 4096, CHUNKS = 3 };

/* Describes a file whose every byte says where it comes from. */
static void write_seeded(uint64_t *seed, ManifestWriter *writer, uint32_t sources[FILE_BYTES])
{
    ObjectName name = { 0 };

    memset(name.text, 'a', OBJECT_NAME_LEN);
    for (int i = 0; i < CHUNKS; i++)
        manifest_add_chunk(writer, &name);
    manifest_add_file(writer, "empty", 0);
    manifest_add_file(writer, "file", FILE_BYTES);
    for (uint32_t offset = 0, start = 0, chunk = 0, len; offset < FILE_BYTES; offset += len) {
        size_t choice = seeded_below(seed, 5);

        len = 1 + (uint32_t)seeded_below(seed, MIN_OF(FILE_BYTES - offset, 200));
        if (choice == 0)
            continue;
        if (choice == 1) {
            manifest_add_literal(writer, offset, bytes_of_text("x"));
            sources[offset] = 'x';
            continue;
        }
        chunk = choice == 2 ? (uint32_t)seeded_below(seed, CHUNKS) : chunk;
        manifest_add_extent(writer, (Extent){ 0, chunk, start, len, offset });
        for (uint32_t i = 0; i < len; i++)
            sources[offset + i] = (chunk + 1) << 16 | start++;
    }
}

static void what_is_written_is_read(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 100; round++) {
        uint32_t wanted[FILE_BYTES] = { 0 };
        uint32_t found[FILE_BYTES] = { 0 };
        ManifestWriter writer = { 0 };
        AUTO_BUNDLE_MANIFEST BundleManifest manifest = { 0 };

        write_seeded(&seed, &writer, wanted);
        Bytes bytes = manifest_finish(&writer);
        assert_true(manifest_parse(bytes, &manifest));
        assert_int_equal(manifest.file_count, 2);
        assert_string_equal(manifest.files[1].name, "file");
        for (size_t e = 0; e < manifest.extent_count; e++) {
            const Extent *each = &manifest.extents[e];
            for (uint32_t i = 0; i < each->len; i++)
                found[each->offset + i] = each->chunk == NO_CHUNK
                                              ? bytes.data[each->start + i]
                                              : (each->chunk + 1) << 16 | (each->start + i);
        }
        assert_memory_equal(found, wanted, sizeof wanted);
        buffer_free(&writer.bytes);
    }
}

static void a_damaged_one_stays_within_its_files(void **state)
{
    (void)state;
    size_t refusals = 0;

    for (uint64_t round = 0, seed = 2; round < 3000; round++) {
        uint32_t sources[FILE_BYTES];
        ManifestWriter writer = { 0 };
        AUTO_BUNDLE_MANIFEST BundleManifest manifest = { 0 };

        write_seeded(&seed, &writer, sources);
        Bytes bytes = manifest_finish(&writer);
        writer.bytes.data[seeded_below(&seed, bytes.len)] = (uint8_t)seeded_next(&seed);
        refusals += !manifest_parse(bytes, &manifest);
        for (size_t i = 0; i < manifest.extent_count; i++) {
            const Extent *each = &manifest.extents[i];
            assert_true(each->file < manifest.file_count);
            assert_true(each->offset + each->len <= manifest.files[each->file].size);
            assert_true(each->chunk == NO_CHUNK || each->chunk < manifest.chunk_count);
        }
        buffer_free(&writer.bytes);
    }
    assert_in_range(refusals, 1000, 2999);
}

static void a_name_cannot_leave_its_directory(void **state)
{
    (void)state;
    const char *const names[] = { "", ".", "..", "../up", "/root" };

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ManifestWriter writer = { 0 };
        AUTO_BUNDLE_MANIFEST BundleManifest manifest = { 0 };

        manifest_add_file(&writer, names[i], 1);
        assert_false(manifest_parse(manifest_finish(&writer), &manifest));
        buffer_free(&writer.bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_written_is_read),
        cmocka_unit_test(a_damaged_one_stays_within_its_files),
        cmocka_unit_test(a_name_cannot_leave_its_directory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
