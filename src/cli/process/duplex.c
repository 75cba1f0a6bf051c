/* Follows a command over a WebSocket, for input or a terminal. Input is kept until the server has
 * acknowledged it, so that a new connection can go on from where the command has got to. */
#include <errno.h>
#include <sys/eventfd.h>

#include "api/base64.h"
#include "cli/process/follower.h"
#include "cli/process/tty.h"
#include "cli/terminal.h"
#include "cli/uplink.h"

#define FOREGROUND_CHECK_INTERVAL (200 * MILLISECOND)

enum { INPUT_PIECE = 48 * KIB, INPUT_WINDOW = 8 * INPUT_PIECE, CTRL_P = 0x10, CTRL_Q = 0x11 };
enum { WAIT_SOCKET, WAIT_INPUT, WAIT_RESIZE, WAIT_COUNT };

typedef struct {
    Follower *follower;
    Uplink uplink;
    bool is_ready; /* the command has started, as this connection has said */
    int resized;
    Buffer pending;    /* input that is not acknowledged */
    int64_t delivered; /* the bytes before that */
    bool input_ended;
    uint8_t last_key;
} Duplex;

static bool takes_keys(const Duplex *duplex)
{
    return duplex->follower->mode.terminal && duplex->follower->mode.input;
}

/* A frame's `seq` is where it ends in the input, so an acknowledgement says how much arrived. */
static void send_input(Duplex *duplex, size_t from)
{
    while (from < duplex->pending.len) {
        size_t len = MIN_OF(duplex->pending.len - from, (size_t)INPUT_PIECE);
        AUTO_BUFFER Buffer frame = { 0 };

        buffer_printf(&frame, "{\"type\":\"input\",\"seq\":%lld,\"data_base64\":\"",
                      (long long)duplex->delivered + (long long)(from + len));
        base64_encode((Bytes){ duplex->pending.data + from, len }, &frame);
        buffer_add_text(&frame, "\"}");
        websocket_send(duplex->uplink.websocket, WEBSOCKET_TEXT, buffer_bytes(&frame));
        from += len;
    }
    if (duplex->input_ended && !duplex->follower->mode.terminal)
        uplink_send_json(&duplex->uplink,
                         json_pack("{ss sI}", "type", "close_stdin", "seq",
                                   (json_int_t)duplex->delivered + (json_int_t)from + 1));
}

static void send_size(Duplex *duplex)
{
    json_t *frame = tty_size();
    eventfd_t count;

    eventfd_read(duplex->resized, &count);
    json_object_set_new(frame, "type", json_string("resize"));
    uplink_send_json(&duplex->uplink, frame);
}

static bool asks_to_leave(Duplex *duplex, Bytes keys)
{
    for (size_t i = 0; i < keys.len; i++) {
        if (duplex->last_key == CTRL_P && keys.data[i] == CTRL_Q)
            return true;
        duplex->last_key = keys.data[i];
    }
    return false;
}

static bool read_input(Duplex *duplex, Error **err)
{
    Follower *follower = duplex->follower;
    size_t before = duplex->pending.len;
    uint8_t *room = buffer_reserve(&duplex->pending, INPUT_PIECE);
    ssize_t got = read(STDIN_FILENO, room, INPUT_PIECE);

    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return true;
    /* A terminal that has gone, and what nohup(1) leaves, are an end like any other. */
    if (got < 0 && errno != EIO && errno != EBADF)
        return error_errno(err, "read standard input");
    duplex->input_ended = got <= 0;
    buffer_commit(&duplex->pending, (size_t)MAX_OF(got, 0));
    if (got > 0 && takes_keys(duplex) && follower->mode.sandbox_stays)
        follower->left = asks_to_leave(duplex, (Bytes){ room, (size_t)got });
    if (!follower->left)
        send_input(duplex, before);
    return true;
}

static bool note_delivery(Duplex *duplex, int64_t total, Error **err)
{
    if (total < duplex->delivered || (uint64_t)(total - duplex->delivered) > duplex->pending.len)
        return error_set(err, ERR_INTERNAL,
                         "input was lost: the command has had %lld bytes, not %lld to %lld",
                         (long long)total, (long long)duplex->delivered,
                         (long long)duplex->delivered + (long long)duplex->pending.len);
    buffer_consume(&duplex->pending, (size_t)(total - duplex->delivered));
    duplex->delivered = total;
    return true;
}

