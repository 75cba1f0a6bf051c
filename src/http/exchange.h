/* One request and its reply, as the server drives them. */
#pragma once

#include <stdatomic.h>

#include "http/parser.h"
#include "http/progress.h"
#include "http/relay.h"
#include "http/socket.h"

typedef enum { REPLY_NONE, REPLY_STREAMING, REPLY_DONE, REPLY_CUT, REPLY_UPGRADED } ReplyState;

struct HttpRequest {
    Socket *socket;
    const HttpLimits *limits;
    const atomic_bool *stopping;

    Parser parser;
    char *path;
    HttpQuery query;
    uint64_t body_len;   /* so far */
    int64_t body_waited; /* time spent waiting for it */
    bool body_failed;
    struct {
        int hops; /* 0 if it came from the client itself */
        bool is_secure;
        char address[HTTP_ADDRESS_SIZE];
    } forwarded;

    ReplyState reply;
    atomic_int status;
    _Atomic int64_t replied_at;
    bool must_close;
    bool write_failed;
    bool is_sized; /* of a stream */
    uint64_t size_left;
    int64_t write_timeout;
    Buffer headers; /* those that the handler added */
    Buffer head;    /* until it is sent */
    Buffer pending; /* stream data */
};

typedef enum { HEAD_READY, HEAD_REFUSED, HEAD_NONE } HeadResult;

void request_init(HttpRequest *request, Socket *socket, const HttpLimits *limits,
                  const atomic_bool *stopping);
void request_free(HttpRequest *request);
/* HEAD_NONE if the client left or stayed idle. HEAD_REFUSED sets *status and *err. */
HeadResult request_read_head(HttpRequest *request, int *status, Error **err);
/* Whether what is left of the body is worth reading to keep the connection. */
bool request_can_skip_body(const HttpRequest *request);
bool request_skip_body(HttpRequest *request);

void reply_continue(HttpRequest *request);
/* After the handler: ends its stream, if it left one open. */
void reply_finish(HttpRequest *request);
