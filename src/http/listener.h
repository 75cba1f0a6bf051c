/* Listening is apart from serving, so that root can bind a port and then drop its privileges. */
#pragma once

#include "http/tls.h"

enum { HTTP_HOST_SIZE = 64 };

typedef struct {
    int fd;
    char host[HTTP_HOST_SIZE]; /* numeric, as a URL spells it: "127.0.0.1", "[::1]" */
    int port;                  /* the real one, also where 0 was asked for */
    Tls *tls;                  /* borrowed. With it the port speaks both TLS and plain HTTP */
    bool requires_tls;         /* of clients on other hosts */
    bool is_for_peers; /* its TLS has a shared key, and it takes only what http_forward sends */
} HttpListener;

/* `address` is HOST:PORT or [IPV6]:PORT. A bad one is ERR_INVALID, a taken one ERR_CONFLICT. */
bool http_listen(const char *address, HttpListener *out, Error **err);
/* "http://HOST:PORT" for a client on this host: a wildcard becomes loopback. The caller frees. */
char *http_listener_url(const HttpListener *listener);
