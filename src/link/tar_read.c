#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "link/tar.h"

#define SPARSE_PROBLEM "it has a sparse entry; make it without --sparse"

static bool refuse(TarReader *reader, const char *problem)
{
    reader->problem = problem;
    return false;
}

static bool parse_base_256(const uint8_t *field, size_t width, int64_t *out)
{
    int64_t value = (field[0] & 0x3f) - (field[0] & 0x40);

    for (size_t i = 1; i < width; i++) {
        if (__builtin_mul_overflow(value, 256, &value))
            return false;
        value += field[i];
    }
    *out = value;
    return true;
}

static bool parse_number(const char *field, size_t width, int64_t *out)
{
    size_t i = 0;

    if (field[0] & 0x80)
        return parse_base_256((const uint8_t *)field, width, out);
    while (i < width && field[i] == ' ')
        i++;
    for (*out = 0; i < width && field[i] >= '0' && field[i] <= '7'; i++)
        *out = *out * 8 + (field[i] - '0');
    return i == width || field[i] == ' ' || field[i] == '\0';
}
#define PARSE_NUMBER(field, out) parse_number(field, sizeof(field), out)

/* Consumes at least one digit. */
static bool take_decimal(Bytes *in, int64_t *out)
{
    size_t len = 0;
    Bytes digits;

    for (*out = 0; len < in->len && in->data[len] >= '0' && in->data[len] <= '9'; len++) {
        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, in->data[len] - '0', out))
            return false;
    }
    return len && bytes_take(in, len, &digits);
}

static bool take_text(Bytes *in, const char *text)
{
    size_t len = strlen(text);
    Bytes taken;

    return in->len >= len && memcmp(in->data, text, len) == 0 && bytes_take(in, len, &taken);
}

static bool parse_time(Bytes text, struct timespec *out)
{
    bool is_negative = take_text(&text, "-");
    int64_t seconds;
    int64_t fraction = 0;

    if (!take_decimal(&text, &seconds) || (text.len && !take_text(&text, ".")))
        return false;
    for (int64_t unit = SECOND / 10; text.len; unit /= 10) {
        uint64_t digit;
        if (!bytes_take_number(&text, 1, &digit) || digit < '0' || digit > '9')
            return false;
        fraction += unit * (int64_t)(digit - '0');
    }
    *out = !is_negative ? (struct timespec){ seconds, fraction }
           : fraction   ? (struct timespec){ -seconds - 1, SECOND - fraction }
                        : (struct timespec){ -seconds, 0 };
    return true;
}

static bool set_text(Buffer *out, Bytes text)
{
    buffer_truncate(out, 0);
    buffer_add(out, text.data, text.len);
    return strlen(buffer_text(out)) == text.len;
}

/* From NAME=VALUE. The caller frees the name. */
static char *split_attribute(Bytes record, Bytes *value)
{
    const uint8_t *sign = memchr(record.data, '=', record.len);
    size_t len = sign ? (size_t)(sign - record.data) : 0;

    if (!len)
        return NULL;
    *value = (Bytes){ sign + 1, record.len - len - 1 };
    return xstrndup((const char *)record.data, len);
}

static bool keep_attribute(TarReader *reader, Bytes record)
{
    Bytes value;
    AUTO_FREE char *name = split_attribute(record, &value);

    if (name)
        tar_add_attribute(&reader->next.attributes, name, value);
    return name && reader->next.attributes.len <= TAR_EXTENSION_MAX;
}

static bool apply_pax_record(TarReader *reader, Bytes record)
{
    if (take_text(&record, "path="))
        return set_text(&reader->next.name, record);
    if (take_text(&record, "linkpath="))
        return set_text(&reader->next.link, record);
    if (take_text(&record, "size="))
        return reader->next.has_size = take_decimal(&record, &reader->next.size) && !record.len;
    if (take_text(&record, "uid="))
        return reader->next.has_uid = take_decimal(&record, &reader->next.uid) && !record.len;
    if (take_text(&record, "gid="))
        return reader->next.has_gid = take_decimal(&record, &reader->next.gid) && !record.len;
    if (take_text(&record, TAR_ATTRIBUTE_KEY))
        return keep_attribute(reader, record);
    if (take_text(&record, "mtime="))
        return reader->next.has_time = parse_time(record, &reader->next.time);
    return !take_text(&record, "GNU.sparse.") || refuse(reader, SPARSE_PROBLEM);
}

