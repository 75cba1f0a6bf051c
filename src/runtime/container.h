/* A machine that is the jail alone, on the host's kernel. */
#pragma once

#include "runtime/machine.h"

/* Gives a running machine whose agent has answered and has its identity. Its disk is a durable
 * clone of `disk` or, with no id, a blank one. A NULL `hostname` makes one up. */
Machine *container_start(Runtime *runtime, const Hardware *hardware, Id disk, const char *hostname,
                         Error **err);
