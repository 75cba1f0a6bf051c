/* A bare connection to a URL's origin, through its TLS and any proxy. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

typedef struct Tunnel Tunnel;

Tunnel *tunnel_open(const char *url, Error **err);
int tunnel_fd(const Tunnel *tunnel);
/* How many bytes were moved, 0 if it would have to wait, or -1 at the end. */
ssize_t tunnel_read(Tunnel *tunnel, void *out, size_t size);
ssize_t tunnel_write(Tunnel *tunnel, Bytes data);
void tunnel_close(Tunnel *tunnel);
