#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "api/failure.h"
#include "api/space/files.h"
#include "http/stream.h"

#define READ_MAX (16 * MIB)
#define BYTES_TYPE "application/octet-stream"

/* The query as if it were a body. A path there need not be UTF-8. */
static bool read_query(ApiCall *call, FileAccess *access, const char **path, Error **err)
{
    static const char *const keys[] = { "path", "user" };
    Fields query = { .object = call->body = json_object() };

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *value = api_query(call, keys[i]);
        if (value)
            json_object_set_new(query.object, keys[i], json_string_nocheck(value));
    }
    if (!field_get(&query, "path"))
        return field_fail(&query, "path", err, ERR_INVALID, "is missing from the query");
    return read_file_access(call, &query, access, err) && read_file_path(&query, "path", path, err);
}

/* The head waits for the first piece, so that an early failure still gets its status. */
static bool relay_download(ApiCall *call, Download *download, int status, const char *type,
                           Error **err)
{
    const FileExtent *extent = &download->extent;
    Bytes piece;

    if (!download_next(download, &piece, err))
        return false;
    if (status == 206) {
        AUTO_FREE char *range = xasprintf("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, extent->offset,
                                          extent->offset + extent->length - 1, extent->total);
        http_add_header(call->http, "Content-Range", range);
    }
    /* What a guest wrote must never run as a page of the API's origin. */
    http_add_header(call->http, "X-Content-Type-Options", "nosniff");
    http_set_write_timeout(call->http, service_settings(call->context)->stream_stall);
    if (extent->length == FILE_UNKNOWN_SIZE)
        http_stream_begin(call->http, status, type);
    else
        http_stream_begin_sized(call->http, status, type, extent->length);
    while (piece.len && http_stream_write(call->http, piece)) {
        if (!download_next(download, &piece, err))
            return false;
    }
    return true;
}

bool space_read_file(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_READ, .flags = FILE_ANY_SIZE };
    AUTO_DOWNLOAD Download download = { 0 };
    int64_t offset = 0;
    int64_t length = 0;
    FileAccess access;
    Fields body;

    if (!api_body(call, &body, err) || !read_file_access(call, &body, &access, err) ||
        !read_file_path(&body, "path", &request.path, err) ||
        !field_int(&body, "offset", FIELD_OPTIONAL, 0, INT64_MAX, &offset, err) ||
        !field_int(&body, "length", FIELD_REQUIRED, 1, READ_MAX, &length, err))
        return false;
    request.offset = (uint64_t)offset;
    request.length = (uint64_t)length;
    return download_begin(&download, &access, &request, err) &&
           relay_download(call, &download, 200, BYTES_TYPE, err);
}

/* One range of bytes. HTTP lets a server ignore any other, and If-Range can match nothing here. */
static bool read_range(const ApiCall *call, FileRequest *out)
{
    const char *header = http_header(call->http, "Range");
    AUTO_FREE char *first = xstrdup(header ? text_after(header, "bytes=") : NULL);
    char *last = first ? strchr(first, '-') : NULL;
    uint64_t from = 0;
    uint64_t to = INT64_MAX;

    if (!last || http_header(call->http, "If-Range"))
        return false;
    *last++ = '\0';
    if ((!*first && !*last) || (*first && !parse_decimal(first, INT64_MAX, &from)) ||
        (*last && !parse_decimal(last, INT64_MAX, &to)) || to < from)
        return false;
    out->flags |= *first ? 0 : FILE_FROM_END;
    out->offset = *first ? from : to;
    out->length = to - from + 1;
    return true;
}

static bool refuse_range(ApiCall *call, uint64_t total)
{
    AUTO_FREE char *range = xasprintf("bytes */%" PRIu64, total);
    AUTO_ERROR Error *error = NULL;

    error_fill(&error, ERR_INVALID, "the range lies outside the file's %" PRIu64 " bytes", total);
    http_add_header(call->http, "Content-Range", range);
    api_failure_reply(call, 416, call->route->shape, error);
    return true;
}

