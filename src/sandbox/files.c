#include "sandbox/files.h"

#include <string.h>

bool files_change(const FileAccess *access, const FileRequest *request, Error **err)
{
    AUTO_FILE_CALL FileCall *call = file_call_open(access, request, err);
    FileRecord end;

    return call && file_call_receive(call, FILE_END, true, &end, err);
}

static bool is_plausible(const FileEntry *entry)
{
    return *entry->path == '/' && entry->size <= INT64_MAX &&
           (entry->mode | entry->uid | entry->gid | entry->links) <= UINT32_MAX;
}

bool files_visit(const FileAccess *access, const FileRequest *request, FileVisitor *visit,
                 void *context, Error **err)
{
    AUTO_FILE_CALL FileCall *call = file_call_open(access, request, err);
    bool is_stat = request->verb != FILE_LIST;
    size_t text_len = 0;
    FileRecord record;

    for (int count = 0; call && file_call_receive(call, FILE_ENTRY, true, &record, err); count++) {
        if (record.type == FILE_END)
            return !is_stat || count == 1 || file_call_refuse_answer(err);
        if (count == (is_stat ? 1 : FILE_ENTRIES_MAX) || !is_plausible(&record.entry))
            return file_call_refuse_answer(err);
        text_len += strlen(record.entry.path) + strlen(record.entry.target) +
                    strlen(record.entry.resolved) + strlen(record.entry.owner) +
                    strlen(record.entry.group) + record.entry.labels.len;
        if (text_len > FILES_ANSWER_MAX)
            return error_set(err, ERR_INVALID, "the paths in \"%s\" are over %lld MiB in all",
                             request->path, FILES_ANSWER_MAX / MIB);
        visit(context, &record.entry);
    }
    return false;
}

bool download_begin(Download *download, const FileAccess *access, const FileRequest *request,
                    Error **err)
{
    FileRecord ready;

    *download = (Download){ .call = file_call_open(access, request, err),
                            .extent = { 0, FILE_UNKNOWN_SIZE, .total = FILE_UNKNOWN_SIZE },
                            .most = request->flags & FILE_ANY_SIZE ? request->length : UINT64_MAX };
    if (!download->call || request->verb == FILE_PACK)
        return download->call != NULL;
    if (!file_call_receive(download->call, FILE_READY, false, &ready, err))
        return false;

    FileExtent extent = ready.extent;
    if (extent.total == FILE_UNKNOWN_SIZE)
        return true;
    if (extent.total > INT64_MAX || extent.offset > extent.total ||
        extent.length > MIN_OF(extent.total - extent.offset, request->length))
        return file_call_refuse_answer(err);
    download->extent = extent;
    download->most = extent.length;
    return true;
}

bool download_next(Download *download, Bytes *piece, Error **err)
{
    uint64_t length = download->extent.length;
    FileRecord record;

    if (!file_call_receive(download->call, FILE_DATA, true, &record, err))
        return false;
    *piece = record.type == FILE_DATA ? record.data : (Bytes){ 0 };
    download->received += piece->len;
    return (piece->len ? download->received <= download->most
                       : length == FILE_UNKNOWN_SIZE || download->received == length) ||
           file_call_refuse_answer(err);
}

void download_free(Download *download)
{
    file_call_close(&download->call);
}

static bool await_ready(Upload *upload, Error **err)
{
    FileRecord ready;

    if (!file_call_receive(upload->call, FILE_READY, false, &ready, err))
        return false;
    upload->path = ready.extent.path;
    return true;
}

bool upload_begin(Upload *upload, const FileAccess *access, const FileRequest *request, Error **err)
{
    *upload = (Upload){ .call = file_call_open(access, request, err),
                        .is_archive = request->verb == FILE_UNPACK };
    return upload->call && (!upload->is_archive || await_ready(upload, err));
}

static bool commit(Upload *upload, Error **err)
{
    return !upload->sent.files ||
           file_call_send(upload->call, &(FileRecord){ .type = FILE_COMMIT }, err);
}

bool upload_file(Upload *upload, const FileRequest *target, Error **err)
{
    if (!commit(upload, err) ||
        !file_call_send(upload->call, &(FileRecord){ .type = FILE_TARGET, .target = *target }, err))
        return false;
    upload->sent.files++;
    return !(target->flags & FILE_ANNOUNCE) || await_ready(upload, err);
}

bool upload_write(Upload *upload, Bytes data, Error **err)
{
    upload->sent.bytes += data.len;
    return file_call_send(upload->call, &(FileRecord){ .type = FILE_DATA, .data = data }, err);
}

bool upload_finish(Upload *upload, FileTotals *out, Error **err)
{
    FileTotals sent = upload->sent;
    FileRecord end;

    if (!commit(upload, err) ||
        !file_call_send(upload->call, &(FileRecord){ .type = FILE_END }, err) ||
        !file_call_receive(upload->call, FILE_END, true, &end, err))
        return false;
    if (upload->is_archive ? (end.totals.files | end.totals.bytes) > INT64_MAX
                           : end.totals.files != sent.files || end.totals.bytes != sent.bytes)
        return file_call_refuse_answer(err);
    *out = end.totals;
    return true;
}

void upload_free(Upload *upload)
{
    file_call_close(&upload->call);
}
