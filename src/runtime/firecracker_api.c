#include "runtime/firecracker_api.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/unix_socket.h"
#include "launcher/firecracker_jail.h"

/* Saving the devices waits for the disk to be flushed. */
#define ANSWER_TIME (2 * MINUTE)

int firecracker_dial(int scratch, const char *name, Error **err)
{
    AUTO_CLOSE int node = file_open(scratch, name, O_PATH | O_NOFOLLOW, err);
    struct stat status;

    if (node < 0)
        return -1;
    if (fstat(node, &status) < 0 || !S_ISSOCK(status.st_mode)) {
        error_fill(err, ERR_INTERNAL, "Firecracker's %s is not a socket", name);
        return -1;
    }
    return unix_connect_at(node, NULL, err);
}

static bool parse_head(char *head, int *status, uint64_t *length)
{
    char *line = strsep(&head, "\r");
    uint64_t code;

    if (!text_equal(strsep(&line, " "), "HTTP/1.1") || !line ||
        !parse_decimal(strsep(&line, " "), 999, &code))
        return false;
    *status = (int)code;
    *length = 0;
    while ((line = strsep(&head, "\r"))) {
        const char *value = text_after(line, "\nContent-Length: ");
        if (value && !parse_decimal(value, FIRECRACKER_REPLY_MAX, length))
            return false;
    }
    return true;
}

ReplyResult firecracker_parse_reply(Bytes in, int *status, Bytes *body)
{
    static const char blank_line[] = "\r\n\r\n";
    const uint8_t *end = in.len ? memmem(in.data, in.len, blank_line, strlen(blank_line)) : NULL;
    ReplyResult incomplete = in.len < FIRECRACKER_REPLY_MAX ? REPLY_PARTIAL : REPLY_DAMAGED;
    uint64_t length;
    Bytes head;

    if (!end || !bytes_take(&in, (size_t)(end - in.data) + strlen(blank_line), &head))
        return incomplete;
    AUTO_FREE char *text = xstrndup((const char *)head.data, head.len);
    if (!parse_head(text, status, &length))
        return REPLY_DAMAGED;
    return bytes_take(&in, length, body) ? REPLY_WHOLE : incomplete;
}

static bool read_more(int socket, Buffer *input, int64_t deadline, Error **err)
{
    if (!fd_wait(socket, POLLIN, deadline))
        return error_set(err, ERR_UNAVAILABLE, "Firecracker does not answer");
    ssize_t got = read(socket, buffer_reserve(input, 4096), 4096);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        return error_set(err, ERR_INTERNAL, "Firecracker has exited");
    buffer_commit(input, got > 0 ? (size_t)got : 0);
    return true;
}

static json_t *read_answer(int socket, int64_t deadline, Error **err)
{
    AUTO_BUFFER Buffer input = { 0 };
    ReplyResult result = REPLY_PARTIAL;
    Bytes body = { 0 };
    int status = 0;

    while (result == REPLY_PARTIAL) {
        if (!read_more(socket, &input, deadline, err))
            return NULL;
        result = firecracker_parse_reply(buffer_bytes(&input), &status, &body);
    }
    if (result == REPLY_DAMAGED) {
        error_fill(err, ERR_INTERNAL, "Firecracker's answer is not HTTP");
        return NULL;
    }
    AUTO_JSON json_t *answer = json_loadb((const char *)body.data, body.len, 0, NULL);
    if (status / 100 == 2)
        return answer ? TAKE(answer) : json_object();
    const char *refusal = json_get_text(answer, "fault_message");
    error_fill(err, ERR_INTERNAL, "%.500s", refusal ? refusal : "no reason given");
    return NULL;
}

/* On a connection of its own, so that a late answer is never taken for the next request's. */
json_t *firecracker_query(int scratch, const char *request, json_t *body, Error **err)
{
    int64_t deadline = deadline_in(ANSWER_TIME);
    AUTO_JSON json_t *owned = body;
    AUTO_FREE char *content = owned ? json_compact(owned) : xstrdup("");
    AUTO_FREE char *text = xasprintf("%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", request,
                                     strlen(content), content);
    AUTO_CLOSE int socket = firecracker_dial(scratch, FIRECRACKER_API_SOCKET, err);

    json_t *answer = socket >= 0 && unix_send(socket, bytes_of_text(text), NULL, deadline, err)
                         ? read_answer(socket, deadline, err)
                         : NULL;
    if (!answer)
        error_prefix(err, "%s", request);
    return answer;
}

bool firecracker_run(int scratch, const char *request, json_t *body, Error **err)
{
    AUTO_JSON json_t *answer = firecracker_query(scratch, request, body, err);
    return answer != NULL;
}
