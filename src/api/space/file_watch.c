/* File watch sessions. Each stream has a watch of its own, which begins when it attaches. */
#include <poll.h>

#include "api/space/file_watch.h"
#include "api/space/files.h"
#include "base/file.h"

/* Then the stream is flushed, and the client's frames get a turn. */
enum { EVENTS_PER_TURN = 256 };

typedef struct {
    EventSink *sink;
    FileCall *watch;
    uint64_t id;
    int64_t seq;
} Follower;

bool space_create_watch_session(ApiCall *call, Error **err)
{
    AUTO_SESSION_RECORD SessionRecord wanted = { .kind = SESSION_FILE_WATCH };
    const char *path = NULL;
    bool is_recursive = false;
    FileAccess access;
    Fields body;

    if (!api_body(call, &body, err) || !read_file_access(call, &body, &access, err) ||
        !read_file_path(&body, "path", &path, err) ||
        !field_bool(&body, "recursive", FIELD_OPTIONAL, &is_recursive, err))
        return false;
    wanted.target_path = xstrdup(path);
    wanted.options = json_pack("{sb ss*}", "recursive", is_recursive, "user", access.user);
    return space_create_session(call, &wanted, err);
}

static FileCall *open_watch(ApiCall *call, const SessionRecord *session, Error **err)
{
    FileAccess access = file_access_of(call);

    access.sandbox_id = session->sandbox_id;
    access.user = json_get_text(session->options, "user");
    return watch_open(&access, session->target_path,
                      json_get_bool(session->options, "recursive") ? FILE_RECURSIVE : 0, err);
}

static void send_resync(Follower *follower, const char *reason)
{
    sink_send_frame(follower->sink, "resync_required", ++follower->id,
                    json_pack("{ss}", "reason", reason));
}

static void send_change(Follower *follower, const FileChange *change)
{
    FileChangeKind kind = (FileChangeKind)__builtin_ctzll(change->kinds);
    bool needs_slash = *change->path && !text_equal(change->root, "/");

    if (kind == FILE_OVERFLOW) {
        send_resync(follower, "file_watch_restarted");
        return;
    }
    AUTO_FREE char *path = xasprintf("%s%s%s", change->root, needs_slash ? "/" : "", change->path);
    sink_send_frame(follower->sink, "file_event", ++follower->id,
                    json_pack("{sI so ss}", "seq", (json_int_t)++follower->seq, "path",
                              json_text(path), "kind", file_change_names[kind]));
}

/* WATCH_CHANGED if more may be waiting. */
static WatchResult send_changes(Follower *follower, Error **err)
{
    WatchResult result = WATCH_CHANGED;
    FileChange change;

    for (int i = 0; i < EVENTS_PER_TURN && result == WATCH_CHANGED; i++) {
        result = watch_poll(follower->watch, &change, err);
        if (result == WATCH_CHANGED)
            send_change(follower, &change);
    }
    return result;
}

/* Gives the reason to close with. */
static const char *stream_changes(Follower *follower, const Attachment *attachment)
{
    AUTO_ERROR Error *error = NULL;

    while (!attachment_is_revoked(attachment)) {
        struct pollfd fds[] = { { file_call_rearm(follower->watch), POLLIN, 0 },
                                { attachment_event(attachment), POLLIN, 0 } };
        WatchResult result = send_changes(follower, &error);
        if (result == WATCH_ENDED)
            return "backend_closed";
        if (result == WATCH_FAILED) {
            sink_send_error(follower->sink, "backend_stream_error", error);
            return "error";
        }
        if (!sink_pause(follower->sink))
            return "backend_reconnecting";
        if (result == WATCH_QUIET)
            poll(fds, COUNT_OF(fds), SINK_WAIT / MILLISECOND);
    }
    return "revoked";
}

bool watch_events_follow(ApiCall *call, const SessionRecord *session, Attachment *attachment,
                         Error **err)
{
    uint64_t last_id = 0;

    if (!space_last_event_id(call, &last_id, err))
        return false;
    AUTO_FILE_CALL FileCall *watch = open_watch(call, session, err);
    if (!watch)
        return false;

    EventSink sink = sink_begin(call, 200);
    Follower follower = { .sink = &sink, .watch = watch, .id = last_id };
    sink_send_attached(&sink, session);
    if (http_header(call->http, "Last-Event-ID"))
        send_resync(&follower, "cursor_replay_unavailable");
    sink_send_closed(&sink, stream_changes(&follower, attachment));
    return true;
}

bool watch_socket_serve(SessionSocket *socket, Error **err)
{
    AUTO_FILE_CALL FileCall *watch = open_watch(socket->call, &socket->session, err);
    Follower follower = { .sink = &socket->sink, .watch = watch };
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };

    if (!watch)
        return false;
    sink_send_attached(&socket->sink, &socket->session);
    for (;;) {
        bool has_room = websocket_backlog(socket->websocket) < SOCKET_BACKLOG_FULL;
        int event = file_call_rearm(watch);
        WatchResult result = has_room ? send_changes(&follower, err) : WATCH_QUIET;
        if (result == WATCH_ENDED || result == WATCH_FAILED)
            return result == WATCH_ENDED;
        while (socket_receive(socket, false, &frame))
            socket_refuse_frame(socket, &frame);
        if (!socket_await(socket, true, &event, has_room, result == WATCH_QUIET ? NO_DEADLINE : 0))
            return true;
    }
}
