#include "api/space/session_views.h"

#include "api/space/views.h"
#include "http/public_url.h"

const char *const session_prefixes[SESSION_KIND_COUNT] = {
    [SESSION_PROCESS] = PROCESS_PREFIX, [SESSION_TERMINAL] = "term_",
    [SESSION_FILE_WATCH] = "watch_",    [SESSION_PORT] = "port_",
    [SESSION_PROTOCOL] = "proto_",
};

SessionKind session_kind_of(const char *id)
{
    SessionKind kind = 0;

    while (kind < SESSION_KIND_COUNT && !text_after(id, session_prefixes[kind]))
        kind++;
    return kind;
}

json_t *session_id_view(const SessionRecord *session)
{
    return json_id(session_prefixes[session->kind], session->id);
}

static json_t *url_view(const SessionRecord *session, const char *leaf)
{
    return json_sprintf("%s/v1/sessions/%s%s/%s", http_public_url(),
                        session_prefixes[session->kind], session->id.text, leaf);
}

json_t *attach_view(const SessionRecord *session, const Token *token)
{
    bool has_events = session->kind == SESSION_PROCESS || session->kind == SESSION_FILE_WATCH;
    bool is_proxied = (session->kind == SESSION_PORT || session->kind == SESSION_PROTOCOL) &&
                      !text_equal(session->target_protocol, "tcp");

    if (!token)
        return json_null();
    json_t *transports =
        is_proxied
            ? json_pack("[ss]", "authorization_header", "sec_websocket_protocol")
            : json_pack("[sss]", "first_frame", "sec_websocket_protocol", "authorization_header");
    return json_pack("{so so ss so so}", "url", url_view(session, is_proxied ? "proxy" : "attach"),
                     "events_url", has_events ? url_view(session, "events") : json_null(), "token",
                     token->text, "expires_at", json_timestamp(token->expires_at),
                     "token_transport", transports);
}

json_t *session_view(const SessionRecord *session, const Token *token)
{
    const char *kind = session_kind_names[session->kind];

    return json_pack(
        "{so so ss ss sI sn s[o] so so so so so so so}", "id", session_id_view(session),
        "sandbox_id", json_id(SANDBOX_PREFIX, session->sandbox_id), "kind", kind, "state",
        session_state_names[session->state], "reconnect_count",
        (json_int_t)session->reconnect_count, "last_reconnect_reason", "scopes",
        json_sprintf("%s:connect", kind), "target_port", json_count(session->target_port),
        "target_protocol", json_text(session->target_protocol), "target_path",
        json_text(session->target_path), "attach", attach_view(session, token), "created_at",
        json_timestamp(session->created_at), "updated_at", json_timestamp(session->updated_at),
        "expires_at", json_timestamp(session->expires_at));
}

json_t *attached_view(const SessionRecord *session)
{
    return json_pack("{so si ss}", "session_id", session_id_view(session), "route_generation", 1,
                     "current_node_id", "local");
}
