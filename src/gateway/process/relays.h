/* The ways in which a connection is carried. Each returns when it is over. */
#pragma once

#include "gateway/process/connection.h"

/* triage.c: finds out what a new one is, and passes it to one of the others. */
void relay_any(Connection *connection);
/* tunnel.c: bytes as they are, from what is left of the input on. */
void relay_bytes(Connection *connection);
/* http_relay.c: request by request, each judged by its Host. The upstream may be closed yet. */
void relay_http(Connection *connection);
/* interception.c: the same inside TLS, whose ClientHello is the input. */
void relay_https(Connection *connection);

/* `authority` and `roots` are PEM. Both are read only once they are needed. */
Interceptor *interceptor_new(const char *authority, const char *roots);
