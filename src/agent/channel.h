/* The host's channels, each of which moves bytes to and from one descriptor in the guest. */
#pragma once

#include "link/message.h"

/* For any message of the host that names a channel, and for LINK_SWEEP. */
void channels_receive(const LinkMessage *message);
/* A new connection: each channel is silent until the host opens it again. */
void channels_unfollow(void);
/* Call before each wait. */
void channels_tend(void);
/* The next thing to tell the host, taking the channels in turn. It borrows from them. */
bool channels_next_event(LinkMessage *out);
