/* What a sandbox uses, and what happens to it. */
#include "api/failure.h"
#include "api/space/handlers.h"
#include "api/space/views.h"
#include "sandbox/egress/egress.h"

enum { EVENT_BATCH = 500 };

bool space_stats(ApiCall *call, Error **err)
{
    JailUsage usage;
    Id id;

    return space_sandbox_id(call, &id, err) &&
           sandboxes_usage(call->context, call->caller.org_id, id, &usage, err) &&
           api_reply(call, 200, stats_view(id, &usage, egress_stats(call->context, id)));
}

bool space_metrics_stream(ApiCall *call, Error **err)
{
    AUTO_ERROR Error *ending = NULL;
    JailUsage usage;
    Id id;

    if (!space_sandbox_id(call, &id, err) ||
        !sandboxes_usage(call->context, call->caller.org_id, id, &usage, err))
        return false;
    EventSink sink = sink_begin(call, 200);
    do {
        sink_send(&sink, "metrics", 0, stats_view(id, &usage, egress_stats(call->context, id)));
        if (!sink_pause(&sink))
            return true;
        clock_sleep(SECOND);
    } while (sandboxes_usage(call->context, call->caller.org_id, id, &usage, &ending));

    AUTO_JSON json_t *wording = api_failure_json(ending, API_NESTED, NULL);
    sink_send(&sink, "error", 0, json_incref(json_object_get(wording, "error")));
    return true;
}

typedef struct {
    Id sandbox_id;
    Id operation_id; /* none for all of the sandbox's */
    int64_t after;
} EventFeed;

static bool feed_has_ended(ApiCall *call, const EventFeed *feed)
{
    AUTO_OPERATION_RECORD OperationRecord operation = { 0 };
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    Id org_id = call->caller.org_id;

    if (!id_is_set(feed->operation_id))
        return !sandboxes_get(call->context, org_id, feed->sandbox_id, &view, NULL);
    return !operations_get(call->context, org_id, feed->operation_id, 0, &operation, NULL) ||
           operation_has_ended(&operation);
}

static bool stream_events(ApiCall *call, EventFeed feed, Error **err)
{
    const char *counter = id_is_set(feed.operation_id) ? "sequence" : "position";
    EventSink sink = sink_begin(call, 200);

    while (sink_pause(&sink)) {
        /* Asked first, so that the events that came with the end are still read. */
        bool has_ended = feed_has_ended(call, &feed);
        AUTO_JSON json_t *rows =
            operations_events(call->context, feed.sandbox_id, feed.operation_id, feed.after,
                              EVENT_BATCH, has_ended ? 0 : deadline_in(SINK_WAIT), err);
        if (!rows)
            return false;
        for (size_t i = 0; i < json_array_size(rows); i++) {
            json_t *view = operation_event_view(json_array_get(rows, i));
            AUTO_FREE char *type = xstrdup(json_get_text(view, "event_type"));
            feed.after = json_get_int(json_array_get(rows, i), counter);
            sink_send(&sink, type, (uint64_t)feed.after, view);
        }
        if (has_ended && json_array_size(rows) < EVENT_BATCH)
            break;
    }
    return true;
}

static bool page_events(ApiCall *call, EventFeed feed, Error **err)
{
    uint64_t after = 0;
    Page page;

    if (!api_page(call, "operation-events", &page, err))
        return false;
    parse_decimal(page.after, INT64_MAX, &after);
    AUTO_JSON json_t *rows = operations_events(call->context, feed.sandbox_id, feed.operation_id,
                                               (int64_t)after, page.limit + 1, 0, err);
    if (!rows)
        return false;

    json_t *data = json_array();
    size_t count = MIN_OF(json_array_size(rows), page.limit);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(data, operation_event_view(json_array_get(rows, i)));
    AUTO_FREE char *next = xasprintf("%llu", (unsigned long long)after + count);
    return api_reply_page(call, &page, data, json_array_size(rows) > count ? next : NULL);
}

bool space_operation_events(ApiCall *call, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord operation = { 0 };
    uint64_t after = 0;
    Id id;

    if (!api_param_id(call, "operation_id", OPERATION_PREFIX, &id, err) ||
        !space_last_event_id(call, &after, err) ||
        !operations_get(call->context, call->caller.org_id, id, 0, &operation, err))
        return false;
    EventFeed feed = { operation.sandbox_id, id, (int64_t)after };
    return api_accepts_events(call) ? stream_events(call, feed, err) : page_events(call, feed, err);
}

bool space_lifecycle_events(ApiCall *call, Error **err)
{
    uint64_t after = 0;
    Id id;

    return space_last_event_id(call, &after, err) && space_visible_sandbox(call, &id, err) &&
           stream_events(call, (EventFeed){ .sandbox_id = id, .after = (int64_t)after }, err);
}
