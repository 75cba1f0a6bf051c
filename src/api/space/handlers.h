/* The handlers of the route table, and what they share. */
#pragma once

#include "api/call.h"
#include "api/page.h"
#include "sandbox/sandboxes.h"

typedef bool Handler(ApiCall *call, Error **err);

/* sandbox_routes.c */
Handler space_create, space_list, space_get, space_delete, space_update, space_act,
    space_checkpoint, space_rollback, space_fork, space_set_timeout, space_get_operation;
/* command_routes.c */
Handler space_create_command, space_list_commands, space_get_command, space_command_output,
    space_session_events, space_list_processes, space_get_process, space_kill_process,
    space_signal_process;
/* snapshot_routes.c */
Handler space_list_snapshots, space_get_snapshot, space_delete_snapshot;
/* inspect_routes.c */
Handler space_stats, space_metrics_stream, space_operation_events, space_lifecycle_events;
/* record_route.c */
Handler space_record;
/* runtime_routes.c */
Handler space_list_runtimes;

/* The route's {sandbox_id}. */
bool space_sandbox_id(const ApiCall *call, Id *out, Error **err);
/* The same, of a sandbox that the caller can see. */
bool space_visible_sandbox(const ApiCall *call, Id *out, Error **err);
/* Sets *out only if the header is there. */
bool space_last_event_id(const ApiCall *call, uint64_t *out, Error **err);

/* Gathers one page from a visitor, which is offered one item more than fits to learn of the next.
 */
typedef struct {
    Page page;
    json_t *data;
    size_t bytes;
    Id last;
    bool has_more;
} Collector;

bool collector_open(Collector *collector, const ApiCall *call, const char *kind, Error **err);
Id collector_cursor(const Collector *collector);
/* Takes `item`. False once the page is full. */
bool collector_add(Collector *collector, Id id, json_t *item);
bool collector_reply(Collector *collector, ApiCall *call);
void collector_free(Collector *collector);
#define AUTO_COLLECTOR __attribute__((cleanup(collector_free)))

/* A stream of server-sent events that is kept alive while it has nothing to say. */
typedef struct {
    HttpRequest *http;
    int64_t quiet_since;
} EventSink;

/* How long a streaming handler may wait before it calls sink_pause again. */
#define SINK_WAIT (500 * MILLISECOND)

EventSink sink_begin(ApiCall *call, int status);
/* Takes `data`. An `id` of 0 sends none. */
bool sink_send(EventSink *sink, const char *event, uint64_t id, json_t *data);
bool sink_send_text(EventSink *sink, const char *event, uint64_t id, Bytes data);
/* Sends what has gathered. False if the client has gone or the server is stopping. */
bool sink_pause(EventSink *sink);
