/* What comes back from the disk, the object store and the kernel. The parsers of the included
 * files are otherwise reached only through a network. */
#include "blob/object.c" // NOLINT(bugprone-suspicious-include)
#include "blob/reuse.c"  // NOLINT(bugprone-suspicious-include)
#include "blob/s3.c"     // NOLINT(bugprone-suspicious-include)

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "blob/manifest.h"
#include "runtime/console.h"
#include "runtime/mappings.h"
#include "runtime/pages.h"
#include "sandbox/journal.h"
#include "target.h"
#include "template/unpack.h"

/* What is added to a journal that opens is there after the next open, behind all the rest. */
static bool open_journal(Bytes input)
{
    __attribute__((cleanup(journal_free))) Journal journal = { 0 };
    __attribute__((cleanup(journal_free))) Journal reopened = { 0 };
    AUTO_CLOSE int file = file_holding(input);
    AUTO_FREE char *name = xasprintf("/proc/self/fd/%d", file);

    if (!ACCEPTS(journal_open(&journal, AT_FDCWD, name, err)))
        return false;
    REQUIRE(journal_size(&journal) >= 0 && journal_size(&journal) <= (int64_t)input.len);

    bool is_whole = !journal.is_ragged;
    journal_trim(&journal, 16, INT64_MAX);
    if (!ACCEPTS(journal_append(&journal, STREAM_STDERR, bytes_of_text("more"), 99, err)))
        return false;
    REQUIRE(journal_open(&reopened, AT_FDCWD, name, NULL) && !reopened.is_ragged);
    REQUIRE(reopened.end_offset == 99 && reopened.end.position == journal.end.position &&
            reopened.end.sequence == journal.end.sequence);
    return is_whole;
}

/* The lanes then take their turns on this thread. */
STAND_IN(bool, thread_start, const char *name, void *(*run)(void *), void *argument, pthread_t *out,
         Error **err)
{
    (void)name, (void)run, (void)argument, (void)out, (void)err;
    return false;
}

static bool apply_pages(Bytes input)
{
    static const uint8_t content[4 * PAGE_BYTES] = { 1 };
    size_t heading_len = 0;
    off_t pages_len = 0;
    struct stat status;

    if (!pages_measure_run(input, &heading_len, &pages_len))
        return false;
    REQUIRE(heading_len <= input.len && pages_len >= 0);

    AUTO_CLOSE int memory = file_holding((Bytes){ 0 });
    AUTO_CLOSE int other = file_holding((Bytes){ content, sizeof content });
    bool is_applied =
        ACCEPTS(pages_apply(input, FLAT_MEMORY(memory, 0, sizeof content), other, other, err));
    REQUIRE(fstat(memory, &status) == 0 && (size_t)status.st_size <= sizeof content);
    return is_applied;
}

static bool read_maps(Bytes input)
{
    static const uint64_t sizes[] = { 0x1000, 0x2000 };
    AUTO_FREE char *maps = text_of(input);
    AUTO_GUEST_MEMORY GuestMemory mapped = { 0 };
    AUTO_GUEST_MEMORY GuestMemory split = { 0 };
    AUTO_GUEST_MEMORY GuestMemory unreserved = { 0 };
    bool is_mapped = mappings_of_file(maps, "/memory", 0x3000, &mapped);
    bool is_unreserved = mappings_unreserved(maps, sizes, COUNT_OF(sizes), &unreserved);

    if (is_mapped && mappings_split_blank(maps, "/memory", &mapped, &split))
        REQUIRE(guest_memory_size(&split) == 0x3000);
    REQUIRE(!is_unreserved || guest_memory_size(&unreserved) == 0x3000);
    return is_mapped || is_unreserved;
}

static bool read_console(Bytes input)
{
    Console console = { .fifo = file_holding(input) };
    AUTO_BUFFER Buffer kept = { 0 };

    console_read(&console, "noise", &kept);
    console_close(&console);
    REQUIRE(kept.len <= 4096 && !memmem(buffer_text(&kept), kept.len, "noise", 5));
    return kept.len < input.len;
}

