#include "cli/announcement.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

enum { SERVER_FORMAT = 1 };

/* In clock ticks since boot, as /proc/PID/stat has it. */
static int64_t own_start_time(void)
{
    enum { FIELDS_AFTER_NAME = 20 };
    AUTO_BUFFER Buffer stat = { 0 };

    file_read(AT_FDCWD, "/proc/self/stat", 4 * KIB, &stat, NULL);
    const char *field = strrchr(buffer_text(&stat), ')');
    for (int i = 0; field && i < FIELDS_AFTER_NAME; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : 0;
}

static json_t *boot_id(void)
{
    AUTO_BUFFER Buffer text = { 0 };

    file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &text, NULL);
    return json_stringn(buffer_text(&text), strcspn(buffer_text(&text), "\n"));
}

/* On a full disk the old file's block is still there to write to. No reader trusts it yet. */
static bool overwrite(int dir, const json_t *document)
{
    AUTO_CLOSE int file = file_open(dir, STATE_SERVER, O_WRONLY | O_NOFOLLOW, NULL);
    AUTO_FREE char *text = json_compact(document);

    return file >= 0 && fd_write_all(file, text, strlen(text), NULL) &&
           ftruncate(file, (off_t)strlen(text)) == 0;
}

bool announcement_write(const State *state, const HttpListener *listeners, size_t count,
                        const Exposure *exposure, bool on_demand, Error **err)
{
    json_t *urls = json_array();
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *url = http_listener_url(&listeners[i]);
        json_array_append_new(urls, json_text(url));
    }
    AUTO_JSON json_t *document =
        json_pack("{si si sI so so sb ss* ss* ss*}", "format", SERVER_FORMAT, "pid", getpid(),
                  "start_time", (json_int_t)own_start_time(), "boot_id", boot_id(), "urls", urls,
                  "on_demand", on_demand, "public_url", exposure->public_url, "bundle",
                  exposure->bundle, "side_bundle", exposure->side_bundle);

    AUTO_ERROR Error *failure = NULL;
    if (!json_file_write(state->dir, STATE_SERVER, document, 0644, &failure) &&
        !(failure->kind == ERR_CAPACITY && overwrite(state->dir, document))) {
        error_prefix(&failure, "%s", state->path);
        return error_move(err, &failure);
    }
    return lock_try(state->lock, LOCK_ANNOUNCED, LOCK_ANNOUNCED, F_WRLCK) ||
           error_errno(err, "lock %s/" LOCK_FILE, state->path);
}

static void explain_absence(const State *state, Error **err)
{
    if (lock_holder(state->lock, LOCK_SERVER).type == F_WRLCK)
        error_fill(err, ERR_NOT_READY, "the server on %s is still starting", state->path);
    else
        error_fill(err, ERR_NOT_FOUND, "no server is running on %s", state->path);
}

json_t *announcement_read(const State *state, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    LockHolder before = lock_holder(state->lock, LOCK_ANNOUNCED);
    AUTO_JSON json_t *document = json_file_read(state->dir, STATE_SERVER, SERVER_FORMAT, &failure);
    LockHolder after = lock_holder(state->lock, LOCK_ANNOUNCED);

    if (before.type != F_WRLCK || after.type != F_WRLCK || before.pid != after.pid) {
        explain_absence(state, err);
        return NULL;
    }
    if (json_is_string(json_array_get(json_object_get(document, "urls"), 0)))
        return TAKE(document);
    error_fill(err, ERR_PRECONDITION, "%s: %s", state->path,
               failure ? failure->text : STATE_SERVER " names no URL");
    return NULL;
}
