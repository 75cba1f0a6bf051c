#pragma once

#include "base/error.h"
#include "link/guest_network.h"

/* In a VM. A container's is set up by the launcher. */
bool network_start(Error **err);
