/* A build in E2B's steps: reserve it, upload each COPY's files, start it, and ask how it goes. */
#include <string.h>

#include "api/access.h"
#include "api/e2b/inside.h"
#include "api/ports/domain.h"
#include "api/ports/proxy.h"
#include "http/public_url.h"
#include "sandbox/build/builds.h"
#include "sandbox/pool.h"
#include "sandbox/templates/templates.h"

#define LINK_LIFETIME HOUR

enum { HASH_MAX = 128, PAGE_LINES = 1000 };

bool e2b_reserve_build(ApiCall *call, Error **err)
{
    const char *text = NULL;
    int64_t vcpus = DEFAULT_VCPUS;
    int64_t memory_mib = DEFAULT_MEMORY_MIB;
    int64_t free_mib = 0;
    TemplateReference name;
    Fields body;
    Id id;

    if (!api_body(call, &body, err) ||
        !field_text(&body,
                    field_get(&body, "alias") && !field_get(&body, "name") ? "alias" : "name",
                    FIELD_REQUIRED, 1, E2B_NAME_MAX, &text, err) ||
        !e2b_parse_template(text, &name, err) || !templates_check_tag(&name, err) ||
        !field_int(&body, "cpuCount", FIELD_OPTIONAL, 1, VCPUS_MAX, &vcpus, err) ||
        !field_int(&body, "memoryMB", FIELD_OPTIONAL, MEMORY_MIB_MIN,
                   service_settings(call->context)->max_memory_mib, &memory_mib, err) ||
        !field_int(&body, "minFreeDiskMb", FIELD_OPTIONAL, 0, DISK_MIB_MAX, &free_mib, err))
        return false;
    AUTO_JSON json_t *tags = e2b_read_tags(&body, FIELD_OPTIONAL, name.name, err);
    if (!tags)
        return false;
    if (strchr(text, ':') || !json_array_size(tags))
        json_array_insert_new(tags, 0, json_sprintf("%s:%s", name.name, name.tag));

    /* A sandbox's disk starts empty, since the template's files lie beneath it. */
    AUTO_JSON json_t *note =
        json_pack("{ss sO s{sI sI so*}}", "name", name.name, "tags", tags, "sizes", "vcpus",
                  (json_int_t)vcpus, "memory_mib", (json_int_t)memory_mib, "disk_mib",
                  free_mib > DEFAULT_DISK_MIB ? json_integer(free_mib) : NULL);
    if (!builds_reserve(call->context, call->caller.org_id, note, &id, err))
        return false;
    json_t *shown = json_array();
    for (size_t i = 0; i < json_array_size(tags); i++)
        json_array_append_new(
            shown,
            json_string(e2b_tag_out(strchr(json_string_value(json_array_get(tags, i)), ':') + 1)));
    return api_reply(call, 202,
                     json_pack("{ss ss sb s[s] s[s] so}", "templateID", name.name, "buildID",
                               id.text, "public", false, "names", name.name, "aliases", name.name,
                               "tags", shown));
}

static Token sign_upload(const ApiCall *call, Id key_id, int64_t expiry)
{
    AUTO_FREE char *claim = xasprintf(
        "upload %s %s %lld", key_id.text,
        e2b_upload_id(api_param(call, "name"), api_param(call, "hash")).text, (long long)expiry);
    return e2b_sign(call->api, claim);
}

/* Nothing is kept from one build to the next, so no hash can name stale or foreign files. */
bool e2b_link_upload(ApiCall *call, Error **err)
{
    int64_t expiry = (clock_wall() + LINK_LIFETIME) / SECOND;
    AUTO_FREE char *authority = api_authority(call->http);
    AUTO_FREE char *own =
        xasprintf("%s://%s", proxy_is_secure(call->http) ? "https" : "http", authority);

    if (strlen(api_param(call, "hash")) > HASH_MAX)
        return error_set(err, ERR_INVALID, "a hash has at most %d characters", HASH_MAX);
    /* The organization only tells a cluster which node takes the upload. */
    AUTO_FREE char *url =
        xasprintf("%s%s?org=%s&key=%s&expires=%lld&signature=%s",
                  *http_public_url() ? http_public_url() : own, http_path(call->http),
                  call->caller.org_id.text, call->caller.key_id.text, (long long)expiry,
                  sign_upload(call, call->caller.key_id, expiry).text);
    return api_reply(call, 201, json_pack("{sb so}", "present", false, "url", json_text(url)));
}

static bool next_piece(void *http, Bytes *piece, Error **err)
{
    return http_body_next(http, INT64_MAX, piece, err);
}

