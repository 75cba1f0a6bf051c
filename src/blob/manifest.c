#include "blob/manifest.h"

#include <string.h>

enum { ENTRY_FILE, ENTRY_CHUNK, ENTRY_EXTENT, ENTRY_LITERAL };

static void add_place(ManifestWriter *writer, uint64_t kind, off_t offset, size_t len)
{
    buffer_add_number(&writer->bytes, 1, kind);
    buffer_add_number(&writer->bytes, 8, (uint64_t)(offset - writer->end));
    buffer_add_number(&writer->bytes, 4, len);
    writer->end = offset + (off_t)len;
}

static void flush(ManifestWriter *writer)
{
    Extent *extent = &writer->pending;

    if (!extent->len)
        return;
    add_place(writer, ENTRY_EXTENT, extent->offset, extent->len);
    buffer_add_number(&writer->bytes, 4, extent->chunk);
    buffer_add_number(&writer->bytes, 4, extent->start);
    extent->len = 0;
}

void manifest_add_file(ManifestWriter *writer, const char *name, off_t size)
{
    flush(writer);
    buffer_add_number(&writer->bytes, 1, ENTRY_FILE);
    buffer_add_number(&writer->bytes, 8, (uint64_t)size);
    buffer_add_number(&writer->bytes, 1, strlen(name));
    buffer_add_text(&writer->bytes, name);
    writer->end = 0;
}

uint32_t manifest_add_chunk(ManifestWriter *writer, const ObjectName *name)
{
    buffer_add_number(&writer->bytes, 1, ENTRY_CHUNK);
    buffer_add_text(&writer->bytes, name->text);
    return writer->chunk_count++;
}

void manifest_add_extent(ManifestWriter *writer, Extent extent)
{
    Extent *last = &writer->pending;

    if (last->len && extent.chunk == last->chunk && extent.start == last->start + last->len &&
        extent.offset == last->offset + last->len) {
        last->len += extent.len;
        return;
    }
    flush(writer);
    *last = extent;
}

void manifest_add_literal(ManifestWriter *writer, off_t offset, Bytes data)
{
    flush(writer);
    add_place(writer, ENTRY_LITERAL, offset, data.len);
    buffer_add(&writer->bytes, data.data, data.len);
}

Bytes manifest_finish(ManifestWriter *writer)
{
    flush(writer);
    return buffer_bytes(&writer->bytes);
}

bool manifest_allows_name(const char *name)
{
    return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && !text_equal(name, ".") &&
           !text_equal(name, "..");
}

typedef struct {
    Bytes whole;
    Bytes rest;
    Buffer files;
    Buffer chunks;
    Buffer extents;
    uint64_t size; /* of the last file */
    uint64_t end;
} Parser;

static bool take_file(Parser *parser)
{
    ManifestFile file = { 0 };
    uint64_t len;
    Bytes name;

    if (!bytes_take_number(&parser->rest, 8, &parser->size) || parser->size > INT64_MAX ||
        !bytes_take_number(&parser->rest, 1, &len) || !bytes_take(&parser->rest, len, &name))
        return false;
    memcpy(file.name, name.data, name.len);
    file.size = (off_t)parser->size;
    parser->end = 0;
    buffer_add(&parser->files, &file, sizeof file);
    return manifest_allows_name(file.name);
}

static bool take_chunk(Parser *parser)
{
    ObjectName raw = { 0 };
    ObjectName name = { 0 };
    Bytes text;

    if (!bytes_take(&parser->rest, OBJECT_NAME_LEN, &text))
        return false;
    memcpy(raw.text, text.data, text.len);
    bool is_valid = object_name_parse(raw.text, &name);
    buffer_add(&parser->chunks, &name, sizeof name);
    return is_valid;
}

static bool take_extent(Parser *parser, bool is_literal)
{
    uint64_t room = parser->size - parser->end;
    uint64_t gap;
    uint64_t len;
    uint64_t chunk = NO_CHUNK;
    Bytes literal;

    if (!bytes_take_number(&parser->rest, 8, &gap) || !bytes_take_number(&parser->rest, 4, &len) ||
        !len || gap > room || len > room - gap)
        return false;
    uint64_t start = parser->whole.len - parser->rest.len;
    if (is_literal ? !bytes_take(&parser->rest, len, &literal)
                   : !bytes_take_number(&parser->rest, 4, &chunk) ||
                         !bytes_take_number(&parser->rest, 4, &start) ||
                         chunk >= parser->chunks.len / sizeof(ObjectName))
        return false;

    Extent extent = { (uint32_t)(parser->files.len / sizeof(ManifestFile) - 1), (uint32_t)chunk,
                      (uint32_t)start, (uint32_t)len, (off_t)(parser->end + gap) };
    buffer_add(&parser->extents, &extent, sizeof extent);
    parser->end += gap + len;
    return true;
}

bool manifest_parse(Bytes bytes, BundleManifest *out)
{
    Parser parser = { .whole = bytes, .rest = bytes };
    bool is_valid = true;

    for (uint64_t kind; is_valid && bytes_take_number(&parser.rest, 1, &kind);) {
        if (kind == ENTRY_FILE)
            is_valid = take_file(&parser);
        else if (kind == ENTRY_CHUNK)
            is_valid = take_chunk(&parser);
        else
            is_valid = kind <= ENTRY_LITERAL && take_extent(&parser, kind == ENTRY_LITERAL);
    }
    *out = (BundleManifest){
        (ManifestFile *)parser.files.data, parser.files.len / sizeof(ManifestFile),
        (ObjectName *)parser.chunks.data,  parser.chunks.len / sizeof(ObjectName),
        (Extent *)parser.extents.data,     parser.extents.len / sizeof(Extent),
    };
    return is_valid;
}

void bundle_manifest_free(BundleManifest *manifest)
{
    free(manifest->files);
    free(manifest->chunks);
    free(manifest->extents);
    *manifest = (BundleManifest){ 0 };
}
