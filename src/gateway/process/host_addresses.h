/* Which addresses are the host's own. The kernel is asked each time, since they change. */
#pragma once

#include "gateway/process/site.h"

/* Before the seccomp filter, which allows no netlink socket. */
HostAddresses *host_addresses_open(Error **err);
/* In doubt, it is. Any thread may call. */
bool host_addresses_have(HostAddresses *addresses, Address address);
