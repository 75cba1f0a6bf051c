/* Watching a directory, as a stream or by asking. */
#include <poll.h>

#include "api/e2b/envd/envd.h"
#include "base/file.h"
#include "sandbox/watchers.h"

#define KEEP_ALIVE "{\"keepalive\":{}}"
#define EVENTS_SIZE_MAX (64 * MIB)

/* *note gets {"root", "has_entries"}. */
static FileCall *open_watch(const Envd *envd, json_t **note, Error **err)
{
    FileRequest request = { .verb = FILE_STAT };
    bool is_recursive = false;
    bool has_entries = false;
    AUTO_JSON json_t *root =
        envd_read_path(envd, "path", &request.path, err) &&
                field_bool(&envd->request, "recursive", FIELD_OPTIONAL, &is_recursive, err) &&
                field_bool(&envd->request, "includeEntry", FIELD_OPTIONAL, &has_entries, err)
            ? envd_entry(envd, request, err)
            : NULL;
    if (!root)
        return NULL;
    if (!text_equal(json_get_text(root, "type"), "FILE_TYPE_DIRECTORY")) {
        error_fill(err, ERR_INVALID, "\"%s\" is not a directory", request.path);
        return NULL;
    }
    FileAccess access = envd_access(envd, &request.path);
    *note = json_pack("{ss sb}", "root", json_get_text(root, "path"), "has_entries", has_entries);
    return watch_open(&access, request.path, FILE_UNCHECKED | (is_recursive ? FILE_RECURSIVE : 0),
                      err);
}

/* NULL where changes were missed. */
static json_t *event_of(const FileChange *change)
{
    static const char *const types[] = { [FILE_CREATED] = "CREATE",
                                         [FILE_MODIFIED] = "WRITE",
                                         [FILE_REMOVED] = "REMOVE",
                                         [FILE_RENAMED] = "RENAME",
                                         [FILE_CHMOD] = "CHMOD" };
    int kind = __builtin_ctzll(change->kinds);

    return kind == FILE_OVERFLOW
               ? NULL
               : json_pack("{so ss+}", "name", json_text(*change->path ? change->path : "."),
                           "type", "EVENT_TYPE_", types[kind]);
}

static bool complete(const Envd *envd, const json_t *note, json_t *event, Error **err)
{
    if (!json_is_object(event))
        return error_set(err, ERR_RATE_LIMITED,
                         "changes came faster than they were read, and some were missed");
    if (json_get_bool(note, "has_entries")) {
        AUTO_FREE char *path =
            xasprintf("%s/%s", json_get_text(note, "root"), json_get_text(event, "name"));
        json_object_set_new(event, "entry",
                            envd_entry(envd, (FileRequest){ FILE_STAT, .path = path }, NULL));
    }
    return true;
}

bool envd_watch(Envd *envd, Error **err)
{
    AUTO_JSON json_t *note = NULL;
    AUTO_FILE_CALL FileCall *watch = open_watch(envd, &note, err);
    FileChange change;

    if (!watch || !connect_send(envd, json_pack("{s{}}", "start")))
        return false;
    for (;;) {
        int changed = file_call_rearm(watch);
        WatchResult result = watch_poll(watch, &change, err);
        if (result == WATCH_ENDED || result == WATCH_FAILED)
            return result == WATCH_ENDED;
        if (result == WATCH_QUIET) {
            if (!connect_pause(envd, KEEP_ALIVE, err))
                return false;
            fd_wait(changed, POLLIN, MIN_OF(deadline_in(E2B_GLANCE), envd->deadline));
            continue;
        }
        AUTO_JSON json_t *event = event_of(&change);
        if (!complete(envd, note, event, err) ||
            !connect_send(envd, json_pack("{sO}", "filesystem", event)) ||
            !connect_is_in_time(envd, err))
            return false;
    }
}

bool envd_create_watcher(Envd *envd, Error **err)
{
    AUTO_JSON json_t *note = NULL;
    FileCall *watch = open_watch(envd, &note, err);
    Id id;

    return watch && watchers_add(envd->service, envd->sandbox->id, watch, note, &id, err) &&
           api_reply(envd->call, 200, json_pack("{ss}", "watcherId", id.text));
}

static Id watcher_id(const Envd *envd)
{
    return json_get_id(envd->request.object, "watcherId");
}

static void add_event(void *events, const FileChange *change)
{
    json_array_append_new(events, event_of(change) ?: json_null());
}

bool envd_read_watcher(Envd *envd, Error **err)
{
    AUTO_JSON json_t *events = json_array();
    const char *no_path = "";
    FileAccess access = envd_access(envd, &no_path);
    AUTO_JSON json_t *note = watchers_read(&access, watcher_id(envd), add_event, events, err);
    size_t size = 0;

    for (size_t i = 0; note && i < json_array_size(events); i++) {
        if (e2b_is_abandoned(envd->call))
            return error_set(err, ERR_UNAVAILABLE,
                             "the client has gone, or the server is stopping");
        if (!complete(envd, note, json_array_get(events, i), err))
            return false;
        size += json_dumpb(json_array_get(events, i), NULL, 0, JSON_COMPACT);
        if (size > EVENTS_SIZE_MAX)
            return error_set(err, ERR_RATE_LIMITED,
                             "the changes are over %lld MiB with their entries, and were dropped",
                             EVENTS_SIZE_MAX / MIB);
    }
    return note && api_reply(envd->call, 200, json_pack("{sO}", "events", events));
}

bool envd_remove_watcher(Envd *envd, Error **err)
{
    return watchers_remove(envd->service, envd->sandbox->id, watcher_id(envd), err) &&
           api_reply(envd->call, 200, json_object());
}
