/* The packet filter of the namespace behind a guest. It hands TCP and DNS to the gateway's sockets,
 * with their addresses unchanged and no state of its own, and refuses all else at once. */
#pragma once

#include "base/error.h"

enum { TRAP_PORT = 1, NAME_SERVER_PORT = 53 };

/* In the calling thread's network namespace. */
bool trap_install(Error **err);