/* A record is "LENGTH KEY=VALUE\n", and its length counts all of that. */
static bool take_pax_record(Bytes *in, Bytes *record)
{
    Bytes ahead = *in;
    int64_t len;

    return take_decimal(&ahead, &len) && bytes_take(in, (size_t)len, record) &&
           take_decimal(record, &len) && take_text(record, " ") && record->len &&
           record->data[--record->len] == '\n';
}

char *tar_take_attribute(Bytes *attributes, Bytes *value)
{
    Bytes record;

    return take_pax_record(attributes, &record) && take_text(&record, TAR_ATTRIBUTE_KEY)
               ? split_attribute(record, value)
               : NULL;
}

static bool apply_pax(TarReader *reader, Bytes in)
{
    while (in.len) {
        Bytes record;
        if (!take_pax_record(&in, &record) || !apply_pax_record(reader, record))
            return refuse(reader, reader->problem ?: "a pax header is damaged");
    }
    return true;
}

static Bytes text_of(const void *field, size_t width)
{
    return (Bytes){ field, width ? strnlen(field, width) : 0 };
}

/* A global header is skipped: git puts a commit id there, and nothing common puts more. */
static bool apply_extension(TarReader *reader)
{
    Bytes content = buffer_bytes(&reader->gathered);

    if (reader->extension == TAR_LONG_NAME || reader->extension == TAR_LONG_LINK)
        return set_text(reader->extension == TAR_LONG_NAME ? &reader->next.name
                                                           : &reader->next.link,
                        text_of(content.data, content.len));
    return reader->extension == TAR_PAX_GLOBAL || apply_pax(reader, content);
}

static void choose_names(TarReader *reader, const TarHeader *header)
{
    Bytes name = text_of(header->name, sizeof header->name);
    bool has_prefix = memcmp(header->magic, "ustar", sizeof "ustar") == 0 && header->prefix[0];

    set_text(&reader->link, reader->next.link.len ? buffer_bytes(&reader->next.link)
                                                  : text_of(header->link, sizeof header->link));
    if (reader->next.name.len || !has_prefix) {
        set_text(&reader->name, reader->next.name.len ? buffer_bytes(&reader->next.name) : name);
    } else {
        set_text(&reader->name, text_of(header->prefix, sizeof header->prefix));
        buffer_add_text(&reader->name, "/");
        buffer_add(&reader->name, name.data, name.len);
    }
    buffer_truncate(&reader->next.name, 0);
    buffer_truncate(&reader->next.link, 0);
}

static bool begin_entry(TarReader *reader, const TarHeader *header, int64_t size)
{
    TarType type = (uint8_t)header->type;
    TarEntry entry = { .type = type && type != '7' ? type : TAR_FILE };
    bool is_device = entry.type == TAR_CHARACTER_DEVICE || entry.type == TAR_BLOCK_DEVICE;
    int64_t mode;
    int64_t seconds;

    if (entry.type < TAR_FILE || entry.type > TAR_FIFO)
        return refuse(reader,
                      header->type == 'S' ? SPARSE_PROBLEM : "an entry has an unknown type");
    if (!PARSE_NUMBER(header->mode, &mode) || !PARSE_NUMBER(header->uid, &entry.uid) ||
        !PARSE_NUMBER(header->gid, &entry.gid) || !PARSE_NUMBER(header->modified, &seconds) ||
        (is_device &&
         !(PARSE_NUMBER(header->major, &entry.major) && PARSE_NUMBER(header->minor, &entry.minor))))
        return refuse(reader, "a header has a damaged number");
    choose_names(reader, header);
    if (reader->name.len > TAR_NAME_MAX || reader->link.len > TAR_NAME_MAX)
        return refuse(reader, "a name is longer than 4096 bytes");
    if (!reader->name.len)
        return refuse(reader, "an entry has no name");

    /* Before ustar, a slash at the end was what marked a directory. */
    if (!header->type && reader->name.data[reader->name.len - 1] == '/')
        entry.type = TAR_DIRECTORY;
    entry.name = buffer_text(&reader->name);
    entry.link = buffer_text(&reader->link);
    entry.mode = (mode_t)(mode & ALLPERMS);
    entry.uid = reader->next.has_uid ? reader->next.uid : entry.uid;
    entry.size = entry.type != TAR_FILE ? 0 : reader->next.has_size ? reader->next.size : size;
    entry.modified = reader->next.has_time ? reader->next.time : (struct timespec){ seconds, 0 };
    entry.gid = reader->next.has_gid ? reader->next.gid : entry.gid;
    set_text(&reader->attributes, buffer_bytes(&reader->next.attributes));
    entry.attributes = buffer_bytes(&reader->attributes);
    buffer_truncate(&reader->next.attributes, 0);
    reader->next.has_size = reader->next.has_time = false;
    reader->next.has_uid = reader->next.has_gid = false;
    reader->entry = entry;
    reader->left = (uint64_t)entry.size;
    reader->state = TAR_IN_DATA;
    return true;
}

