#include "agent/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/file.h"

static struct sockaddr address_of(const char *text)
{
    struct sockaddr_in internet = { .sin_family = AF_INET };
    struct sockaddr address;

    inet_pton(AF_INET, text, &internet.sin_addr);
    memcpy(&address, &internet, sizeof address);
    return address;
}

static bool bring_up(int control, const char *device, Error **err)
{
    struct ifreq request = { 0 };

    text_copy(request.ifr_name, sizeof request.ifr_name, device);
    if (ioctl(control, SIOCGIFFLAGS, &request) < 0)
        return error_errno(err, "find %s", device);
    request.ifr_flags |= IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) == 0 || error_errno(err, "bring up %s", device);
}

bool network_start(Error **err)
{
    struct ifreq address = { .ifr_name = NETWORK_DEVICE, .ifr_addr = address_of(NETWORK_ADDRESS) };
    struct ifreq mask = { .ifr_name = NETWORK_DEVICE, .ifr_netmask = address_of(NETWORK_MASK) };
    struct rtentry route = { .rt_dst = address_of("0.0.0.0"),
                             .rt_genmask = address_of("0.0.0.0"),
                             .rt_gateway = address_of(NETWORK_GATEWAY),
                             .rt_flags = RTF_UP | RTF_GATEWAY };
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (control < 0)
        return error_errno(err, "open a socket");
    if (ioctl(control, SIOCSIFADDR, &address) < 0 || ioctl(control, SIOCSIFNETMASK, &mask) < 0)
        return error_errno(err, "give " NETWORK_DEVICE " its address");
    /* IPv6 would solicit routers for ever, and so wake an idle guest. */
    if (!file_put(AT_FDCWD, "/proc/sys/net/ipv6/conf/" NETWORK_DEVICE "/disable_ipv6", "1", err) ||
        !bring_up(control, "lo", err) || !bring_up(control, NETWORK_DEVICE, err))
        return false;
    return ioctl(control, SIOCADDRT, &route) == 0 || error_errno(err, "add the default route");
}
