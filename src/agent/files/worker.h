/* The far end of a LINK_CHANNEL_FILES: a copy of the agent that serves one request and exits. It
 * runs in a command's cgroup and as the requested user, so it is frozen and limited like a command,
 * and whatever it waits for holds up nothing else. */
#pragma once

#include "link/message.h"

/* A non-blocking socket to the worker, or a negative errno. *pidfd is -1 if it needs no ending. */
int worker_start(const LinkMessage *open, int *pidfd);
/* Ends it if it still runs, and closes the descriptor. Accepts -1. */
void worker_end(int *pidfd);