static bool is_compressed(Bytes start)
{
    return take_text(&start, "\x1f\x8b") || take_text(&start, "BZh") ||
           take_text(&start, "\3757zXZ") || take_text(&start, "\x28\xb5\x2f\xfd") ||
           take_text(&start, "PK\3\4");
}

static bool apply_header(TarReader *reader)
{
    const TarHeader *header = (const TarHeader *)reader->gathered.data;
    int64_t checksum;
    int64_t size;

    if (bytes_all_zero(buffer_bytes(&reader->gathered))) {
        reader->state = TAR_PAST_END;
        return true;
    }
    if (!PARSE_NUMBER(header->checksum, &checksum) || checksum != tar_checksum(header))
        return refuse(reader, reader->offset > TAR_BLOCK ? "a header has a wrong checksum"
                                                         : tar_explain_end(reader));
    if (!PARSE_NUMBER(header->size, &size) || size < 0)
        return refuse(reader, "a header has a damaged size");
    if (!header->type || !strchr("KLxg", header->type))
        return begin_entry(reader, header, size);
    reader->extension = (uint8_t)header->type;
    reader->left = (uint64_t)size;
    reader->state = TAR_IN_EXTENSION;
    return size <= TAR_EXTENSION_MAX || refuse(reader, "an extended header is larger than 1 MiB");
}

static Bytes take_some(TarReader *reader, Bytes *in, uint64_t most)
{
    Bytes part;

    bytes_take(in, MIN_OF(in->len, most), &part);
    reader->offset += part.len;
    return part;
}

static bool gather(TarReader *reader, Bytes *in, uint64_t len)
{
    Bytes part = take_some(reader, in, len - reader->gathered.len);

    buffer_add(&reader->gathered, part.data, part.len);
    return reader->gathered.len == len;
}

static void expect_header(TarReader *reader, uint64_t after_size)
{
    reader->padding = tar_padding(after_size).len;
    reader->state = TAR_IN_HEADER;
}

static TarEvent read_data(TarReader *reader, Bytes *in)
{
    if (!reader->left) {
        expect_header(reader, (uint64_t)reader->entry.size);
        return TAR_ENTRY_DONE;
    }
    reader->data = take_some(reader, in, reader->left);
    reader->left -= reader->data.len;
    return reader->data.len ? TAR_GOT_DATA : TAR_NEED_MORE;
}

TarEvent tar_read(TarReader *reader, Bytes *in)
{
    if (reader->state == TAR_IN_DATA)
        return read_data(reader, in);

    while (!reader->problem && reader->state != TAR_IN_DATA) {
        bool in_header = reader->state == TAR_IN_HEADER;
        if (reader->state == TAR_PAST_END) {
            take_some(reader, in, in->len);
            return TAR_NEED_MORE;
        }
        reader->padding -= take_some(reader, in, reader->padding).len;
        if (!gather(reader, in, in_header ? TAR_BLOCK : reader->left))
            return TAR_NEED_MORE;
        if (in_header)
            apply_header(reader);
        else if (apply_extension(reader))
            expect_header(reader, reader->left);
        buffer_truncate(&reader->gathered, 0);
    }
    return reader->problem ? TAR_DAMAGED : TAR_GOT_ENTRY;
}

const char *tar_explain_end(const TarReader *reader)
{
    if (reader->state == TAR_PAST_END)
        return NULL;
    if (!reader->offset)
        return "it is empty";
    if (reader->offset > reader->gathered.len)
        return "it is cut short";
    return is_compressed(buffer_bytes(&reader->gathered)) ? "it is compressed; send a plain tar"
                                                          : "it does not start with a tar header";
}

void tar_reader_free(TarReader *reader)
{
    buffer_free(&reader->gathered);
    buffer_free(&reader->name);
    buffer_free(&reader->link);
    buffer_free(&reader->next.name);
    buffer_free(&reader->next.link);
    buffer_free(&reader->attributes);
    buffer_free(&reader->next.attributes);
}
