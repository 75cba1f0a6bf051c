#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "api/base64.h"
#include "api/space/files.h"

#define WRITE_MAX (16 * MIB)
#define BATCH_BYTES_MAX (3 * MIB)
/* Base64, with room for a client that escapes each slash, and for the other members. */
#define BODY_MAX(decoded) ((decoded) / 2 * 3 + MIB)

enum { BATCH_ENTRIES_MAX = 256 };

typedef struct {
    FileRequest target;
    Buffer data;
} Write;

static bool read_write(const Fields *in, size_t max, Write *out, Error **err)
{
    const char *encoded = NULL;

    if (!read_file_path(in, "path", &out->target.path, err) ||
        !read_file_flag(in, "append", false, FILE_APPEND, &out->target.flags, err) ||
        !field_text(in, "data_base64", FIELD_REQUIRED, 0, SIZE_MAX, &encoded, err))
        return false;
    if (!base64_decode(bytes_of_text(encoded), &out->data))
        return field_fail(in, "data_base64", err, ERR_INVALID, "must be base64, with padding");
    return out->data.len <= max ||
           field_fail(in, "data_base64", err, ERR_INVALID,
                      "holds over %zu bytes; PUT files/content takes any size", max);
}

static bool send_writes(Upload *upload, const FileAccess *access, const Write *writes, size_t count,
                        Error **err)
{
    FileTotals totals;

    if (!upload_begin(upload, access, &(FileRequest){ .verb = FILE_WRITE }, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!upload_file(upload, &writes[i].target, err) ||
            !upload_write(upload, buffer_bytes(&writes[i].data), err))
            return false;
    }
    return upload_finish(upload, &totals, err);
}

static void write_free(Write *write)
{
    buffer_free(&write->data);
}

bool space_write_file(ApiCall *call, Error **err)
{
    __attribute__((cleanup(write_free))) Write write = { 0 };
    AUTO_UPLOAD Upload upload = { 0 };
    FileAccess access;
    Fields body;

    return api_body_up_to(call, BODY_MAX(WRITE_MAX), &body, err) &&
           read_file_access(call, &body, &access, err) &&
           read_write(&body, WRITE_MAX, &write, err) &&
           read_file_flag(&body, "parents", false, FILE_PARENTS, &write.target.flags, err) &&
           send_writes(&upload, &access, &write, 1, err) &&
           api_reply(call, 200, json_pack("{sI}", "bytes_written", (json_int_t)write.data.len));
}

typedef struct {
    Write *writes;
    size_t count;
} Batch;

static void batch_free(Batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        write_free(&batch->writes[i]);
    free(batch->writes);
}

static bool read_batch(const Fields *body, Batch *out, Error **err)
{
    json_t *entries = NULL;
    uint64_t flags = 0;
    size_t total = 0;

    if (!field_array(body, "entries", FIELD_REQUIRED, 1, BATCH_ENTRIES_MAX, &entries, err) ||
        !read_file_flag(body, "parents", false, FILE_PARENTS, &flags, err))
        return false;
    out->count = json_array_size(entries);
    out->writes = xcalloc(out->count, sizeof *out->writes);
    for (size_t i = 0; i < out->count; i++) {
        Fields entry = { .object = json_array_get(entries, i) };
        Write *write = &out->writes[i];
        snprintf(entry.path, sizeof entry.path, "entries.%zu", i);
        write->target.flags = flags;
        if (!json_is_object(entry.object))
            return field_fail(body, "entries", err, ERR_MALFORMED, "must hold only objects");
        if (!read_write(&entry, BATCH_BYTES_MAX, write, err))
            return false;
        if (flags && write->target.flags & FILE_APPEND)
            return field_fail(body, "parents", err, ERR_INVALID, "cannot go with append");
        total += write->data.len + strlen(write->target.path);
    }
    return total <= BATCH_BYTES_MAX ||
           field_fail(body, "entries", err, ERR_INVALID, "hold over %lld bytes of data and paths",
                      BATCH_BYTES_MAX);
}

bool space_write_files(ApiCall *call, Error **err)
{
    __attribute__((cleanup(batch_free))) Batch batch = { 0 };
    AUTO_UPLOAD Upload upload = { 0 };
    FileAccess access;
    Fields body;

    /* A path may be all \uXXXX. */
    if (!api_body_up_to(call, BODY_MAX(2 * BATCH_BYTES_MAX), &body, err) ||
        !read_file_access(call, &body, &access, err) || !read_batch(&body, &batch, err))
        return false;
    if (send_writes(&upload, &access, batch.writes, batch.count, err))
        return api_reply(call, 200, json_pack("{sI}", "files_written", (json_int_t)batch.count));

    int64_t written = upload.call ? file_call_files_before_failure(upload.call) : -1;
    if (written < 0)
        return false;
    AUTO_FREE char *number = xasprintf("%" PRId64, MIN_OF(written, (int64_t)batch.count));
    return error_detail(err, "files_written", number);
}
