/* Connections to the guest's own services. */
#pragma once

#include "link/message.h"

/* For a LINK_OPEN of LINK_CHANNEL_PORT. A non-blocking socket, or a negative errno. */
int port_connect(const LinkMessage *open);
