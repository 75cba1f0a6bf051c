#include <string.h>

#include "sandbox/files.h"

static const char default_excludes[] = ".git\0.hg\0.svn\0node_modules\0__pycache__\0.venv\0.cache\0"
                                       ".npm\0.mypy_cache\0.pytest_cache\0.ruff_cache";

Bytes files_default_excludes(void)
{
    return (Bytes){ (const uint8_t *)default_excludes, sizeof default_excludes };
}

static bool is_plausible(const FileChange *change, FileChangeKind last_kind)
{
    return *change->root == '/' && change->time <= INT64_MAX && change->kinds &&
           change->kinds < 2U << last_kind;
}

bool files_track(const FileAccess *access, const FileRequest *request, FileTracking *out,
                 ChangeVisitor *visit, void *context, Error **err)
{
    AUTO_FILE_CALL FileCall *call = file_call_open(access, request, err);
    int count_max = request->verb == FILE_CHANGES_QUERY ? FILE_CHANGES_MAX : 0;
    size_t text_len = 0;
    FileRecord record;

    if (!call || !file_call_receive(call, FILE_TRACKING, false, &record, err))
        return false;
    *out = record.tracking;
    if ((out->observed_since | out->retained_since | out->position) > INT64_MAX)
        return file_call_refuse_answer(err);
    for (int count = 0; file_call_receive(call, FILE_CHANGE, true, &record, err); count++) {
        if (record.type == FILE_END)
            return true;
        if (count == count_max || !is_plausible(&record.change, FILE_CHMOD))
            return file_call_refuse_answer(err);
        text_len += strlen(record.change.root) + strlen(record.change.path);
        if (text_len > FILES_ANSWER_MAX)
            return error_set(err, ERR_INVALID, "the changed paths are over %lld MiB in all",
                             FILES_ANSWER_MAX / MIB);
        visit(context, &record.change);
    }
    return false;
}

FileCall *watch_open(const FileAccess *access, const char *path, uint64_t flags, Error **err)
{
    FileRequest request = { FILE_WATCH, flags, .path = path };
    AUTO_FILE_CALL FileCall *call = file_call_open(access, &request, err);
    FileRecord ready;

    return call && file_call_receive(call, FILE_READY, false, &ready, err) ? TAKE(call) : NULL;
}

static bool is_single(const FileChange *change)
{
    return is_plausible(change, FILE_OVERFLOW) && __builtin_popcountll(change->kinds) == 1;
}

WatchResult watch_poll(FileCall *watch, FileChange *out, Error **err)
{
    FileRecord record;

    if (!file_call_poll(watch, FILE_CHANGE, true, &record, err))
        return WATCH_FAILED;
    if (record.type != FILE_CHANGE)
        return record.type ? WATCH_ENDED : WATCH_QUIET;
    *out = record.change;
    if (is_single(out))
        return WATCH_CHANGED;
    file_call_refuse_answer(err);
    return WATCH_FAILED;
}

WatchResult watch_catch_up(FileCall *watch, size_t most, ChangeVisitor *visit, void *context,
                           Error **err)
{
    size_t text_len = 0;
    FileRecord record;

    file_call_nudge(watch);
    for (size_t count = 0; file_call_receive(watch, FILE_CHANGE, true, &record, err); count++) {
        if (record.type == FILE_END || !record.change.kinds)
            return record.type == FILE_END ? WATCH_ENDED : WATCH_QUIET;
        if (!is_single(&record.change)) {
            file_call_refuse_answer(err);
            break;
        }
        text_len += strlen(record.change.path);
        if (count == most || text_len > FILES_ANSWER_MAX) {
            error_fill(err, ERR_RATE_LIMITED,
                       "more than %zu changes, or %lld MiB of paths, were waiting", most,
                       FILES_ANSWER_MAX / MIB);
            break;
        }
        visit(context, &record.change);
    }
    return WATCH_FAILED;
}
