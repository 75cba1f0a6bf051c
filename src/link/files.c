#include "link/files.h"

#include <string.h>

enum { NUMBER_SIZE = 8, LENGTH_SIZE = 4, FIELDS_MAX = 14 };

typedef struct {
    enum { FIELD_END, FIELD_NUMBER, FIELD_TEXT, FIELD_BYTES, FIELD_LATER } kind;
    size_t member;
} Field;

// clang-format off
#define NUMBER(name) { FIELD_NUMBER, offsetof(FileRecord, name) }
#define TEXT(name) { FIELD_TEXT, offsetof(FileRecord, name) }
#define BYTES(name) { FIELD_BYTES, offsetof(FileRecord, name) }
/* An older agent ends the record here. */
#define LATER { FIELD_LATER, 0 }
// clang-format on

static const Field layouts[FILE_BUSY + 1][FIELDS_MAX + 1] = {
    [FILE_END] = { NUMBER(totals.files), NUMBER(totals.bytes) },
    [FILE_FAILURE] = { NUMBER(failure.cause), NUMBER(failure.files), TEXT(failure.text) },
    [FILE_TARGET] = { NUMBER(target.verb), NUMBER(target.flags), NUMBER(target.mode),
                      NUMBER(target.offset), NUMBER(target.length), TEXT(target.path),
                      TEXT(target.new_path), BYTES(target.roots), BYTES(target.includes),
                      BYTES(target.excludes) },
    [FILE_READY] = { NUMBER(extent.offset), NUMBER(extent.length), NUMBER(extent.total), LATER,
                     TEXT(extent.path) },
    [FILE_ENTRY] = { NUMBER(entry.mode), NUMBER(entry.size), NUMBER(entry.modified),
                     NUMBER(entry.uid), NUMBER(entry.gid), NUMBER(entry.links), TEXT(entry.path),
                     TEXT(entry.target), LATER, TEXT(entry.owner), TEXT(entry.group),
                     TEXT(entry.resolved), NUMBER(entry.resolved_mode), BYTES(entry.labels) },
    [FILE_CHANGE] = { NUMBER(change.kinds), NUMBER(change.time), TEXT(change.root),
                      TEXT(change.path) },
    [FILE_TRACKING] = { NUMBER(tracking.observed_since), NUMBER(tracking.retained_since),
                        NUMBER(tracking.epoch), NUMBER(tracking.position),
                        NUMBER(tracking.overflowed) },
};

const char *file_take_text(Bytes *in)
{
    const uint8_t *end = in->len ? memchr(in->data, 0, in->len) : NULL;
    Bytes text;

    return end && bytes_take(in, (size_t)(end - in->data) + 1, &text) ? (const char *)text.data
                                                                      : NULL;
}

static void add_fields(Buffer *out, const FileRecord *record)
{
    for (const Field *field = layouts[record->type]; field->kind != FIELD_END; field++) {
        const void *member = (const char *)record + field->member;
        if (field->kind == FIELD_NUMBER) {
            buffer_add_number(out, NUMBER_SIZE, *(const uint64_t *)member);
        } else if (field->kind == FIELD_TEXT) {
            const char *text = *(const char *const *)member ?: "";
            buffer_add(out, text, strlen(text) + 1);
        } else if (field->kind == FIELD_BYTES) {
            const Bytes *bytes = member;
            buffer_add_number(out, LENGTH_SIZE, bytes->len);
            buffer_add(out, bytes->data, bytes->len);
        }
    }
}

static bool take_field(Bytes *in, const Field *field, FileRecord *out)
{
    void *member = (char *)out + field->member;
    uint64_t len;

    if (field->kind == FIELD_NUMBER)
        return bytes_take_number(in, NUMBER_SIZE, member);
    if (field->kind == FIELD_BYTES)
        return bytes_take_number(in, LENGTH_SIZE, &len) && bytes_take(in, len, member);
    const char *text = file_take_text(in);
    *(const char **)member = text;
    return text != NULL;
}

bool file_record_decode(FileRecordType type, Bytes payload, FileRecord *out)
{
    if (type < FILE_DATA || type >= COUNT_OF(layouts))
        return false;
    *out = (FileRecord){ .type = type };
    if (type == FILE_DATA)
        out->data = payload;
    for (const Field *field = layouts[type]; field->kind != FIELD_END; field++) {
        static const uint8_t zeros[FIELDS_MAX * NUMBER_SIZE];
        if (field->kind == FIELD_LATER && !payload.len)
            payload = (Bytes){ zeros, sizeof zeros };
        if (field->kind != FIELD_LATER && !take_field(&payload, field, out))
            return false;
    }
    return true;
}

void file_header_encode(uint8_t out[FILE_HEADER_SIZE], FileRecordType type, size_t len)
{
    out[0] = (uint8_t)type;
    for (int i = LENGTH_SIZE; i > 0; i--, len >>= 8)
        out[i] = (uint8_t)len;
}

bool file_header_decode(const uint8_t in[FILE_HEADER_SIZE], FileRecordType *type, size_t *len)
{
    uint64_t number = 0;

    bytes_take_number(&(Bytes){ in + 1, LENGTH_SIZE }, LENGTH_SIZE, &number);
    *type = (FileRecordType)in[0];
    *len = number;
    return number <= FILE_RECORD_MAX;
}

void file_record_encode(Buffer *out, const FileRecord *record)
{
    size_t start = out->len;

    buffer_add_number(out, FILE_HEADER_SIZE, 0);
    if (record->type == FILE_DATA)
        buffer_add(out, record->data.data, record->data.len);
    add_fields(out, record);
    file_header_encode(out->data + start, record->type, out->len - start - FILE_HEADER_SIZE);
}

void file_request_encode(Buffer *out, const FileRequest *request)
{
    add_fields(out, &(FileRecord){ .type = FILE_TARGET, .target = *request });
}

bool file_request_decode(Bytes in, FileRequest *out)
{
    FileRecord record;

    if (!file_record_decode(FILE_TARGET, in, &record))
        return false;
    *out = record.target;
    return true;
}
