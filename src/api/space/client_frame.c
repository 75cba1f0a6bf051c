/* The JSON frames that a client sends on a session's WebSocket. */
#include <sodium.h>

#include "api/space/session_socket.h"

enum { SIGNAL_MAX = 64, FRAME_VALUES_MAX = 256 };

void client_frame_free(ClientFrame *frame)
{
    buffer_free(&frame->storage);
}

static bool read_data(const Fields *in, ClientFrame *frame, Error **err)
{
    const char *text = NULL;
    size_t len;

    if (!field_text(in, "data_base64", FIELD_REQUIRED, 0, SOCKET_MESSAGE_MAX, &text, err))
        return false;
    Bytes encoded = bytes_of_text(text);
    uint8_t *room = buffer_reserve(&frame->storage, encoded.len);
    if (sodium_base642bin(room, encoded.len, text, encoded.len, NULL, &len, NULL,
                          sodium_base64_VARIANT_ORIGINAL) != 0)
        return field_fail(in, "data_base64", err, ERR_INVALID, "must be base64, with padding");
    buffer_commit(&frame->storage, len);
    return true;
}

static bool read_token(const Fields *in, ClientFrame *frame, Error **err)
{
    const char *token = NULL;

    if (!field_text(in, "token", FIELD_REQUIRED, 0, KIB, &token, err))
        return false;
    buffer_add_text(&frame->storage, token);
    return true;
}

static void read_size(const Fields *in, ClientFrame *frame)
{
    if (!field_int(in, "cols", FIELD_REQUIRED, 1, UINT16_MAX, &frame->cols, NULL) ||
        !field_int(in, "rows", FIELD_REQUIRED, 1, UINT16_MAX, &frame->rows, NULL))
        frame->cols = frame->rows = 0;
}

static bool read_members(const Fields *in, ClientFrame *frame, Error **err)
{
    static const char *const types[] = { "input",     "signal", "close_stdin", "resize",
                                         "heartbeat", "close",  "attach",      NULL };
    int type = 0;

    if (!field_enum(in, "type", FIELD_REQUIRED, types, &type, err))
        return false;
    frame->type = FRAME_INPUT + type;
    if (frame->type == FRAME_ATTACH)
        return read_token(in, frame, err);
    if (frame->type == FRAME_RESIZE)
        read_size(in, frame);
    if (frame->type == FRAME_RESIZE || frame->type == FRAME_CLOSE)
        return true;
    if (!field_int(in, "seq", FIELD_REQUIRED, 0, INT64_MAX, &frame->seq, err))
        return false;
    if (frame->type == FRAME_SIGNAL)
        return field_int(in, "signal", FIELD_REQUIRED, 1, SIGNAL_MAX, &frame->signal, err);
    return frame->type != FRAME_INPUT || read_data(in, frame, err);
}

/* A parsed value takes many times the memory of its text, and each follows one of these. */
static bool is_small(Bytes text)
{
    size_t values = 0;

    for (size_t i = 0; i < text.len; i++)
        values += (text.data[i] == ',') + (text.data[i] == '[') + (text.data[i] == '{');
    return values <= FRAME_VALUES_MAX;
}

bool client_frame_parse(Bytes text, ClientFrame *frame, Error **err)
{
    json_error_t problem;

    *frame = (ClientFrame){ .seq = -1, .storage = frame->storage };
    buffer_truncate(&frame->storage, 0);
    if (!is_small(text))
        return error_set(err, ERR_INVALID, "a frame has at most %d values", FRAME_VALUES_MAX);
    AUTO_JSON json_t *object = json_loadb((const char *)text.data, text.len, 0, &problem);
    if (!json_is_object(object))
        return error_set(err, ERR_INVALID, "a frame must be a JSON object%s%s", object ? "" : ": ",
                         object ? "" : problem.text);
    if (!read_members(&(Fields){ .object = object }, frame, err))
        return false;
    frame->data = buffer_bytes(&frame->storage);
    return true;
}
