/* A blocking HTTP/1.1 server with a thread for each connection. */
#pragma once

#include "http/listener.h"
#include "http/request.h"

typedef struct HttpServer HttpServer;

enum {
    HTTP_TARGET_MAX = 16 * KIB, /* path and query; then 414 */
    HTTP_HEAD_MAX = 64 * KIB,   /* request line and headers; then 431 */
    HTTP_HEADERS_MAX = 128,     /* then 431 */
};

/* A member left at 0 takes its default. */
typedef struct {
    int64_t head_timeout;   /* 10 s for the whole head, from its first byte */
    int64_t idle_timeout;   /* 640 s until that byte */
    int64_t body_timeout;   /* 10 s without a byte, and as much grace on top of body_rate */
    int64_t body_rate;      /* 4 KiB a second, at least */
    int64_t write_timeout;  /* 60 s without progress */
    size_t max_connections; /* 4096, or half of RLIMIT_NOFILE if that is less */
} HttpLimits;

typedef struct {
    void (*handle)(HttpRequest *request, void *context);
    /* Words the reply to a request that is not served. The method, path and headers are what
     * could be read, possibly empty. */
    void (*refuse)(HttpRequest *request, int status, const Error *error, void *context);
    void *context;
    HttpLimits limits;
} HttpService;

/* Takes the listeners' descriptors, also on failure. `count` may be 0. */
HttpServer *http_server_start(const HttpService *service, const HttpListener *listeners,
                              size_t count, Error **err);
/* Serves a connected socket, which it takes, as if a listener had accepted it. */
void http_server_adopt(HttpServer *server, int fd);
/* Closes the listeners and idle connections, lets requests in flight run until the deadline, cuts
 * the rest, and frees the server. False if a handler has still not returned a second later: what
 * handlers use must then not be freed. */
bool http_server_stop(HttpServer *server, int64_t deadline);
