#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "api/space/files.h"

enum { CURSOR_SIZE = 64 };

const char *const file_change_names[FILE_OVERFLOW] = {
    [FILE_CREATED] = "created", [FILE_MODIFIED] = "modified", [FILE_REMOVED] = "removed",
    [FILE_RENAMED] = "renamed", [FILE_CHMOD] = "chmod",
};

static bool read_glob(const Fields *in, const char *key, const char **out, Error **err)
{
    return field_text(in, key, FIELD_REQUIRED, 1, FILE_GLOB_MAX, out, err);
}

/* Each item is read as if it were the member itself, so that a failure names that. */
static bool read_texts(const Fields *body, const char *key, size_t max,
                       bool (*read_item)(const Fields *, const char *, const char **, Error **),
                       Buffer *out, Error **err)
{
    json_t *items = NULL;

    if (!field_array(body, key, FIELD_OPTIONAL, 0, max, &items, err))
        return false;
    for (size_t i = 0; i < json_array_size(items); i++) {
        AUTO_JSON json_t *holder = json_pack("{sO}", key, json_array_get(items, i));
        const char *text = NULL;
        if (!read_item(&(Fields){ .object = holder }, key, &text, err))
            return false;
        buffer_add(out, text, strlen(text) + 1);
    }
    return true;
}

static bool switch_tracking(ApiCall *call, const Fields *body, const FileRequest *request,
                            Error **err)
{
    FileTracking tracking;
    FileAccess access;

    return read_file_access(call, body, &access, err) &&
           files_track(&access, request, &tracking, NULL, NULL, err) &&
           api_reply(call, 200,
                     json_pack("{sb so}", "monitoring_enabled", tracking.observed_since != 0,
                               "observed_since", json_timestamp((int64_t)tracking.observed_since)));
}

bool space_enable_changes(ApiCall *call, Error **err)
{
    AUTO_BUFFER Buffer roots = { 0 };
    AUTO_BUFFER Buffer includes = { 0 };
    AUTO_BUFFER Buffer excludes = { 0 };
    bool is_enabled = true;
    bool uses_defaults = true;
    Fields body;

    if (!api_body_optional(call, &body, err) ||
        !field_bool(&body, "enabled", FIELD_OPTIONAL, &is_enabled, err) ||
        !field_bool(&body, "use_default_excludes", FIELD_OPTIONAL, &uses_defaults, err) ||
        !read_texts(&body, "roots", FILE_ROOTS_MAX, read_file_path, &roots, err) ||
        !read_texts(&body, "include_globs", FILE_GLOBS_MAX, read_glob, &includes, err) ||
        !read_texts(&body, "exclude_globs", FILE_GLOBS_MAX, read_glob, &excludes, err))
        return false;
    if (!is_enabled)
        return field_fail(&body, "enabled", err, ERR_INVALID,
                          "must be true; files:changes_disable ends tracking");
    if (uses_defaults)
        buffer_add(&excludes, files_default_excludes().data, files_default_excludes().len);
    return switch_tracking(call, &body,
                           &(FileRequest){ .verb = FILE_CHANGES_ENABLE,
                                           .roots = buffer_bytes(&roots),
                                           .includes = buffer_bytes(&includes),
                                           .excludes = buffer_bytes(&excludes) },
                           err);
}

bool space_disable_changes(ApiCall *call, Error **err)
{
    Fields body;

    return api_body_optional(call, &body, err) &&
           switch_tracking(call, &body, &(FileRequest){ .verb = FILE_CHANGES_DISABLE }, err);
}

static bool parse_cursor(const char *cursor, FileRequest *out)
{
    AUTO_FREE char *epoch = xstrdup(text_after(cursor, "fc1_"));
    char *position = epoch ? strchr(epoch, '.') : NULL;

    if (!position)
        return false;
    *position++ = '\0';
    return parse_decimal(epoch, UINT64_MAX, &out->length) &&
           parse_decimal(position, INT64_MAX, &out->offset);
}

static bool read_window(const Fields *body, FileRequest *out, Error **err)
{
    const char *since = NULL;
    const char *cursor = NULL;
    int64_t seconds = -1;
    int64_t time = 0;

    if (!field_int(body, "window_seconds", FIELD_OPTIONAL, 0, UINT32_MAX, &seconds, err) ||
        !field_text(body, "since", FIELD_OPTIONAL, 1, TIMESTAMP_SIZE, &since, err) ||
        !field_text(body, "cursor", FIELD_OPTIONAL, 1, CURSOR_SIZE, &cursor, err))
        return false;
    if ((seconds >= 0) + (since != NULL) + (cursor != NULL) > 1)
        return error_set(err, ERR_INVALID, "give at most one of window_seconds, since and cursor");
    if (since && !timestamp_parse(since, &time))
        return field_fail(body, "since", err, ERR_MALFORMED,
                          "must be an RFC 3339 timestamp from 1678 to 2261");
    out->flags = seconds >= 0 ? FILE_BY_AGE : cursor ? FILE_BY_CURSOR : FILE_BY_TIME;
    out->offset = (uint64_t)(seconds >= 0 ? seconds * SECOND : MAX_OF(time, 0));
    return !cursor || parse_cursor(cursor, out) ||
           field_fail(body, "cursor", err, ERR_INVALID, "is not one that files:modified gave");
}

static void add_change(void *files, const FileChange *change)
{
    json_t *kinds = json_array();

    for (size_t kind = 0; kind < COUNT_OF(file_change_names); kind++) {
        if (change->kinds >> kind & 1)
            json_array_append_new(kinds, json_string(file_change_names[kind]));
    }
    json_array_append_new(files, json_pack("{so so so so}", "path", json_text(change->path), "root",
                                           json_text(change->root), "last_modified_at",
                                           json_timestamp((int64_t)change->time), "kinds", kinds));
}

bool space_list_changes(ApiCall *call, Error **err)
{
    FileRequest request = { .verb = FILE_CHANGES_QUERY };
    AUTO_JSON json_t *files = json_array();
    char cursor[CURSOR_SIZE];
    FileTracking tracking;
    FileAccess access;
    Fields body;

    if (!api_body_optional(call, &body, err) || !read_file_access(call, &body, &access, err) ||
        !read_window(&body, &request, err) ||
        !files_track(&access, &request, &tracking, add_change, files, err))
        return false;
    bool is_enabled = tracking.observed_since != 0;
    snprintf(cursor, sizeof cursor, "fc1_%" PRIu64 ".%" PRIu64, tracking.epoch, tracking.position);
    return api_reply(call, 200,
                     json_pack("{sO so so so sb sb}", "files", files, "observed_since",
                               json_timestamp((int64_t)tracking.observed_since), "retained_since",
                               json_timestamp((int64_t)tracking.retained_since), "cursor",
                               json_text(is_enabled ? cursor : NULL), "monitoring_enabled",
                               is_enabled, "overflowed", tracking.overflowed != 0));
}
