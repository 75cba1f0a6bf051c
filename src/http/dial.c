#include "http/dial.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "base/file.h"

static int connect_to(const struct addrinfo *place, int64_t deadline)
{
    AUTO_CLOSE int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int failure = ETIMEDOUT;

    if (fd < 0 || (connect(fd, place->ai_addr, place->ai_addrlen) < 0 && errno != EINPROGRESS))
        return -errno;
    if (fd_wait(fd, POLLOUT, deadline))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof failure });
    return failure ? -failure : fd_take(&fd);
}

bool socket_dial(const char *address, Tls *tls, int64_t deadline, Socket *out, Error **err)
{
    const char *colon = strrchr(address, ':');
    size_t bracket = *address == '[';
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    struct addrinfo *places;
    int fd = -ENOENT;

    if (!colon || (size_t)(colon - address) <= 2 * bracket)
        return error_set(err, ERR_UNAVAILABLE, "\"%s\" is not HOST:PORT", address);
    AUTO_FREE char *host = xstrndup(address + bracket, (size_t)(colon - address) - 2 * bracket);
    int failure = getaddrinfo(host, colon + 1, &hints, &places);
    if (failure)
        return error_set(err, ERR_UNAVAILABLE, "%s: %s", address, gai_strerror(failure));
    for (const struct addrinfo *place = places; place && fd < 0; place = place->ai_next)
        fd = connect_to(place, deadline);
    freeaddrinfo(places);
    if (fd < 0)
        return error_set(err, ERR_UNAVAILABLE, "%s: %s", address, strerror(-fd));

    *out = socket_of(fd);
    if (socket_shake_hands(out, tls, false, deadline))
        return true;
    socket_close(out);
    return error_set(err, ERR_UNAVAILABLE, "%s does not answer as a holder of the key", address);
}
