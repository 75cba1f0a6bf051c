/* One HTTP request to a guest's port, on a connection of its own. Neither side's bytes reach the
 * other as they came: each message is parsed, filtered and written anew. */
#pragma once

#include "api/call.h"
#include "api/gate.h"
#include "api/ports/filter.h"
#include "sandbox/ports.h"

#define PROXY_REPLY_TIME (5 * MINUTE)
/* How long a wait may last before it looks whether the server is stopping. */
#define PROXY_WAIT (500 * MILLISECOND)
enum { PROXY_PIECE_SIZE = 64 * KIB, CDP_JSON_MAX = MIB };

typedef struct {
    PortRequest port;
    const char *path; /* in the guest, still encoded */
    /* As in Filter. */
    const char *prefix;
    bool is_cdp;
    bool drops_authorization;
    const char *host;    /* for the guest, in place of the usual one; or NULL */
    const char *headers; /* whole lines to add, or NULL */
} ProxyTarget;

/* proxy.c. As a route's handler, once the caller is known. It words a failure of the guest
 * itself only on the data plane. */
bool proxy_forward(ApiCall *call, const ProxyTarget *target, Error **err);

/* host_proxy.c: the same for a stranger. */
bool proxy_forward_public(ApiCall *call, const ProxyTarget *target, Error **err);

/* interpreter.c: to the code interpreter, which is told the sandbox's variables. */
enum { INTERPRETER_PORT = 49999 };
bool interpreter_forward(ApiCall *call, ProxyTarget target, json_t *variables, Error **err);

/* proxy_request.c */
Filter proxy_filter(ApiCall *call, const ProxyTarget *target);
/* Whether the client's side is encrypted, here or at a proxy in front. */
bool proxy_is_secure(const HttpRequest *request);
bool proxy_request_head(ApiCall *call, const ProxyTarget *target, Buffer *out, Error **err);

/* tunnel.c. After a 101, until the guest's side ends. `first` came with the guest's head. */
void tunnel_run(HttpRequest *request, Channel *channel, Bytes first, int64_t stall);

/* cdp.c */
bool cdp_lists_targets(const char *path);
/* Appends `json` with its WebSocket URLs leading through the proxy. */
void cdp_rewrite(const HttpRequest *request, const ProxyTarget *target, Bytes json, Buffer *out);

/* The gates. */
void session_proxy_add(Api *api, Service *service);
void host_proxy_add(Api *api, Service *service);
