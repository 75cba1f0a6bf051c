/* Contexts and archives that wait for their build. */
#include "base/file.h"
#include "sandbox/build/inside.h"
#include "sandbox/capacity.h"
#include "sandbox/quota/inside.h"

#define UPLOAD_LIFETIME HOUR

struct KeptUpload {
    Id id;
    Id org_id;
    int file; /* -1 while it arrives */
    int64_t expires_at;
    KeptUpload *next;
};

static KeptUpload *reserve(Builds *builds, Id org_id, Id id, Error **err)
{
    LOCK_SCOPE(&builds->lock);
    size_t count = 0;

    for (const KeptUpload *each = builds->uploads; each; each = each->next)
        count += id_equal(each->org_id, org_id);
    if (count >= UPLOADS_PER_ORG_MAX) {
        error_fill(err, ERR_RATE_LIMITED, "%d uploads are already waiting for a build",
                   UPLOADS_PER_ORG_MAX);
        return NULL;
    }
    KeptUpload *upload = xcalloc(1, sizeof *upload);
    *upload =
        (KeptUpload){ id_is_set(id) ? id : id_new(), org_id, -1, NO_DEADLINE, builds->uploads };
    return builds->uploads = upload;
}

static bool fill(Service *service, Id org_id, int file, UploadSource *source, void *context,
                 Error **err)
{
    int64_t size = 0;

    for (Bytes piece; source(context, &piece, err);) {
        if (!piece.len)
            return lseek(file, 0, SEEK_SET) == 0 || error_errno(err, "rewind the upload");
        if ((size += (int64_t)piece.len) > service->settings.max_template_mib * MIB)
            return error_set(err, ERR_TOO_LARGE,
                             "the upload is above the %lld MiB that --max-template-mib allows",
                             (long long)service->settings.max_template_mib);
        if (capacity_disk_is_short(service->capacity))
            return error_set(err, ERR_CAPACITY, "the host's disk is nearly full");
        if (!charge_has_room(service, org_id, size, err) ||
            !fd_write_all(file, piece.data, piece.len, err))
            break;
    }
    return false;
}

bool uploads_receive(Service *service, Id org_id, UploadSource *source, void *context, Id *id,
                     Error **err)
{
    uploads_expire(service);
    KeptUpload *upload = reserve(service->builds, org_id, *id, err);
    if (!upload)
        return false;

    AUTO_CLOSE int file = library_make_file(service, NULL, err);
    bool is_whole = file >= 0 && fill(service, org_id, file, source, context, err);
    LOCK_SCOPE(&service->builds->lock);
    *id = upload->id;
    upload->file = is_whole ? fd_take(&file) : -1;
    upload->expires_at = is_whole ? deadline_in(UPLOAD_LIFETIME) : 0;
    return is_whole;
}

int uploads_take(Service *service, Id org_id, Id id, Error **err)
{
    LOCK_SCOPE(&service->builds->lock);

    for (KeptUpload *each = service->builds->uploads; each; each = each->next) {
        if (id_equal(each->id, id) && id_equal(each->org_id, org_id) && each->file >= 0) {
            each->expires_at = 0;
            return fd_take(&each->file);
        }
    }
    error_fill(
        err, ERR_NOT_FOUND,
        "no such upload: one serves one build, within an hour and until the server restarts");
    return -1;
}

void uploads_expire(Service *service)
{
    LOCK_SCOPE(&service->builds->lock);

    for (KeptUpload **place = &service->builds->uploads, *each; (each = *place);) {
        if (each->expires_at > clock_monotonic()) {
            place = &each->next;
            continue;
        }
        *place = each->next;
        fd_close(&each->file);
        free(each);
    }
}
