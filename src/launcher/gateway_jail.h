#pragma once

#include "base/error.h"

/* For the gateway to call, as root and before it has threads. It is left with a uid of its own, an
 * empty root, the host's network and a seccomp filter, and ends with the launcher. */
bool gateway_jail_enter(Error **err);
