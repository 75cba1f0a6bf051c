/* Devices, addresses and routes, as parts of a batch for NETLINK_ROUTE. Addresses are IPv4. */
#pragma once

#include "launcher/netlink.h"

enum { LOOPBACK_INDEX = 1 };

typedef struct {
    int index;
    const char *name;
    const char *mac; /* NULL leaves it to the kernel */
} Link;

/* A virtual cable, with both ends down. `far` appears in the namespace `far_network`. */
void links_add_pair(NetlinkBatch *batch, Link near, Link far, int far_network);
void links_bring_up(NetlinkBatch *batch, Link link);
void links_add_address(NetlinkBatch *batch, Link link, const char *address, unsigned prefix_bits);
/* One that was learnt would count against a small table that all namespaces share. */
void links_add_neighbour(NetlinkBatch *batch, Link link, const char *address, const char *mac);
/* With a NULL `router`, every address that has no other route counts as this namespace's own. */
void links_add_default_route(NetlinkBatch *batch, Link link, const char *router);
