#include "api/space/handlers.h"

#include <inttypes.h>
#include <stdio.h>

#include "api/failure.h"
#include "api/space/session_views.h"
#include "api/space/views.h"
#include "http/stream.h"

#define PAGE_BYTES_MAX (8 * MIB)
#define KEEP_ALIVE_TIME (15 * SECOND)

bool space_sandbox_id(const ApiCall *call, Id *out, Error **err)
{
    return api_param_id(call, "sandbox_id", SANDBOX_PREFIX, out, err);
}

bool space_visible_sandbox(const ApiCall *call, Id *out, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    return space_sandbox_id(call, out, err) &&
           sandboxes_get(call->context, call->caller.org_id, *out, &view, err);
}

bool space_last_event_id(const ApiCall *call, uint64_t *out, Error **err)
{
    const char *header = http_header(call->http, "Last-Event-ID");
    return !header || parse_decimal(header, INT64_MAX, out) ||
           error_set(err, ERR_INVALID, "Last-Event-ID must be a decimal number below 2^63");
}

bool collector_open(Collector *collector, const ApiCall *call, const char *kind, Error **err)
{
    collector->data = json_array();
    return api_page(call, kind, &collector->page, err);
}

Id collector_cursor(const Collector *collector)
{
    return id_of(collector->page.after);
}

bool collector_add(Collector *collector, Id id, json_t *item)
{
    AUTO_JSON json_t *owned = item;
    size_t count = json_array_size(collector->data);

    collector->bytes += json_dumpb(owned, NULL, 0, JSON_COMPACT) + 1;
    collector->has_more =
        count == collector->page.limit || (count && collector->bytes > PAGE_BYTES_MAX - 8 * KIB);
    if (collector->has_more)
        return false;
    json_array_append(collector->data, owned);
    collector->last = id;
    return true;
}

bool collector_reply(Collector *collector, ApiCall *call)
{
    return api_reply_page(call, &collector->page, TAKE(collector->data),
                          collector->has_more ? collector->last.text : NULL);
}

void collector_free(Collector *collector)
{
    json_decref(TAKE(collector->data));
}

EventSink sink_begin(ApiCall *call, int status)
{
    http_set_write_timeout(call->http, service_settings(call->context)->stream_stall);
    sse_begin(call->http, status);
    return (EventSink){ .http = call->http, .quiet_since = clock_monotonic() };
}

bool sink_send_text(EventSink *sink, const char *event, uint64_t id, Bytes data)
{
    char digits[24];

    if (sink->websocket) {
        websocket_send(sink->websocket, WEBSOCKET_TEXT, data);
        return true;
    }
    snprintf(digits, sizeof digits, "%" PRIu64, id);
    sink->quiet_since = clock_monotonic();
    return sse_event(sink->http, event, id ? digits : NULL, data);
}

bool sink_send(EventSink *sink, const char *event, uint64_t id, json_t *data)
{
    AUTO_JSON json_t *owned = data;
    AUTO_FREE char *text = json_compact(owned);
    return sink_send_text(sink, event, id, bytes_of_text(text));
}

bool sink_send_frame(EventSink *sink, const char *type, uint64_t id, json_t *fields)
{
    json_t *frame = json_pack("{ss}", "type", type);
    json_object_update_new(frame, fields);
    return sink_send(sink, type, id, frame);
}

void sink_send_attached(EventSink *sink, const SessionRecord *session)
{
    sink_send_frame(sink, "attached", 0, attached_view(session));
}

void sink_send_error(EventSink *sink, const char *code, const Error *error)
{
    AUTO_JSON json_t *wording = api_failure_json(error, API_NESTED, NULL);
    json_t *fields = json_incref(json_object_get(wording, "error"));

    json_object_set_new(fields, "code", json_string(code));
    sink_send_frame(sink, "error", 0, fields);
}

void sink_send_closed(EventSink *sink, const char *reason)
{
    sink_send_frame(sink, "closed", 0, json_pack("{ss}", "reason", reason));
}

bool sink_pause(EventSink *sink)
{
    if (clock_monotonic() - sink->quiet_since >= KEEP_ALIVE_TIME) {
        sse_comment(sink->http, "keep-alive");
        sink->quiet_since = clock_monotonic();
    }
    return http_stream_flush(sink->http) && !http_client_gone(sink->http) &&
           !http_is_stopping(sink->http);
}
