/* What a snapshot or a fork of a sandbox can hold. */
#pragma once

#include "cli/client.h"

/* NULL if it can hold the memory, else the reason for the caller to free. */
char *capture_why_no_memory(Client *client, const json_t *sandbox);
