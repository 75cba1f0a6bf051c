#include <string.h>
#include <sys/stat.h>

#include "api/space/files.h"
#include "api/space/requests.h"

bool read_file_path(const Fields *in, const char *key, const char **out, Error **err)
{
    return read_guest_path(in, key, FIELD_REQUIRED, out, err);
}

static bool client_has_gone(void *request)
{
    return http_client_gone(request);
}

FileAccess file_access_of(ApiCall *call)
{
    return (FileAccess){ .service = call->context,
                         .org_id = call->caller.org_id,
                         .is_abandoned = client_has_gone,
                         .context = call->http };
}

bool read_file_access(ApiCall *call, const Fields *in, FileAccess *out, Error **err)
{
    *out = file_access_of(call);
    return space_sandbox_id(call, &out->sandbox_id, err) && read_guest_user(in, &out->user, err);
}

bool read_file_flag(const Fields *in, const char *key, bool by_default, uint64_t flag,
                    uint64_t *flags, Error **err)
{
    bool is_set = by_default;

    if (!field_bool(in, key, FIELD_OPTIONAL, &is_set, err))
        return false;
    *flags |= is_set ? flag : 0;
    return true;
}

static void add_entry(void *entries, const FileEntry *entry)
{
    const char *name = strrchr(entry->path, '/') + 1;
    const char *type = S_ISREG(entry->mode)   ? "file"
                       : S_ISDIR(entry->mode) ? "directory"
                       : S_ISLNK(entry->mode) ? "symlink"
                                              : "other";

    json_array_append_new(
        entries, json_pack("{so so ss sI si so sI sI so sI}", "path", json_text(entry->path),
                           "name", json_text(*name ? name : "/"), "file_type", type, "size_bytes",
                           (json_int_t)entry->size, "mode", (int)(entry->mode & ALLPERMS),
                           "modified_at", json_timestamp(MAX_OF((int64_t)entry->modified, 0)),
                           "owner_uid", (json_int_t)entry->uid, "owner_gid", (json_int_t)entry->gid,
                           "symlink_target", json_text(S_ISLNK(entry->mode) ? entry->target : NULL),
                           "link_count", (json_int_t)entry->links));
}

bool space_stat_file(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_STAT };
    AUTO_JSON json_t *entries = json_array();
    FileAccess access;
    Fields body;

    return api_body(call, &body, err) && read_file_access(call, &body, &access, err) &&
           read_file_path(&body, "path", &request.path, err) &&
           files_visit(&access, &request, add_entry, entries, err) &&
           api_reply(call, 200, json_pack("{sO}", "entry", json_array_get(entries, 0)));
}

bool space_list_files(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_LIST };
    AUTO_JSON json_t *entries = json_array();
    int64_t depth = 1;
    FileAccess access;
    Fields body;

    if (!api_body(call, &body, err) || !read_file_access(call, &body, &access, err) ||
        !read_file_path(&body, "path", &request.path, err) ||
        !field_int(&body, "depth", FIELD_OPTIONAL, 1, UINT32_MAX, &depth, err))
        return false;
    request.length = (uint64_t)depth;
    return files_visit(&access, &request, add_entry, entries, err) &&
           api_reply(call, 200, json_pack("{sO}", "entries", entries));
}

static bool change(ApiCall *call, const Fields *body, const FileRequest *request, Error **err)
{
    FileAccess access;

    return read_file_access(call, body, &access, err) && files_change(&access, request, err) &&
           api_reply(call, 200, json_pack("{sb}", "ok", true));
}

bool space_make_directory(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_MAKE_DIRECTORY };
    Fields body;

    return api_body(call, &body, err) && read_file_path(&body, "path", &request.path, err) &&
           read_file_flag(&body, "parents", true, FILE_PARENTS, &request.flags, err) &&
           change(call, &body, &request, err);
}

bool space_remove_file(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_REMOVE };
    Fields body;

    return api_body(call, &body, err) && read_file_path(&body, "path", &request.path, err) &&
           read_file_flag(&body, "recursive", false, FILE_RECURSIVE, &request.flags, err) &&
           change(call, &body, &request, err);
}

bool space_rename_file(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_RENAME };
    Fields body;

    return api_body(call, &body, err) && read_file_path(&body, "old_path", &request.path, err) &&
           read_file_path(&body, "new_path", &request.new_path, err) &&
           change(call, &body, &request, err);
}
