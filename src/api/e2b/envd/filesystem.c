/* Files and directories. As in envd, the user decides the home and the owner, and may do all. */
#include <string.h>
#include <sys/stat.h>

#include "api/e2b/envd/envd.h"

FileAccess envd_access(const Envd *envd, const char **path)
{
    FileAccess access = { envd->service, envd->sandbox->org_id, envd->sandbox->id,
                          envd->user,    e2b_is_abandoned,      envd->call,
                          **path != '\0' };
    const char *rest = text_equal(*path, "~") ? "" : text_after(*path, "~/");

    *path = rest ? rest + strspn(rest, "/") : *path;
    *path = **path ? *path : ".";
    return access;
}

bool envd_read_path(const Envd *envd, const char *key, const char **out, Error **err)
{
    *out = "";
    return field_text(&envd->request, key, FIELD_OPTIONAL, 0, FILE_PATH_MAX, out, err);
}

json_t *envd_labels_view(Bytes labels)
{
    json_t *view = NULL;

    for (const char *name, *value;
         (name = file_take_text(&labels)) && (value = file_take_text(&labels));) {
        view = view ?: json_object();
        json_object_set_new(view, name, json_text(value));
    }
    return view;
}

static json_t *permissions_view(uint64_t mode)
{
    char text[] = "-rwxrwxrwx";

    text[0] = S_ISDIR(mode)    ? 'd'
              : S_ISLNK(mode)  ? 'L'
              : S_ISFIFO(mode) ? 'p'
              : S_ISSOCK(mode) ? 'S'
              : S_ISREG(mode)  ? '-'
                               : 'D';
    for (int bit = 0; bit < 9; bit++) {
        if (!(mode & S_IRUSR >> bit))
            text[1 + bit] = '-';
    }
    return json_string(text);
}

/* Clients drop an entry without a type, so all that is no directory is a file. */
static void add_entry(void *entries, const FileEntry *entry)
{
    uint64_t mode = entry->resolved_mode ?: entry->mode;
    bool is_link = S_ISLNK(entry->mode);

    json_array_append_new(
        entries,
        json_pack("{so so ss so si so so so so so* sb so*}", "name",
                  json_text(entry->path[1] ? strrchr(entry->path, '/') + 1 : "/"), "path",
                  json_text(entry->path), "type",
                  S_ISDIR(mode) ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE", "size",
                  json_sprintf("%llu", (unsigned long long)entry->size), "mode",
                  (int)(mode & ACCESSPERMS), "permissions", permissions_view(entry->mode), "owner",
                  json_text(entry->owner), "group", json_text(entry->group), "modifiedTime",
                  json_timestamp((int64_t)entry->modified ?: 1), "symlinkTarget",
                  is_link ? json_text(*entry->resolved ? entry->resolved : entry->target) : NULL,
                  "isSymlink", is_link, "metadata", envd_labels_view(entry->labels)));
}

static json_t *entries_of(const Envd *envd, FileRequest request, Error **err)
{
    FileAccess access = envd_access(envd, &request.path);
    AUTO_JSON json_t *entries = json_array();

    request.flags |= FILE_UNCHECKED | FILE_DESCRIBE;
    return files_visit(&access, &request, add_entry, entries, err) ? TAKE(entries) : NULL;
}

json_t *envd_entry(const Envd *envd, FileRequest request, Error **err)
{
    AUTO_JSON json_t *entries = entries_of(envd, request, err);
    return json_incref(json_array_get(entries, 0));
}

static bool reply_entry(const Envd *envd, FileRequest request, const char *key, Error **err)
{
    return envd_read_path(envd, key, &request.path, err) &&
           api_reply(envd->call, 200, json_pack("{so}", "entry", envd_entry(envd, request, err)));
}

bool envd_stat(Envd *envd, Error **err)
{
    return reply_entry(envd, (FileRequest){ .verb = FILE_STAT }, "path", err);
}

bool envd_make_directory(Envd *envd, Error **err)
{
    return reply_entry(envd, (FileRequest){ FILE_MAKE_DIRECTORY, .flags = FILE_PARENTS | FILE_NEW },
                       "path", err);
}

bool envd_move(Envd *envd, Error **err)
{
    FileRequest request = { FILE_RENAME, .flags = FILE_PARENTS };

    if (!field_text(&envd->request, "destination", FIELD_REQUIRED, 1, FILE_PATH_MAX,
                    &request.new_path, err))
        return false;
    envd_access(envd, &request.new_path);
    return reply_entry(envd, request, "source", err);
}

bool envd_list_directory(Envd *envd, Error **err)
{
    FileRequest request = { .verb = FILE_LIST };
    int64_t depth = 0;

    if (!envd_read_path(envd, "path", &request.path, err) ||
        !field_int(&envd->request, "depth", FIELD_OPTIONAL, 0, UINT32_MAX, &depth, err))
        return false;
    request.length = (uint64_t)(depth ?: 1);
    return api_reply(envd->call, 200, json_pack("{so}", "entries", entries_of(envd, request, err)));
}

bool envd_remove(Envd *envd, Error **err)
{
    FileRequest request = { FILE_REMOVE, .flags = FILE_RECURSIVE | FILE_UNCHECKED };

    if (!envd_read_path(envd, "path", &request.path, err))
        return false;
    FileAccess access = envd_access(envd, &request.path);
    return files_change(&access, &request, err) && api_reply(envd->call, 200, json_object());
}
