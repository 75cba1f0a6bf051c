#include "gateway/request_head.h"

#include <string.h>

#include "base/members.h"

/* The target's host and port, if it is a whole URL; or NULL. */
static const char *authority_in(const char *target)
{
    if (strncasecmp(target, "http://", strlen("http://")) == 0)
        return target + strlen("http://");
    return strncasecmp(target, "https://", strlen("https://")) == 0 ? target + strlen("https://")
                                                                    : NULL;
}

static bool read_host(const char *host, Authority *out)
{
    const char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    const char *colon = strchr(bracket ? bracket : host, ':');
    size_t len = colon ? (size_t)(colon - host) : strlen(host);
    AUTO_FREE char *bare =
        bracket == host + len - 1 ? xstrndup(host + 1, len - 2) : xstrndup(host, len);
    uint64_t port = 0;
    Address address;

    if (colon && (!parse_decimal(colon + 1, UINT16_MAX, &port) || !port))
        return false;
    out->port = (uint16_t)port;
    return address_parse(bare, &address) ||
           (!bracket && host_name_read(bytes_of_text(bare), out->name));
}

bool request_authority(const Parser *request, Authority *out)
{
    const char *host = parser_header(request, "Host", 0);
    const char *target = parser_target(request);
    const char *named = authority_in(target);

    *out = (Authority){ 0 };
    if (named &&
        (!host || strncasecmp(named, host, strlen(host)) != 0 || named[strlen(host)] != '/'))
        return false;
    if (!named && *target != '/' && !text_equal(target, "*"))
        return false;
    return !host || read_host(host, out);
}

const char *request_path(const Parser *request)
{
    const char *named = authority_in(parser_target(request));
    return named ? named + strcspn(named, "/") : parser_target(request);
}

bool request_upgrades(const Parser *request)
{
    static const char *const protocols[] = { "websocket", "tcp", "SPDY/3.1" };
    const char *offer = parser_header(request, "Upgrade", 0);

    for (size_t i = 0; offer && i < COUNT_OF(protocols); i++) {
        if (strcasecmp(offer, protocols[i]) == 0)
            return !request->is_http_1_0 && !parser_header(request, "Upgrade", 1);
    }
    return false;
}

/* A server that expects no body may leave it unread, and then take it for the next request. */
bool request_keeps_alive(const Parser *request)
{
    static const char *const with_body[] = { "POST", "PUT", "PATCH", NULL };

    return request->wants_keep_alive &&
           (request->body_done || name_index(with_body, parser_method(request)) >= 0);
}

/* As gateways to CGI compare them, to which "_" is "-". */
static bool is_same_name(const char *a, const char *b)
{
    for (; *a && *b; a++, b++) {
        if (strncasecmp(a, b, 1) != 0 && !(strchr("-_", *a) && strchr("-_", *b)))
            return false;
    }
    return *a == *b;
}

static bool is_among(const char *name, const char *const *names)
{
    for (; *names; names++) {
        if (is_same_name(name, *names))
            return true;
    }
    return false;
}

static bool is_passed_on(const char *name, const Injection *injection)
{
    static const char *const written_here[] = {
        "Connection",
        "Content-Length",
        "Host",
        "HTTP2-Settings",
        "Keep-Alive",
        "Trailer",
        "Upgrade",
        "Proxy-Connection",
        "Transfer-Encoding",
        NULL,
    };
    /* With these, some servers would act on another host, path or method than the rule saw. */
    static const char *const overriding[] = {
        "Forwarded",      "X-Forwarded-Host",       "X-Host",
        "X-HTTP-Method",  "X-HTTP-Method-Override", "X-Method-Override",
        "X-Original-URL", "X-Rewrite-URL",          NULL,
    };

    for (size_t i = 0; i < injection->count; i++) {
        if (is_same_name(name, injection->headers[i].key))
            return false;
    }
    return !is_among(name, written_here) && !(injection->count && is_among(name, overriding));
}

static void add_header(Buffer *out, const char *name, const char *value)
{
    const char *const parts[] = { name, ": ", value, "\r\n" };

    for (size_t i = 0; value && i < COUNT_OF(parts); i++)
        buffer_add_text(out, parts[i]);
}

static void add_framing(Buffer *out, const Parser *request)
{
    if (request->is_chunked)
        add_header(out, "Transfer-Encoding", "chunked");
    else if (parser_header(request, "Content-Length", 0))
        buffer_printf(out, "Content-Length: %llu\r\n", (unsigned long long)request->data_left);

    if (request_upgrades(request)) {
        add_header(out, "Upgrade", parser_header(request, "Upgrade", 0));
        add_header(out, "Connection", "Upgrade");
    } else if (request_keeps_alive(request) == request->is_http_1_0) {
        add_header(out, "Connection", request->is_http_1_0 ? "keep-alive" : "close");
    }
}

void request_add_head(Buffer *out, const Parser *request, const Injection *injection)
{
    HttpPair headers[HTTP_HEADERS_MAX];
    size_t count = parser_headers(request, headers);

    buffer_printf(out, "%s %s HTTP/1.%d\r\n", parser_method(request), parser_target(request),
                  !request->is_http_1_0);
    add_header(out, "Host", parser_header(request, "Host", 0));
    for (size_t i = 0; i < count; i++) {
        if (is_passed_on(headers[i].key, injection))
            add_header(out, headers[i].key, headers[i].value);
    }
    for (size_t i = 0; i < injection->count; i++)
        add_header(out, injection->headers[i].key, injection->headers[i].value);
    add_framing(out, request);
    buffer_add_text(out, "\r\n");
}

void request_add_body(Buffer *out, const Parser *request, Bytes piece)
{
    if (request->is_chunked)
        buffer_printf(out, "%zx\r\n", piece.len);
    buffer_add(out, piece.data, piece.len);
    if (request->is_chunked)
        buffer_add_text(out, "\r\n");
}
