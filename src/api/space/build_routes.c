/* Builds of templates, and the uploads that they take. */
#include "api/space/build_request.h"
#include "api/space/handlers.h"
#include "api/space/views.h"
#include "base/utf8.h"
#include "sandbox/build/builds.h"

#define BUILD_PREFIX "bld_"

static json_t *time_view(const json_t *record, const char *key)
{
    return json_timestamp(json_get_int(record, key));
}

/* Takes the record, and passes NULL on. */
static json_t *build_view(json_t *record)
{
    AUTO_JSON json_t *owned = record;
    const json_t *error = json_object_get(owned, "error");
    const char *digest = json_get_text(owned, "digest");

    if (!owned)
        return NULL;
    return json_pack("{so sO sO sO? so so sI sI so so so}", "id",
                     json_id(BUILD_PREFIX, json_get_id(owned, "id")), "state",
                     json_object_get(owned, "state"), "tags", json_object_get(owned, "tags"),
                     "image", json_object_get(owned, "image"), "content_hash",
                     digest ? json_sprintf("sha256:%s", digest) : json_null(), "error",
                     error ? json_pack("{sO sO}", "code", json_object_get(error, "kind"), "message",
                                       json_object_get(error, "message"))
                           : json_null(),
                     "steps", (json_int_t)json_get_int(owned, "steps"), "cached_steps",
                     (json_int_t)json_get_int(owned, "cached_steps"), "created_at",
                     time_view(owned, "created_at"), "started_at", time_view(owned, "started_at"),
                     "completed_at", time_view(owned, "completed_at"));
}

static bool next_piece(void *http, Bytes *piece, Error **err)
{
    return http_body_next(http, INT64_MAX, piece, err);
}

bool space_upload_for_build(ApiCall *call, Error **err)
{
    Id id = { 0 };
    return uploads_receive(call->context, call->caller.org_id, next_piece, call->http, &id, err) &&
           api_reply(call, 201, json_pack("{ss}", "upload_id", id.text));
}

bool space_start_build(ApiCall *call, Error **err)
{
    AUTO_JSON json_t *profiles = NULL;
    Idempotency idempotency;
    Id upload = { 0 };
    Fields body;

    if (!api_body(call, &body, err) || !space_profile_choice(call, &profiles, err))
        return false;
    AUTO_JSON json_t *order = read_build(&body, service_settings(call->context), &upload, err);
    if (!order)
        return false;
    json_object_set(json_object_get(order, "builder"), "profiles", profiles);
    AUTO_JSON json_t *request = json_pack("[Os]", order, upload.text);
    if (!api_idempotency(call, request, &idempotency, err))
        return false;
    json_object_set_new(order, "is_operator", json_boolean(call->caller.is_operator));
    return api_reply(call, 202,
                     build_view(builds_start(call->context, call->caller.org_id, order, upload,
                                             &idempotency, err)));
}

bool space_list_builds(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };
    AUTO_JSON json_t *records =
        collector_open(&collector, call, "template-builds", err)
            ? builds_list(call->context, call->caller.org_id, collector_cursor(&collector),
                          collector.page.limit + 1, err)
            : NULL;

    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        if (!collector_add(&collector, json_get_id(record, "id"), build_view(json_incref(record))))
            break;
    }
    return records && collector_reply(&collector, call);
}

/* In short spells, so that a client's leaving or the server's stop is noticed. */
static bool keeps_waiting(ApiCall *call, int64_t deadline, const json_t *record)
{
    return record && !build_has_ended(record) && clock_monotonic() < deadline &&
           !http_client_gone(call->http) && !api_is_draining(call->api);
}

static bool reply_build(ApiCall *call, Id id, Error **err)
{
    int64_t deadline = deadline_in(api_prefer_wait(call));
    json_t *record = NULL;

    do {
        json_decref(record);
        record = builds_get(call->context, call->caller.org_id, id,
                            MIN_OF(deadline, deadline_in(SINK_WAIT)), err);
    } while (keeps_waiting(call, deadline, record));
    return api_reply(call, 200, build_view(record));
}

bool space_get_build(ApiCall *call, Error **err)
{
    Id id;
    return api_param_id(call, "build_id", BUILD_PREFIX, &id, err) && reply_build(call, id, err);
}

bool space_cancel_build(ApiCall *call, Error **err)
{
    Id id;
    return api_param_id(call, "build_id", BUILD_PREFIX, &id, err) &&
           builds_cancel(call->context, call->caller.org_id, id, err) && reply_build(call, id, err);
}

bool space_build_log(ApiCall *call, Error **err)
{
    const char *asked = api_query(call, "offset");
    int64_t deadline = deadline_in(api_prefer_wait(call));
    AUTO_BUFFER Buffer text = { 0 };
    AUTO_BUFFER Buffer repaired = { 0 };
    AUTO_JSON json_t *record = NULL;
    uint64_t offset = 0;
    size_t unfinished = 0;
    Id id;

    if (!api_param_id(call, "build_id", BUILD_PREFIX, &id, err))
        return false;
    if (asked && !parse_decimal(asked, UINT32_MAX, &offset))
        return error_set(err, ERR_INVALID, "offset must be a number of bytes");
    /* The first part of a character waits for the rest. */
    do {
        json_decref(record);
        record =
            builds_read_log(call->context, call->caller.org_id, id, (int64_t)(offset + text.len),
                            MIN_OF(deadline, deadline_in(SINK_WAIT)), &text, err);
        unfinished = utf8_unfinished_len(buffer_bytes(&text));
    } while (text.len == unfinished && keeps_waiting(call, deadline, record));
    if (!record)
        return false;

    size_t len =
        text.len == unfinished && build_has_ended(record) ? text.len : text.len - unfinished;
    utf8_add_repaired(&repaired, (Bytes){ text.data, len });
    return api_reply(call, 200,
                     json_pack("{so sI sb}", "text",
                               json_stringn(buffer_text(&repaired), repaired.len), "next_offset",
                               (json_int_t)offset + (json_int_t)len, "ended",
                               !len && build_has_ended(record)));
}