bool e2b_upload(ApiCall *call, Error **err)
{
    Id id = e2b_upload_id(api_param(call, "name"), api_param(call, "hash"));
    Id key_id = id_of(api_query(call, "key"));
    int64_t expiry = 0;

    if (!e2b_query_number(call, "expires", INT64_MAX, &expiry, err))
        return false;
    if (!e2b_same_secret(api_query(call, "signature"), sign_upload(call, key_id, expiry).text) ||
        expiry < clock_wall() / SECOND)
        return error_set(err, ERR_UNAUTHORIZED, "the link is not valid, or over an hour old");
    return api_admit_derived(call, key_id, err) &&
           uploads_receive(call->context, call->caller.org_id, next_piece, call->http, &id, err) &&
           api_reply(call, 200, json_object());
}

bool e2b_start_build(ApiCall *call, Error **err)
{
    Id org_id = call->caller.org_id;
    Id id = id_of(api_param(call, "build_id"));
    AUTO_JSON json_t *note = builds_read_note(call->context, org_id, id, err);
    Fields body;
    AUTO_JSON json_t *order =
        note && api_body(call, &body, err) ? e2b_read_order(call, &body, note, err) : NULL;

    if (!order)
        return false;
    json_object_set_new(order, "id", json_id("", id));
    Idempotency once = idempotency_of(org_id, "POST", call->route->pattern, id.text, NULL);
    AUTO_JSON json_t *record = builds_start(call->context, org_id, order, (Id){ 0 }, &once, err);
    return record && api_reply(call, 202, json_object());
}

/* The log keeps no times, so each line has that of its reading. */
static void add_entry(json_t *entries, const json_t *record, Bytes line)
{
    AUTO_FREE char *text = xstrndup((const char *)line.data, line.len);

    json_array_append_new(
        entries, json_pack("{so ss so}", "timestamp",
                           json_timestamp(json_get_int(record, "completed_at") ?: clock_wall()),
                           "level", "info", "message", json_text(text)));
}

/* Gives the record. */
static json_t *read_lines(const ApiCall *call, Id id, int64_t skipped, json_t *entries, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };
    AUTO_JSON json_t *record = NULL;

    for (int64_t offset = 0, number = 0;;) {
        size_t before = text.len;
        json_decref(record);
        record = builds_read_log(call->context, call->caller.org_id, id, offset, 0, &text, err);
        offset += (int64_t)(text.len - before);
        bool is_all = text.len == before;
        if (!record)
            return NULL;
        if (is_all && text.len && build_has_ended(record))
            buffer_add_text(&text, "\n");

        Bytes rest = buffer_bytes(&text);
        for (const uint8_t *end; rest.len && (end = memchr(rest.data, '\n', rest.len));) {
            Bytes line;
            bytes_take(&rest, (size_t)(end - rest.data) + 1, &line);
            if (json_array_size(entries) == PAGE_LINES)
                return TAKE(record);
            if (number++ >= skipped)
                add_entry(entries, record, (Bytes){ line.data, line.len - 1 });
        }
        buffer_consume(&text, text.len - rest.len);
        if (is_all)
            return TAKE(record);
    }
}

/* A plan's lines are the numbers of E2B's steps, and 0 is its base. */
static json_t *reason_view(const json_t *record)
{
    const char *message = json_get_text(json_object_get(record, "error"), "message");
    const char *after = message ? text_after(message, "line ") : NULL;
    char *rest = NULL;
    long step = after ? strtol(after, &rest, 10) : -1;

    if (!message)
        return NULL;
    return json_pack(
        "{ss so}", "message", (rest ? text_after(rest, ": ") : NULL) ?: message, "step",
        step > 0 ? json_sprintf("%ld", step) : json_string(step ? "finalize" : "base"));
}

bool e2b_build_status(ApiCall *call, Error **err)
{
    Id id = id_of(api_param(call, "build_id"));
    AUTO_JSON json_t *entries = json_array();
    AUTO_ERROR Error *failure = NULL;
    int64_t skipped = 0;

    if (!e2b_query_number(call, "logsOffset", INT32_MAX, &skipped, err))
        return false;
    AUTO_JSON json_t *record = read_lines(call, id, skipped, entries, &failure);
    AUTO_JSON json_t *note =
        record ? NULL : builds_read_note(call->context, call->caller.org_id, id, NULL);
    if (!record && !note)
        return error_move(err, &failure);
    return api_reply(call, 200,
                     json_pack("{so ss ss s[] sO so*}", "templateID",
                               json_text(api_param(call, "name")), "buildID", id.text, "status",
                               record ? e2b_build_state(record) : "waiting", "logs", "logEntries",
                               entries, "reason", reason_view(record)));
}