/* The count is missing once the command has ended, and falls behind once it has closed its input.
 * Either way, what is sent again is dropped. */
static bool resume_input(Duplex *duplex, const json_t *attached, Error **err)
{
    int64_t taken = json_get_int(attached, "input_bytes");
    return taken <= duplex->delivered || note_delivery(duplex, taken, err);
}

static bool begin_input(Duplex *duplex, Error **err)
{
    duplex->is_ready = true;
    duplex->follower->failing_since = 0;
    send_input(duplex, 0);
    if (duplex->follower->mode.terminal)
        send_size(duplex);
    return !takes_keys(duplex) || tty_make_raw(err);
}

static bool on_message(Duplex *duplex, Bytes message, Error **err)
{
    AUTO_JSON json_t *frame = json_loadb((const char *)message.data, message.len, 0, NULL);
    const char *type = json_get_text(frame, "type");
    long long id = json_get_int(frame, "event_id");
    AUTO_FREE char *event_id = id ? xasprintf("%lld", id) : NULL;

    if (text_equal(type, "input_accepted"))
        return note_delivery(duplex, json_get_int(frame, "seq"), err);
    if (text_equal(type, "attached"))
        return resume_input(duplex, frame, err);
    if (text_equal(type, "process_exited"))
        tty_restore(!text_equal(json_get_text(frame, "status"), "exited"));
    return follower_take_frame(duplex->follower, frame, event_id, err) &&
           (!text_equal(type, "process_started") || begin_input(duplex, err));
}

static bool step(Duplex *duplex, Error **err)
{
    bool wants_input = duplex->follower->mode.input && duplex->is_ready && !duplex->input_ended &&
                       duplex->pending.len < INPUT_WINDOW;
    bool is_in_background = wants_input && !tty_may_read();
    struct pollfd events[WAIT_COUNT] = {
        [WAIT_INPUT] = { wants_input && !is_in_background ? STDIN_FILENO : -1, POLLIN, 0 },
        [WAIT_RESIZE] = { duplex->is_ready ? duplex->resized : -1, POLLIN, 0 },
    };
    Bytes message;

    if (!uplink_wait(&duplex->uplink, true, events, WAIT_COUNT,
                     is_in_background ? deadline_in(FOREGROUND_CHECK_INTERVAL) : NO_DEADLINE, err))
        return false;
    if (events[WAIT_RESIZE].revents)
        send_size(duplex);
    if (events[WAIT_INPUT].revents && tty_may_read() && !read_input(duplex, err))
        return false;

    WebSocketKind kind = websocket_receive(duplex->uplink.websocket, &message);
    if (kind == WEBSOCKET_CLOSED)
        return error_set(err, ERR_UNAVAILABLE, "the connection ended before the command did");
    return kind != WEBSOCKET_TEXT || on_message(duplex, message, err);
}

static bool attach(Duplex *duplex, Error **err)
{
    Follower *follower = duplex->follower;
    AUTO_FREE char *token = follower_new_token(follower, err);
    AUTO_FREE char *query =
        xasprintf("?last_event_id=%s", follower->last_event_id ? follower->last_event_id : "0");
    bool works =
        token && uplink_open(&duplex->uplink, follower->client, follower->id, token, query, err);

    while (works && !follower->exited && !follower->left)
        works = step(duplex, err);
    uplink_close(&duplex->uplink);
    return works;
}

bool follow_socket(Follower *follower, Error **err)
{
    Duplex duplex = { follower, .resized = -1 };
    bool done;

    if (follower->mode.terminal && (duplex.resized = tty_watch_size(err)) < 0)
        return false;
    do {
        duplex.is_ready = false;
        done = attach(&duplex, err);
        /* Also while trying again, so that Ctrl-C works. */
        tty_restore(true);
        if (!done && duplex.is_ready && takes_keys(&duplex) && (*err)->kind == ERR_UNAVAILABLE)
            say("lost the server; trying again for a minute");
    } while (!done && client_retry(follower->client, &follower->failing_since, err));

    if (follower->left)
        say("left %s running", follower->id);
    if (done)
        error_clear(err);
    buffer_free(&duplex.pending);
    return done;
}
