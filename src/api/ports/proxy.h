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
} ProxyTarget;

/* proxy.c. As a route's handler, once the caller is known. */
bool proxy_forward(ApiCall *call, const ProxyTarget *target, Error **err);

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