bool reply_with_file(ApiCall *call, const FileAccess *access, FileRequest request, Error **err)
{
    AUTO_DOWNLOAD Download download = { 0 };

    request.verb = FILE_READ;
    request.length = UINT64_MAX;
    bool has_range = read_range(call, &request);
    if (!download_begin(&download, access, &request, err))
        return false;
    if (download.extent.total == FILE_UNKNOWN_SIZE)
        return relay_download(call, &download, 200, BYTES_TYPE, err);
    http_add_header(call->http, "Accept-Ranges", "bytes");
    if (has_range && !download.extent.length)
        return refuse_range(call, download.extent.total);
    return relay_download(call, &download, has_range ? 206 : 200, BYTES_TYPE, err);
}

bool space_download_file(ApiCall *call, Error **err)
{
    FileRequest request = { 0 };
    FileAccess access;

    return read_query(call, &access, &request.path, err) &&
           reply_with_file(call, &access, request, err);
}

bool space_download_archive(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_PACK };
    AUTO_DOWNLOAD Download download = { 0 };
    FileAccess access;

    return read_query(call, &access, &request.path, err) &&
           download_begin(&download, &access, &request, err) &&
           relay_download(call, &download, 200, "application/x-tar", err);
}

static bool refuse_option(const char *key, const char *rule, Error **err)
{
    return field_fail(&(Fields){ 0 }, key, err, ERR_INVALID, "%s", rule);
}

static bool read_write_options(const ApiCall *call, FileRequest *out, Error **err)
{
    const char *mode = api_query(call, "mode");
    const char *parents = api_query(call, "parents");

    if (parents && !text_equal(parents, "true") && !text_equal(parents, "false"))
        return refuse_option("parents", "must be true or false", err);
    out->flags |= (text_equal(parents, "true") ? FILE_PARENTS : 0) | (mode ? FILE_HAS_MODE : 0);
    out->mode = mode ? strtoull(mode, NULL, 8) : 0;
    return !mode || (*mode && !mode[strspn(mode, "01234567")] && out->mode <= ALLPERMS) ||
           refuse_option("mode", "must be octal, from 0 to 7777", err);
}

/* Storing such a body as it is would be a silent surprise. */
static bool require_plain_body(const ApiCall *call, Error **err)
{
    const char *encoding = http_header(call->http, "Content-Encoding");

    if (http_header(call->http, "Content-Range"))
        return error_set(err, ERR_INVALID, "an upload is whole, and takes no Content-Range");
    return !encoding || text_equal(encoding, "identity") ||
           error_set(err, ERR_MEDIA_TYPE, "an upload takes no Content-Encoding");
}

static bool relay_upload(ApiCall *call, Upload *upload, FileTotals *out, Error **err)
{
    Bytes piece;

    while (http_body_next(call->http, INT64_MAX, &piece, err)) {
        if (!piece.len)
            return upload_finish(upload, out, err);
        if (!upload_write(upload, piece, err))
            return false;
    }
    return false;
}

bool space_upload_file(ApiCall *call, Error **err)
{
    FileRequest target = { .flags = FILE_ANNOUNCE };
    AUTO_UPLOAD Upload upload = { 0 };
    FileAccess access;
    FileTotals totals;

    return read_query(call, &access, &target.path, err) && read_write_options(call, &target, err) &&
           require_plain_body(call, err) &&
           upload_begin(&upload, &access, &(FileRequest){ .verb = FILE_WRITE }, err) &&
           upload_file(&upload, &target, err) && relay_upload(call, &upload, &totals, err) &&
           api_reply(call, 200, json_pack("{sI}", "bytes_written", (json_int_t)totals.bytes));
}

bool space_upload_archive(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_UNPACK };
    AUTO_UPLOAD Upload upload = { 0 };
    FileAccess access;
    FileTotals totals;

    return read_query(call, &access, &request.path, err) && require_plain_body(call, err) &&
           upload_begin(&upload, &access, &request, err) &&
           relay_upload(call, &upload, &totals, err) &&
           api_reply(call, 200,
                     json_pack("{sI sI}", "files_written", (json_int_t)totals.files,
                               "bytes_written", (json_int_t)totals.bytes));
}
