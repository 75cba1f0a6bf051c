#include "cli/copy/paths.h"

#include <libgen.h>
#include <string.h>

#include "base/clock.h"
#include "cli/sandbox/requests.h"

enum { LINKS_MAX = 40 };

char *path_last(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    return xstrdup(basename(copy));
}

char *path_parent(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    return xstrdup(dirname(copy));
}

char *path_join(const char *directory, const char *name)
{
    return xasprintf("%s/%s", text_equal(directory, "/") ? "" : directory, name);
}

bool path_means_contents(const char *path)
{
    AUTO_FREE char *last = path_last(path);
    return text_equal(last, ".") || text_equal(last, "..") || *last == '/';
}

bool path_means_directory(const char *path)
{
    return path_means_contents(path) || path[strlen(path) - 1] == '/';
}

void guest_file_free(GuestFile *file)
{
    free(file->path);
    free(file->link);
    *file = (GuestFile){ 0 };
}

static struct stat status_of(const json_t *entry)
{
    const char *type = json_get_text(entry, "file_type");
    struct stat status = { .st_mode = (mode_t)json_get_int(entry, "mode") & ALLPERMS,
                           .st_size = MAX_OF(json_get_int(entry, "size_bytes"), 0) };
    int64_t modified;

    status.st_mode |= text_equal(type, "file")        ? S_IFREG
                      : text_equal(type, "directory") ? S_IFDIR
                      : text_equal(type, "symlink")   ? S_IFLNK
                                                      : 0;
    if (!timestamp_parse(json_get_text(entry, "modified_at"), &modified) || modified < 0)
        modified = clock_wall();
    status.st_mtim = timespec_of(modified);
    return status;
}

static bool stat_once(const Copy *copy, GuestFile *file, Error **err)
{
    AUTO_FREE char *url = xasprintf("/v1/sandboxes/%s/files:stat", copy->sandbox_id);
    AUTO_JSON json_t *request = json_object();

    if (!request_set_text(request, "path", file->path, err) ||
        !request_set_text(request, "user", copy->user, err))
        return false;
    AUTO_JSON json_t *reply =
        client_call(copy->client, (Transfer){ "POST", url, .body = request }, err);
    const json_t *entry = json_object_get(reply, "entry");
    if (!reply)
        return false;

    file->status = status_of(entry);
    free(TAKE(file->link));
    if (!S_ISLNK(file->status.st_mode))
        return true;
    file->link = xstrdup(json_get_text(entry, "symlink_target"));
    return file->link || error_set(err, ERR_INVALID, "the link %s has no target", file->path);
}

bool guest_stat(const Copy *copy, const char *path, bool follows, GuestFile *out, Error **err)
{
    guest_file_free(out);
    out->path = xstrdup(path);
    for (size_t len = strlen(path); len > 1 && path[len - 1] == '/'; len--)
        out->path[len - 1] = '\0';

    for (int links = 0; links < LINKS_MAX; links++) {
        if (!stat_once(copy, out, err))
            return false;
        if (!follows || !out->link)
            return true;
        AUTO_FREE char *parent = path_parent(out->path);
        free(out->path);
        out->path = *out->link == '/' ? xstrdup(out->link) : path_join(parent, out->link);
    }
    return error_set(err, ERR_INVALID, "%s: too many levels of symbolic links", path);
}

char *guest_url(const Copy *copy, const char *route, const char *path)
{
    AUTO_FREE char *where = transfer_escape(path);
    AUTO_FREE char *user = transfer_escape(copy->user ? copy->user : "");

    return xasprintf("/v1/sandboxes/%s/files/%s?path=%s%s%s", copy->sandbox_id, route, where,
                     *user ? "&user=" : "", user);
}
