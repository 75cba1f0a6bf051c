#include "agent/files/change_log.h"

#include <fnmatch.h>
#include <search.h>
#include <string.h>

static int by_path(const void *first, const void *second)
{
    const LoggedChange *a = first;
    const LoggedChange *b = second;

    return a->root != b->root ? (a->root < b->root ? -1 : 1) : strcmp(a->path, b->path);
}

void change_log_init(ChangeLog *log)
{
    *log = (ChangeLog){ 0 };
    TAILQ_INIT(&log->changes);
}

static void drop_oldest(ChangeLog *log)
{
    LoggedChange *oldest = TAILQ_FIRST(&log->changes);

    log->lost_position = MAX_OF(log->lost_position, oldest->position);
    log->lost_time = MAX_OF(log->lost_time, oldest->time);
    log->count--;
    log->path_bytes -= strlen(oldest->path);
    tdelete(oldest, &log->by_path, by_path);
    TAILQ_REMOVE(&log->changes, oldest, in_order);
    free(oldest->path);
    free(oldest);
}

void change_log_free(ChangeLog *log)
{
    while (log->count)
        drop_oldest(log);
}

static LoggedChange *take_or_make(ChangeLog *log, size_t root, const char *path)
{
    LoggedChange **found =
        tfind(&(LoggedChange){ .root = root, .path = (char *)path }, &log->by_path, by_path);

    if (found) {
        TAILQ_REMOVE(&log->changes, *found, in_order);
        return *found;
    }
    LoggedChange *change = xcalloc(1, sizeof *change);
    *change = (LoggedChange){ .root = root, .path = xstrdup(path) };
    if (!tsearch(change, &log->by_path, by_path))
        abort();
    log->count++;
    log->path_bytes += strlen(path);
    return change;
}

void change_log_note(ChangeLog *log, size_t root, const char *path, FileChangeKind kind,
                     int64_t time)
{
    log->position++;
    if (kind == FILE_OVERFLOW) {
        log->lost_position = log->position;
        log->lost_time = time;
        return;
    }
    LoggedChange *change = take_or_make(log, root, path);
    change->time = change->last[kind].time = time;
    change->position = change->last[kind].position = log->position;
    TAILQ_INSERT_TAIL(&log->changes, change, in_order);
    while (log->count > FILE_CHANGES_MAX || log->path_bytes > CHANGE_LOG_BYTES_MAX)
        drop_oldest(log);
}

uint64_t change_kinds_since(const LoggedChange *change, uint64_t position, int64_t time)
{
    uint64_t kinds = 0;

    for (size_t kind = 0; kind < COUNT_OF(change->last); kind++) {
        if (change->last[kind].position > position && change->last[kind].time >= time)
            kinds |= 1U << kind;
    }
    return kinds;
}

/* NULL after the last one. */
static const char *after_name(const char *names)
{
    const char *slash = strchr(names, '/');
    return slash && slash[1] ? slash + 1 : NULL;
}

static bool name_matches(const char *glob, const char *path)
{
    AUTO_FREE char *pattern = xstrndup(glob, strcspn(glob, "/"));
    AUTO_FREE char *name = xstrndup(path, strcspn(path, "/"));

    return fnmatch(pattern, name, 0) == 0;
}

/* Only the last "**" is ever tried again, so the time is at most the product of the lengths. */
static bool glob_matches(const char *glob, const char *path)
{
    bool can_retry = !after_name(glob);
    const char *retry_glob = glob = text_after(glob, "./") ?: text_after(glob, "/") ?: glob;
    const char *retry_path = path;

    while (glob) {
        if (text_equal(glob, "**") || text_after(glob, "**/")) {
            can_retry = true;
            retry_glob = glob = after_name(glob);
            retry_path = path;
        } else if (path && name_matches(glob, path)) {
            glob = after_name(glob);
            path = after_name(path);
        } else if (can_retry && retry_path) {
            glob = retry_glob;
            path = retry_path = after_name(retry_path);
        } else {
            return false;
        }
    }
    return true;
}

bool globs_match(Bytes globs, const char *path)
{
    for (const char *glob; (glob = file_take_text(&globs));) {
        if (glob_matches(glob, path))
            return true;
    }
    return false;
}
