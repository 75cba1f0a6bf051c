#include "api/space/process_socket.h"

#include "api/space/process_events.h"
#include "sandbox/input.h"

/* So that neither direction starves the other. */
enum { FRAMES_PER_TURN = 64 };
/* The guest does not answer them, so nothing else holds a flood back. The latest is never lost. */
enum { RESIZES_PER_SECOND = 64 };

typedef struct {
    SessionSocket *socket;
    Stream *stream;
    Input *input;
    bool takes_input;
    bool has_terminal;
    bool resumes; /* output keeps the numbers that it has in the journal */
    bool missed_output;
    uint64_t frames_sent;

    uint16_t cols; /* a size that has yet to be passed on, or 0 */
    uint16_t rows;
    int resizes_left;
    int64_t resizes_renewed_at;
} Driver;

static bool may_read(const Driver *driver)
{
    return !driver->input || input_has_room(driver->input);
}

static void on_input(Driver *driver, const ClientFrame *frame)
{
    InputPiece piece = { frame->seq, frame->type == FRAME_CLOSE_STDIN };
    SessionSocket *socket = driver->socket;

    if (driver->input && !input_add(driver->input, piece, frame->data))
        socket_refuse(socket, "input_not_supported", frame->seq, "stdin has been closed");
    else if (!driver->takes_input && piece.is_end)
        socket_accept(socket, "control_accepted", frame->seq);
    else if (!driver->takes_input)
        socket_refuse(socket, "input_not_supported", frame->seq,
                      "a command takes input only if it has stdin or a pty, and a WebSocket "
                      "started it");
}

static void on_signal(Driver *driver, const ClientFrame *frame)
{
    SessionSocket *socket = driver->socket;
    const SessionRecord *session = &socket->session;
    AUTO_ERROR Error *error = NULL;

    if (driver->input)
        input_pump(driver->input, NULL); /* what can still go ahead of it */
    if (processes_signal(socket->call->context, session->org_id, session->sandbox_id, session->id,
                         (int)frame->signal, &error))
        socket_accept(socket, "control_accepted", frame->seq);
    else
        socket_refuse(socket,
                      error->kind == ERR_NOT_FOUND ? "process_not_started" : "backend_stream_error",
                      frame->seq, error->text);
}

static void tend_size(Driver *driver)
{
    if (!driver->cols)
        return;
    if (clock_monotonic() >= driver->resizes_renewed_at) {
        driver->resizes_left = RESIZES_PER_SECOND;
        driver->resizes_renewed_at = deadline_in(SECOND);
    }
    if (!driver->resizes_left)
        return;
    stream_resize(driver->stream, driver->cols, driver->rows);
    driver->resizes_left--;
    driver->cols = 0;
}

static void on_resize(Driver *driver, const ClientFrame *frame)
{
    if (!driver->has_terminal) {
        socket_refuse_frame(driver->socket, frame);
    } else if (!frame->cols) {
        socket_refuse(driver->socket, "invalid_resize", -1, "cols and rows must be 1 to 65535");
    } else {
        driver->cols = (uint16_t)frame->cols;
        driver->rows = (uint16_t)frame->rows;
        tend_size(driver);
    }
}

static void receive_frames(Driver *driver, ClientFrame *frame)
{
    for (int i = 0; i < FRAMES_PER_TURN && may_read(driver); i++) {
        if (!socket_receive(driver->socket, false, frame))
            return;
        if (frame->type == FRAME_SIGNAL) {
            on_signal(driver, frame);
            return; /* it waited for the guest */
        }
        if (frame->type == FRAME_RESIZE)
            on_resize(driver, frame);
        else
            on_input(driver, frame);
    }
}

static bool has_ended(const Driver *driver)
{
    AUTO_COMMAND_RECORD CommandRecord command = stream_command(driver->stream);
    return command_has_ended(&command);
}

/* Sets *event to what tells of more. When the command has ended, its stream says why. */
static bool tend_input(Driver *driver, int *event, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    InputPiece piece;

    if (!driver->input)
        return true;
    *event = input_pump(driver->input, &failure);
    while (input_next_taken(driver->input, &piece))
        socket_accept(driver->socket, piece.is_end ? "control_accepted" : "input_accepted",
                      piece.tag);
    if (!failure)
        return true;
    input_close(&driver->input);
    return has_ended(driver) || error_move(err, &failure);
}

/* READ_ENTRY if there may be more than the socket has room for. */
static ReadResult send_output(Driver *driver, Buffer *scratch, Error **err)
{
    SessionSocket *socket = driver->socket;
    JournalEntry entry;

    while (websocket_backlog(socket->websocket) < SOCKET_BACKLOG_FULL) {
        ReadResult result = stream_read(driver->stream, 0, &entry, err);
        if (result != READ_ENTRY)
            return result;
        driver->frames_sent++;
        process_send_output(&socket->sink, &entry,
                            driver->resumes ? entry.sequence : driver->frames_sent, scratch);
    }
    return READ_ENTRY;
}

static bool drive(Driver *driver, Error **err)
{
    SessionSocket *socket = driver->socket;
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };
    AUTO_BUFFER Buffer scratch = { 0 };
    int events[2];

    do {
        tend_size(driver);
        receive_frames(driver, &frame);
        if (socket->closed_reason)
            return true;
        /* Output first, so that whatever was taken before the exit is accepted before it too. */
        ReadResult result = send_output(driver, &scratch, err);
        events[0] = result == READ_NOTHING_YET ? stream_event(driver->stream) : -1;
        events[1] = -1;
        if (result == READ_FAILED || !tend_input(driver, &events[1], err))
            return false;
        if (result == READ_END && !attachment_is_revoked(socket->attachment)) {
            process_send_exit(&socket->sink, driver->stream, driver->missed_output);
            return true;
        }
    } while (socket_await(socket, may_read(driver), events, COUNT_OF(events), NO_DEADLINE));
    return true;
}

static bool open_input(Driver *driver, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = stream_command(driver->stream);
    AUTO_ERROR Error *failure = NULL;

    driver->takes_input = command.takes_input;
    driver->has_terminal = command.pty != NULL;
    if (!command.takes_input || command_has_ended(&command))
        return true;
    driver->input = input_open(driver->socket->call->context, &command, &failure);
    if (driver->input || failure->kind == ERR_NOT_FOUND || has_ended(driver))
        return true;
    error_move(err, &failure);
    return error_wrap(err, "reach the command's input");
}

bool process_socket_serve(SessionSocket *socket, Error **err)
{
    const char *after = api_query(socket->call, "last_event_id");
    StreamOpening opening = { .skips_past = !after };

    if (after && !parse_decimal(after, INT64_MAX, &opening.last_event_id))
        return error_set(err, ERR_INVALID, "last_event_id must be a decimal number below 2^63");
    AUTO_STREAM Stream *stream = stream_open(socket->call->context, socket->session.org_id,
                                             socket->session.id, STREAM_DRIVE, err);
    Driver driver = { .socket = socket, .stream = stream, .resumes = after != NULL };
    if (!stream || !open_input(&driver, err))
        return false;

    AUTO_JSON json_t *origin =
        driver.input ? json_integer((json_int_t)input_origin(driver.input)) : NULL;
    opening.input_bytes = origin;
    driver.missed_output = process_send_opening(&socket->sink, stream, opening);
    bool driven = drive(&driver, err);
    input_close(&driver.input);
    return driven;
}
