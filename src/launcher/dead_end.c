#include "launcher/dead_end.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>

#include "base/file.h"
#include "launcher/links.h"
#include "launcher/trap.h"
#include "link/guest_network.h"

#define NO_IPV6 "sys/net/ipv6/conf/default/disable_ipv6"
#define VETH "veth0"

/* Past the tunnel devices that some kernels put in every namespace. With equal numbers, the kernel
 * would take up to a second to notice the carrier. */
enum { GUEST_INDEX = 64, DEAD_END_INDEX, BACKLOG = 1024 };

static const Link loopback = { .index = LOOPBACK_INDEX };

/* For the devices that are made from now on. */
static bool turn_off_ipv6(int proc, Error **err)
{
    return !file_exists(proc, NO_IPV6) || file_put(proc, NO_IPV6, "1", err);
}

bool dead_end_enter_new(Error **err)
{
    AUTO_CLOSE int proc = file_open(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY, err);

    if (proc < 0)
        return false;
    if (unshare(CLONE_NEWNET) < 0)
        return error_errno(err, "make a network namespace");
    /* By default only one refusal a second would be sent, and the rest left to time out. */
    return turn_off_ipv6(proc, err) && file_put(proc, "sys/net/ipv4/icmp_ratemask", "0", err);
}

bool dead_end_furnish(const char *device, Error **err)
{
    Link link = { (int)if_nametoindex(device), .mac = NETWORK_GATEWAY_MAC };
    NetlinkBatch batch = { 0 };

    links_bring_up(&batch, loopback);
    links_bring_up(&batch, link);
    links_add_address(&batch, link, NETWORK_GATEWAY, NETWORK_PREFIX_BITS);
    links_add_neighbour(&batch, link, NETWORK_ADDRESS, NETWORK_MAC);
    links_add_default_route(&batch, loopback, NULL);
    return trap_install(err) &&
           netlink_send(&batch, NETLINK_ROUTE, "set up the network behind the guest", err);
}

static bool enter(int network, Error **err)
{
    return setns(network, CLONE_NEWNET) == 0 || error_errno(err, "enter a network namespace");
}

bool dead_end_wire(int proc, int dead_end, Error **err)
{
    const Link own = { GUEST_INDEX, NETWORK_DEVICE, NETWORK_MAC };
    AUTO_CLOSE int home = file_open(proc, "self/ns/net", O_RDONLY, err);
    NetlinkBatch batch = { 0 };

    links_bring_up(&batch, loopback);
    links_add_pair(&batch, own, (Link){ DEAD_END_INDEX, .name = VETH }, dead_end);
    links_bring_up(&batch, (Link){ .index = own.index });
    links_add_address(&batch, own, NETWORK_ADDRESS, NETWORK_PREFIX_BITS);
    links_add_default_route(&batch, own, NETWORK_GATEWAY);
    links_add_neighbour(&batch, own, NETWORK_GATEWAY, NETWORK_GATEWAY_MAC);
    return home >= 0 && turn_off_ipv6(proc, err) &&
           netlink_send(&batch, NETLINK_ROUTE, "give the container a veth device", err) &&
           enter(dead_end, err) && dead_end_furnish(VETH, err) && enter(home, err);
}

static bool turn_on(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){ 1 }, sizeof(int)) == 0;
}

/* Connections inherit these. The host's congestion control may pace them with timers, which on a
 * wire with no length only costs time. */
static bool prepare_listener(int fd, uint16_t port)
{
    return turn_on(fd, SOL_SOCKET, SO_REUSEADDR) && turn_on(fd, IPPROTO_TCP, TCP_NODELAY) &&
           setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno") == 0 &&
           (port != TRAP_PORT || turn_on(fd, IPPROTO_IP, IP_TRANSPARENT));
}

static bool add_socket(FdList *out, int type, uint16_t port, Error **err)
{
    struct sockaddr_in address = { AF_INET, htons(port),
                                   .sin_addr = { inet_addr(NETWORK_GATEWAY) } };
    AUTO_CLOSE int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool is_stream = type == SOCK_STREAM;

    if (fd >= 0 && (!is_stream || prepare_listener(fd, port)) &&
        bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        (!is_stream || listen(fd, BACKLOG) == 0)) {
        out->fds[out->count++] = fd_take(&fd);
        return true;
    }
    if (errno == EADDRINUSE)
        return error_set(err, ERR_CONFLICT, "another gateway still serves the guest");
    return error_errno(err, "listen behind the guest");
}

bool dead_end_listen(FdList *out, Error **err)
{
    return add_socket(out, SOCK_STREAM, TRAP_PORT, err) &&
           add_socket(out, SOCK_DGRAM, NAME_SERVER_PORT, err) &&
           add_socket(out, SOCK_STREAM, NAME_SERVER_PORT, err);
}
