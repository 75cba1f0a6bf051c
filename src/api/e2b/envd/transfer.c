/* /files: the content of files, each way. */
#include <ctype.h>
#include <string.h>

#include "api/e2b/envd/envd.h"
#include "api/e2b/envd/inflow.h"
#include "api/space/files.h"
#include "http/multipart.h"
#include "http/relay.h"

#define LABEL_HEADER "X-Metadata-"

/* ext4 keeps a file's attributes in one block. */
enum { LABELS_MAX = 3 << 10, LABEL_NAME_MAX = 240, FILES_MAX = 10000 };

static bool check_path(const char *path, Error **err)
{
    return (path && *path && strlen(path) <= FILE_PATH_MAX) ||
           error_set(err, ERR_INVALID, "a file needs a path of 1 to %d bytes", FILE_PATH_MAX);
}

static void suggest_name(HttpRequest *http, const char *path)
{
    AUTO_BUFFER Buffer value = { 0 };

    buffer_add_text(&value, "attachment; filename*=UTF-8''");
    for (const char *at = text_after(strrchr(path, '/') ?: "", "/") ?: path; *at; at++) {
        if (isalnum((uint8_t)*at) || strchr(".-_", *at))
            buffer_add(&value, at, 1);
        else
            buffer_printf(&value, "%%%02X", (uint8_t)*at);
    }
    http_add_header(http, "Content-Disposition", buffer_text(&value));
}

bool envd_download(Envd *envd, Error **err)
{
    FileRequest request = { .flags = FILE_UNCHECKED, .path = api_query(envd->call, "path") };

    if (!check_path(request.path, err))
        return false;
    FileAccess access = envd_access(envd, &request.path);
    suggest_name(envd->call->http, request.path);
    return reply_with_file(envd->call, &access, request, err);
}

typedef struct {
    Envd *envd;
    Inflow body;
    Upload upload;
    Buffer labels;
    json_t *written;
} Arrival;

static void arrival_free(Arrival *arrival)
{
    inflow_free(&arrival->body);
    upload_free(&arrival->upload);
    buffer_free(&arrival->labels);
    json_decref(arrival->written);
}

static bool read_labels(const HttpRequest *http, Buffer *out, Error **err)
{
    HttpPair headers[HTTP_HEADERS_MAX];
    size_t count = http_headers(http, headers);

    for (const HttpPair *header = headers; header < headers + count; header++) {
        if (strncasecmp(header->key, LABEL_HEADER, strlen(LABEL_HEADER)) != 0)
            continue;
        const char *name = header->key + strlen(LABEL_HEADER);
        if (!*name || strlen(name) > LABEL_NAME_MAX)
            return error_set(err, ERR_INVALID, "a key of the metadata has 1 to %d bytes",
                             LABEL_NAME_MAX);
        for (; *name; name++)
            buffer_printf(out, "%c", tolower((uint8_t)*name));
        buffer_printf(out, "%c%s%c", 0, header->value, 0);
    }
    return out->len <= LABELS_MAX ||
           error_set(err, ERR_INVALID, "a file's metadata has at most %d bytes", LABELS_MAX);
}

static bool begin_file(Arrival *arrival, const char *path, Error **err)
{
    FileRequest target = { .flags = FILE_PARENTS | FILE_ANNOUNCE,
                           .path = path,
                           .includes = buffer_bytes(&arrival->labels) };
    Upload *upload = &arrival->upload;

    if (!check_path(path, err))
        return false;
    if (json_array_size(arrival->written) == FILES_MAX)
        return error_set(err, ERR_INVALID, "an upload has at most %d files", FILES_MAX);
    FileAccess access = envd_access(arrival->envd, &target.path);
    if ((!upload->call &&
         !upload_begin(upload, &access, &(FileRequest){ FILE_WRITE, .flags = FILE_UNCHECKED },
                       err)) ||
        !upload_file(upload, &target, err))
        return false;
    if (*upload->path != '/' || strlen(upload->path) > 2 * (size_t)FILE_PATH_MAX)
        return file_call_refuse_answer(err);
    json_array_append_new(arrival->written,
                          json_pack("{so so ss so*}", "name",
                                    json_text(strrchr(upload->path, '/') + 1), "path",
                                    json_text(upload->path), "type", "file", "metadata",
                                    envd_labels_view(buffer_bytes(&arrival->labels))));
    return true;
}

static bool take_bare(Arrival *arrival, const char *path, Error **err)
{
    if (!begin_file(arrival, path, err))
        return false;
    for (Bytes piece; inflow_next(&arrival->body, &piece, err);) {
        if (!piece.len)
            return true;
        if (!upload_write(&arrival->upload, piece, err))
            break;
    }
    return false;
}

static bool begin_part(Arrival *arrival, const Multipart *form, const char *path, Error **err)
{
    if (!text_equal(form->name, "file"))
        return error_set(err, ERR_INVALID, "each part of the form must be named file");
    if (path && json_array_size(arrival->written))
        return error_set(err, ERR_INVALID,
                         "with a path in the query, the form can hold only one file");
    return begin_file(arrival, path ?: form->filename, err);
}

static bool take_form(Arrival *arrival, const char *type, const char *path, Error **err)
{
    AUTO_MULTIPART Multipart form = { 0 };
    Bytes piece;

    if (!multipart_begin(&form, type, err))
        return false;
    for (MultipartEvent event; (event = multipart_next(&form, &piece, err)) != MULTIPART_END;) {
        if (event == MULTIPART_BROKEN ||
            (event == MULTIPART_PART && !begin_part(arrival, &form, path, err)) ||
            (event == MULTIPART_DATA && !upload_write(&arrival->upload, piece, err)))
            return false;
        if (event != MULTIPART_NEEDS_MORE)
            continue;
        if (!inflow_next(&arrival->body, &piece, err))
            return false;
        if (!piece.len)
            return error_set(err, ERR_INVALID, "the form ends before its last boundary");
        multipart_add(&form, piece);
    }
    /* The body's own end, where gzip has its checksum. */
    for (size_t after = 0; inflow_next(&arrival->body, &piece, err); after += piece.len) {
        if (!piece.len || after > MULTIPART_HEAD_MAX)
            return !piece.len ||
                   error_set(err, ERR_INVALID, "too much follows the form's last boundary");
    }
    return false;
}

bool envd_upload(Envd *envd, Error **err)
{
    __attribute__((cleanup(arrival_free))) Arrival arrival = { envd, .written = json_array() };
    HttpRequest *http = envd->call->http;
    const char *type = http_header(http, "Content-Type") ?: "";
    const char *path = api_query(envd->call, "path");
    bool is_form = strncasecmp(type, "multipart/", strlen("multipart/")) == 0;
    FileTotals totals;

    path = path && *path ? path : NULL;
    return read_labels(http, &arrival.labels, err) && inflow_begin(&arrival.body, http, err) &&
           (is_form ? take_form(&arrival, type, path, err) : take_bare(&arrival, path, err)) &&
           (!arrival.upload.call || upload_finish(&arrival.upload, &totals, err)) &&
           api_reply(envd->call, 200, TAKE(arrival.written));
}
