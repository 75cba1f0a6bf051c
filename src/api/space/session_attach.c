/* The ways into a session: its event stream and its WebSocket, each by the session's kind. */
#include <stdatomic.h>

#include "api/access.h"
#include "api/ports/routes.h"
#include "api/space/file_watch.h"
#include "api/space/process_events.h"
#include "api/space/process_socket.h"
#include "api/space/session_views.h"
#include "http/stream.h"

/* Each sends `attached` once it is ready. A failure of the first has to come before its reply
 * begins; one of the second becomes an error frame. */
typedef bool EventsServer(ApiCall *call, const SessionRecord *session, Attachment *attachment,
                          Error **err);
typedef bool SocketServer(SessionSocket *socket, Error **err);

static const struct {
    EventsServer *events;
    SocketServer *socket;
    bool shares_socket; /* it takes many WebSockets at once */
} kinds[SESSION_KIND_COUNT] = {
    [SESSION_PROCESS] = { .events = process_events_follow, .socket = process_socket_serve },
    [SESSION_TERMINAL] = { .socket = process_socket_serve },
    [SESSION_FILE_WATCH] = { .events = watch_events_follow, .socket = watch_socket_serve },
    [SESSION_PORT] = { .socket = tcp_socket_serve, .shares_socket = true },
};

/* The route's {session_id}, once its token has been checked. */
static bool space_find_session(ApiCall *call, SessionRecord *out, Error **err)
{
    return sessions_get(call->context, call->caller.org_id, (Id){ 0 }, call->session_id, out,
                        err) &&
           (text_after(api_param(call, "session_id"), session_prefixes[out->kind]) ||
            error_set(err, ERR_NOT_FOUND, "no such session"));
}

bool space_session_events(ApiCall *call, Error **err)
{
    AUTO_SESSION_RECORD SessionRecord session = { 0 };
    SessionKind kind = session_kind_of(api_param(call, "session_id"));

    if (!kinds[kind].events)
        return error_set(err, ERR_INVALID, "a %s session has no event stream",
                         session_kind_names[kind]);
    if (!space_find_session(call, &session, err))
        return false;
    AUTO_ATTACHMENT Attachment *attachment =
        attachment_open(call->context, &session, ATTACH_SHARED, err);
    return attachment && kinds[kind].events(call, &session, attachment, err);
}

static bool refuse(SessionSocket *socket, const char *code, const Error *error)
{
    sink_send_error(&socket->sink, code, error);
    return socket_end(socket, "error", WEBSOCKET_POLICY);
}

static bool await_attach_frame(SessionSocket *socket, ClientFrame *frame)
{
    int64_t deadline = deadline_in(SOCKET_ATTACH_TIME);
    AUTO_ERROR Error *error = NULL;

    while (!socket_receive(socket, false, frame)) {
        if (!socket_await(socket, true, NULL, 0, deadline))
            return false;
        if (clock_monotonic() < deadline)
            continue;
        error_fill(&error, ERR_UNAUTHORIZED, "no attach frame came within %lld s",
                   SOCKET_ATTACH_TIME / SECOND);
        return refuse(socket, "attach_deadline_exceeded", error);
    }
    return true;
}

static char *await_token(SessionSocket *socket)
{
    static atomic_int waiting;
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };
    AUTO_ERROR Error *error = NULL;
    char *token = NULL;

    if (++waiting > UNAUTHENTICATED_SOCKETS_MAX) {
        error_fill(&error, ERR_RATE_LIMITED,
                   "%d WebSockets have yet to send their token: try again, or send it in a header",
                   UNAUTHENTICATED_SOCKETS_MAX);
        refuse(socket, "too_many_unauthenticated_sockets", error);
    } else if (await_attach_frame(socket, &frame)) {
        token = buffer_take_text(&frame.storage);
    }
    waiting--;
    return token;
}

static bool authenticate(SessionSocket *socket)
{
    ApiCall *call = socket->call;
    AUTO_FREE char *token = api_attach_token(call) ?: await_token(socket);
    AUTO_ERROR Error *error = NULL;

    if (!token)
        return false;
    if (api_admit_attach(call, token, call->session_id, &error) &&
        space_find_session(call, &socket->session, &error))
        return true;
    return refuse(socket,
                  error->kind == ERR_INVALID        ? "invalid_token"
                  : error->kind == ERR_UNAUTHORIZED ? "unauthenticated"
                  : error->kind == ERR_FORBIDDEN    ? "forbidden"
                  : error->kind == ERR_NOT_FOUND    ? "session_not_found"
                                                    : "internal",
                  error);
}

static void serve(SessionSocket *socket)
{
    SessionKind kind = socket->session.kind;
    AttachMode mode = kinds[kind].shares_socket ? ATTACH_PASSING : ATTACH_EXCLUSIVE;
    AUTO_ERROR Error *error = NULL;

    if (!kinds[kind].socket) {
        error_fill(&error, ERR_INVALID, "a %s session has no WebSocket", session_kind_names[kind]);
        refuse(socket, "unsupported_session_kind", error);
        return;
    }
    socket->attachment = attachment_open(socket->call->context, &socket->session, mode, &error);
    if (!socket->attachment && error->kind == ERR_NOT_FOUND)
        refuse(socket, "session_not_found", error);
    else if ((!socket->attachment || !kinds[kind].socket(socket, &error)) && error)
        socket_fail(socket, error);
}

bool space_session_attach(ApiCall *call, Error **err)
{
    AUTO_FREE char *protocol = api_socket_protocol(call);
    WebSocket *websocket = websocket_accept(call->http, protocol, UNAUTHENTICATED_MESSAGE_MAX, err);
    if (!websocket)
        return false;

    SessionSocket socket = {
        .call = call,
        .websocket = websocket,
        .sink = { .http = call->http, .websocket = websocket },
        .pinged_at = clock_monotonic(),
        .progress_at = clock_monotonic(),
    };
    int64_t stall = service_settings(call->context)->stream_stall;
    http_set_write_timeout(call->http, stall);
    http_raw_set_peer_timeout(call->http, MAX_OF(stall, MINUTE));
    if (authenticate(&socket)) {
        websocket_set_message_max(websocket, SOCKET_MESSAGE_MAX);
        serve(&socket);
    }
    socket_conclude(&socket);
    return true;
}
