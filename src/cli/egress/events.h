/* A sandbox's network events, for a person. */
#pragma once

#include "cli/client.h"

/* `berth logs --network`. */
bool network_events_print(Client *client, const Settings *settings, const char *sandbox_id,
                          Error **err);
/* Says what was denied or failed, and what would help. It fails silently. */
void network_events_explain(Client *client, const char *sandbox_id);
