/* The agent's start in a container, where the launcher has done what a VM's boot does. */
#pragma once

#include "base/error.h"

/* `memory_mib` is the program's argument. Gives the link's listener, or -1. */
int container_take_over(const char *memory_mib, Error **err);
/* Whether that was done, so that the kernel and its clock are the host's. */
bool container_is_ours(void);
/* For a copy of the agent, which no exec strips of what commands lack. Does nothing in a VM. */
bool container_drop_own_rights(void);