static bool read_manifest(Bytes input)
{
    AUTO_BUNDLE_MANIFEST BundleManifest manifest = { 0 };

    if (!manifest_parse(input, &manifest))
        return false;
    for (size_t i = 0; i < manifest.file_count; i++)
        REQUIRE(!strchr(manifest.files[i].name, '/') && !text_equal(manifest.files[i].name, ".."));
    for (size_t i = 0; i < manifest.extent_count; i++) {
        const Extent *extent = &manifest.extents[i];
        REQUIRE(extent->file < manifest.file_count && extent->offset >= 0);
        REQUIRE(extent->offset + extent->len <= manifest.files[extent->file].size);
        REQUIRE(extent->chunk == NO_CHUNK ? (size_t)extent->start + extent->len <= input.len
                                          : extent->chunk < manifest.chunk_count);
    }
    return true;
}

static void build_manifest(size_t index, Buffer *out)
{
    ManifestWriter writer = { 0 };
    ObjectName name = { 0 };

    if (index > 0)
        return;
    memset(name.text, 'a', OBJECT_NAME_LEN);
    manifest_add_file(&writer, "disk", 8192);
    manifest_add_literal(&writer, 1, bytes_of_text("abc"));
    manifest_add_extent(&writer, (Extent){ 0, manifest_add_chunk(&writer, &name), 5, 4096, 4096 });
    manifest_add_file(&writer, ".x", 0);
    manifest_finish(&writer);
    *out = writer.bytes;
}

static const BlobStore keyless;
static const ObjectName nameless;

static bool open_object(Bytes input)
{
    AUTO_BUFFER Buffer table = { 0 };
    AUTO_BUFFER Buffer content = { 0 };

    if (ACCEPTS(open_section(&keyless, &nameless, SECTION_CONTENT, input, &content, err)))
        REQUIRE(same_bytes(buffer_bytes(&content), bytes_of_text("content")));
    if (ACCEPTS(open_section(&keyless, &nameless, SECTION_TABLE, input, &table, err)))
        REQUIRE(same_bytes(buffer_bytes(&table), bytes_of_text("table")));
    return table.len > 0;
}

static void build_object(size_t index, Buffer *out)
{
    if (index > 0)
        return;
    buffer_add_number(out, 1, OBJECT_FORMAT);
    add_section(&keyless, &nameless, SECTION_TABLE, bytes_of_text("table"), out);
    add_section(&keyless, &nameless, SECTION_CONTENT, bytes_of_text("content"), out);
}

/* Only an entry with its hash places a piece, and only once. */
static bool match_table(Bytes input)
{
    BlobStore store = { 0 };
    Piece piece = { .extent = { .chunk = NO_CHUNK, .len = 7 } };
    uint32_t slots[3] = { 1 };
    const Segment segment = { &store, .pieces = &piece, .count = 1, .slots = slots,
                              .slot_count = COUNT_OF(slots) };
    Candidate candidate = { .table = { .data = (uint8_t *)input.data, .len = input.len } };
    size_t wanted = match(&segment, &candidate, NO_CHUNK);

    REQUIRE(wanted <= input.len / TABLE_ENTRY_BYTES && piece.extent.chunk == NO_CHUNK);
    REQUIRE(!wanted || memmem(input.data, input.len, &piece.hash, HASH_BYTES));
    REQUIRE(match(&segment, &candidate, 5) == (wanted > 0));
    REQUIRE(piece.extent.chunk == (wanted ? 5 : NO_CHUNK) &&
            store.reused_bytes == (wanted ? 7 : 0));
    return wanted > 0;
}

static void build_table(size_t index, Buffer *out)
{
    for (uint8_t first = 0; index == 0 && first < 2; first++) {
        buffer_add(out, &(Hash){ { first } }, HASH_BYTES);
        buffer_add_number(out, 2, 7);
    }
}

