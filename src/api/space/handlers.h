/* The handlers of the route table, and what they share. */
#pragma once

#include "api/call.h"
#include "api/page.h"
#include "http/websocket.h"
#include "sandbox/sandboxes.h"
#include "sandbox/sessions.h"

typedef bool Handler(ApiCall *call, Error **err);

/* sandbox_routes.c */
Handler space_create, space_list, space_get, space_delete, space_update, space_act,
    space_checkpoint, space_rollback, space_fork, space_set_timeout, space_get_operation;
/* command_routes.c */
Handler space_create_command, space_list_commands, space_get_command, space_command_output,
    space_list_processes, space_get_process, space_kill_process, space_signal_process;
/* session_routes.c */
Handler space_create_process_session, space_create_terminal_session, space_list_sessions,
    space_get_session, space_revoke_session;
/* The rest of a route that creates a session: `wanted` has its kind, target and options. */
bool space_create_session(ApiCall *call, SessionRecord *wanted, Error **err);
/* session_attach.c */
Handler space_session_events, space_session_attach;
/* snapshot_routes.c */
Handler space_list_snapshots, space_get_snapshot, space_delete_snapshot;
/* inspect_routes.c */
Handler space_stats, space_metrics_stream, space_operation_events, space_lifecycle_events;
/* network_routes.c */
Handler space_network_policy, space_network_events, space_list_egress_profiles;
/* credential_routes.c */
Handler space_create_credential, space_list_credentials, space_get_credential,
    space_update_credential, space_delete_credential;
/* template_routes.c */
Handler space_list_templates, space_get_template, space_delete_template, space_set_tag,
    space_delete_tag, space_delete_release, space_set_pool, space_prune_templates;
/* build_routes.c */
Handler space_upload_for_build, space_start_build, space_list_builds, space_get_build,
    space_cancel_build, space_build_log;
/* record_route.c */
Handler space_record;
/* runtime_routes.c */
Handler space_list_runtimes;

/* The route's {sandbox_id}. */
bool space_sandbox_id(const ApiCall *call, Id *out, Error **err);
/* The same, of a sandbox that the caller can see. */
bool space_visible_sandbox(const ApiCall *call, Id *out, Error **err);
/* From X-Space-Egress-Profiles, if it is there. */
bool space_profile_choice(const ApiCall *call, json_t **out, Error **err);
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

/* A stream of server-sent events that is kept alive while it has nothing to say. With a
 * WebSocket, the events are queued there as frames instead, without their ids. */
typedef struct {
    HttpRequest *http;
    int64_t quiet_since;
    WebSocket *websocket;
} EventSink;

/* How long a streaming handler may wait before it calls sink_pause again. */
#define SINK_WAIT (500 * MILLISECOND)

EventSink sink_begin(ApiCall *call, int status);
/* Takes `data`. An `id` of 0 sends none. */
bool sink_send(EventSink *sink, const char *event, uint64_t id, json_t *data);
bool sink_send_text(EventSink *sink, const char *event, uint64_t id, Bytes data);
/* A session's frame, which is `fields` after the type. Takes `fields`. */
bool sink_send_frame(EventSink *sink, const char *type, uint64_t id, json_t *fields);
void sink_send_attached(EventSink *sink, const SessionRecord *session);
void sink_send_error(EventSink *sink, const char *code, const Error *error);
void sink_send_closed(EventSink *sink, const char *reason);
/* Not for a WebSocket. Sends what has gathered. False if the client has gone or the server is
 * stopping. */
bool sink_pause(EventSink *sink);
