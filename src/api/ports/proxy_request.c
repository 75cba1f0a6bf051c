/* The head of the request that a guest gets. */
#include <string.h>

#include "api/ports/proxy.h"
#include "auth/credential.h"
#include "http/public_url.h"
#include "http/relay.h"
#include "http/upgrade.h"

static bool holds_credential(void *auth, const char *text)
{
    return auth_finds_credential(auth, text);
}

Filter proxy_filter(ApiCall *call, const ProxyTarget *target)
{
    return (Filter){ .holds_credential = holds_credential,
                     .context = call->auth,
                     .port = target->port.port,
                     .prefix = target->prefix,
                     .is_cdp = target->is_cdp,
                     .drops_authorization = target->drops_authorization };
}

bool proxy_is_secure(const HttpRequest *request)
{
    return http_is_secure(request) || text_after(http_public_url(), "https://");
}

static void add_provenance(HttpRequest *request, const ProxyTarget *target, Buffer *out)
{
    const char *host = http_header(request, "Host") ?: "";
    char peer[HTTP_ADDRESS_SIZE];

    /* Chrome and many development servers answer only to a local name. Under a host name of its
     * own, an application compares Host with Origin. */
    if (target->prefix && !target->host)
        buffer_printf(out, "Host: localhost:%d\r\n", (int)target->port.port);
    else
        buffer_printf(out, "Host: %s\r\n", target->host ?: host);
    if (target->prefix && *target->prefix)
        buffer_printf(out, "X-Forwarded-Prefix: %s\r\n", target->prefix);
    buffer_add_text(out, target->headers ?: "");
    http_peer_address(request, peer);
    buffer_printf(out, "X-Forwarded-For: %s\r\nX-Forwarded-Host: %s\r\nX-Forwarded-Proto: %s\r\n",
                  peer, host, proxy_is_secure(request) ? "https" : "http");
}

/* Only WebSocket: after any other upgrade, such as h2c, requests would pass unfiltered. */
static void add_framing(HttpRequest *request, Buffer *out)
{
    const char *length = http_header(request, "Content-Length");

    if (http_header(request, "Transfer-Encoding"))
        buffer_add_text(out, "Transfer-Encoding: chunked\r\n");
    else if (length)
        buffer_printf(out, "Content-Length: %llu\r\n", strtoull(length, NULL, 10));
    buffer_add_text(out, http_wants_upgrade(request, "websocket")
                             ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                             : "Connection: close\r\n\r\n");
}

bool proxy_request_head(ApiCall *call, const ProxyTarget *target, Buffer *out, Error **err)
{
    HttpRequest *request = call->http;
    Filter filter = proxy_filter(call, target);
    HttpPair headers[HTTP_HEADERS_MAX];

    if (auth_finds_credential(call->auth, target->path))
        return error_set(err, ERR_INVALID, "the path holds a token, which no sandbox may see");
    buffer_printf(out, "%s %s", http_method(request), target->path);
    filter_query(&filter, http_raw_query(request), out);
    buffer_add_text(out, " HTTP/1.1\r\n");
    add_provenance(request, target, out);
    filter_request(&filter, (Headers){ headers, http_headers(request, headers) }, out);
    add_framing(request, out);
    return true;
}
