/* The JSON frames that a client sends on a session's WebSocket. */
#include <string.h>

#include "api/base64.h"
#include "api/space/session_socket.h"

enum { SIGNAL_MAX = 64, FRAME_VALUES_MAX = 256 };

void client_frame_free(ClientFrame *frame)
{
    buffer_free(&frame->storage);
}

/* jansson reads some 50 MiB a second, so the data is kept from it where that is plainly safe: the
 * key appears once, and no escape could hide another. Then `rest` is the frame with "" for it. */
static bool lift_data(Bytes text, Buffer *rest, Bytes *data)
{
    static const char key[] = "\"data_base64\"";
    const uint8_t *found = memmem(text.data, text.len, key, strlen(key));
    Bytes before;

    if (!found)
        return false;
    size_t key_end = (size_t)(found - text.data) + strlen(key);
    size_t quote = key_end;
    while (quote < text.len && (text.data[quote] == ':' || text.data[quote] == ' '))
        quote++;
    if (!bytes_take(&text, quote + 1, &before) || before.data[quote] != '"')
        return false;
    bytes_take(&text, base64_span(text), data);
    if (!text.len || text.data[0] != '"' || memmem(text.data, text.len, key, strlen(key)))
        return false;
    buffer_add(rest, before.data, before.len);
    buffer_add(rest, text.data, text.len);
    return !memchr(rest->data, '\\', rest->len);
}

static bool read_data(const Fields *in, ClientFrame *frame, Error **err)
{
    const char *text = NULL;

    if (!field_text(in, "data_base64", FIELD_REQUIRED, 0, SOCKET_MESSAGE_MAX, &text, err))
        return false;
    return base64_decode(frame->data.len ? frame->data : bytes_of_text(text), &frame->storage) ||
           field_fail(in, "data_base64", err, ERR_INVALID, "must be base64, with padding");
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
    AUTO_BUFFER Buffer rest = { 0 };
    json_error_t problem;
    Bytes lifted;

    *frame = (ClientFrame){ .seq = -1, .storage = frame->storage };
    buffer_truncate(&frame->storage, 0);
    if (lift_data(text, &rest, &lifted)) {
        text = buffer_bytes(&rest);
        frame->data = lifted; /* until it is decoded */
    }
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