static bool read_xml(Bytes input)
{
    const S3 s3 = { .bucket_url = "https://s3.example.com/bucket" };
    AUTO_FREE char *xml = text_of(input);
    AUTO_ERROR Error *failure = NULL;
    const char *rest = xml;
    size_t count = 0;

    REQUIRE(!explain(&s3, 403, xml, &failure) && strlen(failure->text) < 200);
    for (char *key; (key = next_element(&rest, "<Key>")); free(key), count++)
        REQUIRE(!strchr(key, '<'));
    return count > 0 || failure->kind == ERR_NOT_FOUND;
}

static bool read_kernel_package(Bytes input)
{
    AUTO_BUFFER Buffer kernel = { 0 };
    AUTO_FREE char *depends = NULL;

    if (ACCEPTS(depends = unpack_module_depends(input, err)))
        REQUIRE(strlen(depends) < input.len);
    return ACCEPTS(unpack_bzimage(input, &kernel, err)) || depends;
}

static void build_kernel_package(size_t index, Buffer *out)
{
    static const char strings[] = ".modinfo\0depends=a,b";
    const Elf64_Ehdr header = { ELFMAG, .e_shoff = sizeof header, .e_shnum = 1 };
    const Elf64_Shdr section = { .sh_offset = sizeof header + sizeof section,
                                 .sh_size = sizeof strings };
    /* The payload's offset and length, and the payload. */
    static const Bytes payload = SAMPLE("\x50\0\0\0\x08\0\0\0" ELFMAG "\4\0\0\0");
    uint8_t setup[0x248] = { [0x202] = 'H', 'd', 'r', 'S' };

    if (index == 0) {
        buffer_add(out, &header, sizeof header);
        buffer_add(out, &section, sizeof section);
        buffer_add(out, strings, sizeof strings);
    } else if (index == 1) {
        buffer_add(out, setup, sizeof setup);
        buffer_add(out, payload.data, payload.len);
    }
}

static const Bytes journal_samples[] = {
    SAMPLE("BRTHJRNL\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\x20\0\0\0\0\0\0\0\1"
           "\1\0\0\3\0\0\0\0\0\0\0\3one\2\0\0\3\0\0\0\0\0\0\0\6two"),
    { 0 },
};

static const Bytes pages_samples[] = {
    SAMPLE("\0\0\0\0\0\0\0\0\0\0\0\2\0\0\0\1"
           "\0\0\0\0\0\0\0\3\0\0\0\1\0\0\0\2\0\0\0\0\0\0\x10\0"
           "\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\0"),
    SAMPLE("\0\0\0\0\0\0\0\1\0\0\0\1\0\0\0\1"),
    { 0 },
};

static const Bytes maps_samples[] = {
    SAMPLE("7000-8000 rw-p 0 00:01 2  /memory (deleted)\nA000-c000 rw-p 1000 00:01 2 /memory\n"),
    SAMPLE("1000-4000 rw-p 0 00:00 0\nSize: 12 kB\nVmFlags: rd nr\n5000-6000 r--p 0 0:0 0 [a]\n"),
    { 0 },
};

static const Bytes s3_xml_samples[] = {
    SAMPLE("<Error><Code>NoSuchKey</Code></Error>"),
    SAMPLE("<Contents><Key>a/b</Key></Contents><Key>c</Key>"),
    { 0 },
};

static const Bytes console_samples[] = {
    SAMPLE("one\r\nsome noise\nno end"),
    { 0 },
};

const Subject target_subjects[] = {
    { "journal", open_journal, 1000, .samples = journal_samples },
    { "pages", apply_pages, 1000, .samples = pages_samples },
    { "maps", read_maps, 3000, .samples = maps_samples },
    { "bundle manifest", read_manifest, 3000, .build_sample = build_manifest },
    { "object", open_object, 1000, .build_sample = build_object },
    { "chunk table", match_table, 500, .build_sample = build_table },
    { "S3 XML", read_xml, 1000, .samples = s3_xml_samples },
    { "kernel package", read_kernel_package, 500, .build_sample = build_kernel_package },
    { "console", read_console, 500, .samples = console_samples },
    { 0 },
};
