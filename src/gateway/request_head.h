/* A guest's HTTP request: whom it is for, and the head that the upstream gets. No I/O.
 *
 * Heads are written anew from what the strict parser read, so the upstream cannot find another
 * host in them, or another end. */
#pragma once

#include "gateway/injection.h"
#include "http/parser.h"

typedef struct {
    char name[HOST_NAME_SIZE]; /* canonical, or "" for an address or no Host */
    uint16_t port;             /* or 0 */
} Authority;

/* False if Host is malformed, or a whole URL as the target names another. */
bool request_authority(const Parser *request, Authority *out);
/* The target without its scheme and host. */
const char *request_path(const Parser *request);
/* Whether it asks to change protocols, to one that cannot name another host. */
bool request_upgrades(const Parser *request);
/* Whether another request may follow it. Call it before the body is parsed. */
bool request_keeps_alive(const Parser *request);

/* With the injected headers in place of the guest's. */
void request_add_head(Buffer *out, const Parser *request, const Injection *injection);
/* A piece from parser_body. An empty one is the end. */
void request_add_body(Buffer *out, const Parser *request, Bytes piece);
