#include "gateway/control.h"

#include <poll.h>
#include <string.h>

#include "base/file.h"

enum { LENGTH_SIZE = 4, MESSAGE_MAX = 64 << 20 };

bool control_send(int socket, const json_t *message, const FdList *fds, int64_t deadline,
                  Error **err)
{
    AUTO_FREE char *text = json_compact(message);
    AUTO_BUFFER Buffer frame = { 0 };

    buffer_add_number(&frame, LENGTH_SIZE, strlen(text));
    buffer_add_text(&frame, text);
    return unix_send(socket, buffer_bytes(&frame), fds, deadline, err);
}

static bool receive_exactly(int socket, size_t len, Buffer *out, FdList *fds, int64_t deadline,
                            Error **err)
{
    while (out->len < len) {
        AUTO_FD_LIST FdList unasked = { 0 };
        if (!fd_wait(socket, POLLIN, deadline))
            return error_set(err, ERR_UNAVAILABLE, "it does not answer");
        ssize_t got = unix_receive(socket, buffer_reserve(out, len - out->len), len - out->len,
                                   fds && !out->len ? fds : &unasked);
        if (got <= 0)
            return error_set(err, ERR_UNAVAILABLE, "it has ended");
        buffer_commit(out, (size_t)got);
    }
    return true;
}

json_t *control_receive(int socket, FdList *fds, int64_t deadline, Error **err)
{
    AUTO_BUFFER Buffer head = { 0 };
    AUTO_BUFFER Buffer text = { 0 };
    uint64_t len = 0;

    if (!receive_exactly(socket, LENGTH_SIZE, &head, fds, deadline, err))
        return NULL;
    bytes_take_number(&(Bytes){ head.data, head.len }, LENGTH_SIZE, &len);
    if (len <= MESSAGE_MAX && !receive_exactly(socket, len, &text, NULL, deadline, err))
        return NULL;

    json_t *message = json_loadb(buffer_text(&text), text.len, 0, NULL);
    if (!message)
        error_fill(err, ERR_UNAVAILABLE, "it sent what cannot be read");
    return message;
}
