#include "agent/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "agent/network.h"
#include "base/file.h"

/* Within one kernel a refusal is known by the time that connect returns. A connection that still
 * waits for a full backlog only delays the first write. */
static int connect_to(const void *address, socklen_t size)
{
    const struct sockaddr *target = address;
    AUTO_CLOSE int fd = socket(target->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int failure = 0;

    if (fd < 0 || (connect(fd, target, size) < 0 && errno != EINPROGRESS))
        return -errno;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof failure });
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    return failure ? -failure : fd_take(&fd);
}

int port_connect(const LinkMessage *open)
{
    if (open->process < 1 || open->process > UINT16_MAX)
        return -EINVAL;

    in_port_t port = htons((uint16_t)open->process);
    struct sockaddr_in four = { AF_INET, port, { htonl(INADDR_LOOPBACK) }, { 0 } };
    struct sockaddr_in6 six = { AF_INET6, port, 0, IN6ADDR_LOOPBACK_INIT, 0 };
    int fd = connect_to(&four, sizeof four);
    if (fd != -ECONNREFUSED)
        return fd;

    fd = connect_to(&six, sizeof six);
    if (fd < 0 && inet_pton(AF_INET, NETWORK_ADDRESS, &four.sin_addr) == 1)
        fd = connect_to(&four, sizeof four);
    return fd >= 0 ? fd : -ECONNREFUSED;
}
