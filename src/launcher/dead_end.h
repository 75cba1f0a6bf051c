/* The network namespace behind a guest. It has one device, which leads to that guest, and no way
 * on: every address counts as its own. Traffic gets further only if the gateway, which holds
 * sockets in it, makes a connection of its own. */
#pragma once

#include "base/unix_socket.h"

/* Enters a new one, which has no device yet. It needs /proc. */
bool dead_end_enter_new(Error **err);
/* Inside it, once it has its device. */
bool dead_end_furnish(const char *device, Error **err);
/* From inside a container's namespace: gives it its device, wired to that dead end, and furnishes
 * both. `proc` is a mount of /proc. */
bool dead_end_wire(int proc, int dead_end, Error **err);
/* Inside it: appends the sockets in the order of NETWORK_FD_*. While earlier ones are open, this is
 * ERR_CONFLICT. */
bool dead_end_listen(FdList *out, Error **err);
