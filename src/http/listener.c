#include "http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/bytes.h"

/* The host without brackets, for the caller to free, or NULL. */
static char *split_address(const char *address, const char **port)
{
    const char *colon = strrchr(address, ':');
    uint64_t number;

    if (!colon || colon == address || !parse_decimal(colon + 1, UINT16_MAX, &number))
        return NULL;
    size_t len = (size_t)(colon - address);
    *port = colon + 1;
    if (address[0] == '[')
        return len > 2 && colon[-1] == ']' ? xstrndup(address + 1, len - 2) : NULL;
    return memchr(address, ':', len) ? NULL : xstrndup(address, len);
}

static bool describe(int fd, HttpListener *out)
{
    struct sockaddr_storage bound = { 0 };
    socklen_t len = sizeof bound;
    char host[HTTP_HOST_SIZE - 2];
    char port[8];
    uint64_t number;

    if (getsockname(fd, (struct sockaddr *)&bound, &len) < 0 ||
        getnameinfo((struct sockaddr *)&bound, len, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0 ||
        !parse_decimal(port, UINT16_MAX, &number))
        return false;
    snprintf(out->host, sizeof out->host, bound.ss_family == AF_INET6 ? "[%s]" : "%s", host);
    out->port = (int)number;
    return true;
}

static bool bind_to(const struct addrinfo *where, HttpListener *out, Error **err)
{
    static const int on = 1;
    AUTO_CLOSE int fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return error_errno(err, "make a socket");
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    /* So that [::] means the same on every host, and can be bound beside 0.0.0.0. */
    if (where->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    if (bind(fd, where->ai_addr, where->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_set(err, errno == EADDRINUSE ? ERR_CONFLICT : ERR_INVALID, "%m");
    *out = (HttpListener){ .fd = -1 };
    if (!describe(fd, out))
        return error_errno(err, "read the bound address");
    out->fd = fd_take(&fd);
    return true;
}

bool http_listen(const char *address, HttpListener *out, Error **err)
{
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    struct addrinfo *found;
    const char *port;

    AUTO_FREE char *host = split_address(address, &port);
    if (!host)
        return error_set(err, ERR_INVALID, "listen on %s: expected HOST:PORT or [IPV6]:PORT",
                         address);
    int failure = getaddrinfo(host, port, &hints, &found);
    if (failure)
        return error_set(err, ERR_INVALID, "listen on %s: %s", address, gai_strerror(failure));

    /* Of a name with both kinds, IPv4 is the one that every client tries. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    bool bound = bind_to(chosen->ai_family == AF_INET ? chosen : found, out, err);
    freeaddrinfo(found);
    return bound || error_wrap(err, "listen on %s", address);
}

char *http_listener_url(const HttpListener *listener)
{
    const char *host = listener->host;

    if (text_equal(host, "0.0.0.0"))
        host = "127.0.0.1";
    else if (text_equal(host, "[::]"))
        host = "[::1]";
    return xasprintf("http://%s:%d", host, listener->port);
}
