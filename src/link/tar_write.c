#include <string.h>

#include "link/tar.h"

static const uint8_t zeros[2 * TAR_BLOCK];

Bytes tar_padding(uint64_t size)
{
    return (Bytes){ zeros, -size % TAR_BLOCK };
}

Bytes tar_end_marker(void)
{
    return (Bytes){ zeros, sizeof zeros };
}

int64_t tar_checksum(const TarHeader *header)
{
    const uint8_t *bytes = (const uint8_t *)header;
    int64_t sum = 0;

    for (size_t i = 0; i < sizeof *header; i++)
        sum += bytes[i];
    for (size_t i = 0; i < sizeof header->checksum; i++)
        sum += ' ' - (uint8_t)header->checksum[i];
    return sum;
}

/* Octal where that fits, and otherwise base 256 with the top bit set. */
static void put_number(char *field, size_t width, int64_t value)
{
    if (value >= 0 && value >> (3 * (width - 1)) == 0) {
        for (size_t i = width - 1; i-- > 0; value >>= 3)
            field[i] = (char)('0' + (value & 7));
        return;
    }
    for (size_t i = width; i-- > 0; value >>= 8)
        field[i] = (char)(value & 0xff);
    field[0] = (char)(field[0] | 0x80);
}
#define PUT_NUMBER(field, value) put_number(field, sizeof(field), value)

static void add_block(Buffer *out, const TarEntry *entry)
{
    TarHeader header = { .type = (char)entry->type, .magic = "ustar  " };
    const char *link = entry->link ?: "";

    memcpy(header.name, entry->name, strnlen(entry->name, sizeof header.name));
    memcpy(header.link, link, strnlen(link, sizeof header.link));
    PUT_NUMBER(header.mode, entry->mode);
    PUT_NUMBER(header.uid, entry->uid);
    PUT_NUMBER(header.gid, entry->gid);
    PUT_NUMBER(header.size, entry->size);
    PUT_NUMBER(header.modified, entry->modified.tv_sec);
    PUT_NUMBER(header.major, entry->major);
    PUT_NUMBER(header.minor, entry->minor);
    put_number(header.checksum, sizeof header.checksum - 1, tar_checksum(&header));
    header.checksum[sizeof header.checksum - 1] = ' ';
    buffer_add(out, &header, sizeof header);
}

static void add_if_long(Buffer *out, TarType type, const char *text)
{
    size_t size = text ? strlen(text) + 1 : 0;

    if (size <= sizeof(TarHeader){ 0 }.name)
        return;
    add_block(out, &(TarEntry){ .type = type, .name = "././@LongLink", .size = (int64_t)size });
    buffer_add(out, text, size);
    buffer_add(out, zeros, tar_padding(size).len);
}

/* The length counts its own digits. */
void tar_add_attribute(Buffer *attributes, const char *name, Bytes value)
{
    size_t len = strlen(" " TAR_ATTRIBUTE_KEY "=\n") + strlen(name) + value.len + 1;

    for (size_t power = 10; len >= power; power *= 10)
        len++;
    buffer_printf(attributes, "%zu " TAR_ATTRIBUTE_KEY "%s=", len, name);
    buffer_add(attributes, value.data, value.len);
    buffer_add_text(attributes, "\n");
}

void tar_add_header(Buffer *out, const TarEntry *entry)
{
    if (entry->attributes.len) {
        add_block(
            out,
            &(TarEntry){ .type = TAR_PAX, .name = "pax", .size = (int64_t)entry->attributes.len });
        buffer_add(out, entry->attributes.data, entry->attributes.len);
        buffer_add(out, zeros, tar_padding(entry->attributes.len).len);
    }
    add_if_long(out, TAR_LONG_LINK, entry->link);
    add_if_long(out, TAR_LONG_NAME, entry->name);
    add_block(out, entry);
}
