#include "gateway/process/host_addresses.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "base/thread.h"

struct HostAddresses {
    pthread_mutex_t lock;
    int socket;
};

HostAddresses *host_addresses_open(Error **err)
{
    AUTO_FREE HostAddresses *addresses = xcalloc(1, sizeof *addresses);

    *addresses = (HostAddresses){ PTHREAD_MUTEX_INITIALIZER,
                                  socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE) };
    if (addresses->socket >= 0)
        return TAKE(addresses);
    error_fill_errno(err, "open a netlink socket");
    return NULL;
}

bool host_addresses_have(HostAddresses *addresses, Address address)
{
    _Alignas(8) char bytes[1024] = { 0 };
    struct nlmsghdr *message = mnl_nlmsg_put_header(bytes);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(message, sizeof *route);
    const struct nlmsgerr *refusal = mnl_nlmsg_get_payload(message);
    LOCK_SCOPE(&addresses->lock);

    message->nlmsg_type = RTM_GETROUTE;
    message->nlmsg_flags = NLM_F_REQUEST;
    *route = (struct rtmsg){ .rtm_family = AF_INET, .rtm_dst_len = 32 };
    mnl_attr_put_u32(message, RTA_DST, address_to_four(address).s_addr);
    /* The kernel answers within the send, with one message, which takes the question's place. */
    if (send(addresses->socket, message, message->nlmsg_len, 0) < 0 ||
        recv(addresses->socket, bytes, sizeof bytes, MSG_DONTWAIT) < 0)
        return true;
    if (message->nlmsg_type == NLMSG_ERROR)
        return refusal->error == -ENOBUFS || refusal->error == -ENOMEM;
    return route->rtm_type != RTN_UNICAST;
}
