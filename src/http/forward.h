/* Passing a request on, whole, to another server that has the same key, and its reply back. The
 * other server sees the client's own address and headers. */
#pragma once

#include "http/request.h"
#include "http/socket.h"

#define FORWARD_HEADER "Berth-Forwarded"

typedef struct {
    Socket *peer;
    int64_t stall; /* how long the client may make no progress */
    /* Asked each second in which nothing moves. */
    bool (*is_gone)(void *context);
    void *context;
    bool is_reusable; /* afterwards: whether `peer` can take another request */
} Forwarding;

/* False if the reply was cut or, with *err, if none has begun. */
bool http_forward(HttpRequest *request, Forwarding *how, Error **err);
/* How many servers have passed it on. */
int http_hops(const HttpRequest *request);
/* For the server, on a connection from such a peer: takes FORWARD_HEADER out of the head. */
bool forward_receive(HttpRequest *request);
