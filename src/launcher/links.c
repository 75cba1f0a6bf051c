#include "launcher/links.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <string.h>

#define NEW (NLM_F_CREATE | NLM_F_EXCL)

static void put_mac(struct nlmsghdr *message, uint16_t type, const char *text)
{
    struct ether_addr mac;

    if (text && ether_aton_r(text, &mac))
        mnl_attr_put(message, type, sizeof mac, &mac);
}

/* By default each end has queues for every processor. */
static void describe_end(struct nlmsghdr *message, Link link)
{
    mnl_attr_put_strz(message, IFLA_IFNAME, link.name);
    put_mac(message, IFLA_ADDRESS, link.mac);
    mnl_attr_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
}

void links_add_pair(NetlinkBatch *batch, Link near, Link far, int far_network)
{
    struct ifinfomsg header = { .ifi_index = near.index };
    struct nlmsghdr *message = netlink_add(batch, RTM_NEWLINK, NEW, &header, sizeof header);

    describe_end(message, near);
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(message, VETH_INFO_PEER);

    header.ifi_index = far.index;
    memcpy(mnl_nlmsg_put_extra_header(message, sizeof header), &header, sizeof header);
    describe_end(message, far);
    mnl_attr_put_u32(message, IFLA_NET_NS_FD, (uint32_t)far_network);
    mnl_attr_nest_end(message, peer);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
}

void links_bring_up(NetlinkBatch *batch, Link link)
{
    struct ifinfomsg header = { .ifi_index = link.index,
                                .ifi_flags = IFF_UP,
                                .ifi_change = IFF_UP };
    put_mac(netlink_add(batch, RTM_SETLINK, 0, &header, sizeof header), IFLA_ADDRESS, link.mac);
}

void links_add_address(NetlinkBatch *batch, Link link, const char *address, unsigned prefix_bits)
{
    struct ifaddrmsg header = { .ifa_family = AF_INET,
                                .ifa_prefixlen = (uint8_t)prefix_bits,
                                .ifa_index = (uint32_t)link.index };

    mnl_attr_put_u32(netlink_add(batch, RTM_NEWADDR, NEW, &header, sizeof header), IFA_LOCAL,
                     inet_addr(address));
}

void links_add_neighbour(NetlinkBatch *batch, Link link, const char *address, const char *mac)
{
    struct ndmsg header = { .ndm_family = AF_INET,
                            .ndm_ifindex = link.index,
                            .ndm_state = NUD_PERMANENT };
    struct nlmsghdr *message =
        netlink_add(batch, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &header, sizeof header);

    mnl_attr_put_u32(message, NDA_DST, inet_addr(address));
    put_mac(message, NDA_LLADDR, mac);
}

void links_add_default_route(NetlinkBatch *batch, Link link, const char *router)
{
    struct rtmsg header = { .rtm_family = AF_INET,
                            .rtm_table = RT_TABLE_MAIN,
                            .rtm_protocol = RTPROT_BOOT,
                            .rtm_scope = router ? RT_SCOPE_UNIVERSE : RT_SCOPE_HOST,
                            .rtm_type = router ? RTN_UNICAST : RTN_LOCAL };
    struct nlmsghdr *message = netlink_add(batch, RTM_NEWROUTE, NEW, &header, sizeof header);

    mnl_attr_put_u32(message, RTA_OIF, (uint32_t)link.index);
    if (router)
        mnl_attr_put_u32(message, RTA_GATEWAY, inet_addr(router));
}
