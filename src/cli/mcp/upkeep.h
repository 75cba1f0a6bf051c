/* Keeps the roster and the server in step. */
#pragma once

#include "cli/mcp/bounds.h"

/* The sandbox as the API shows it, or NULL. One that has gone leaves the roster. */
json_t *upkeep_look_at(Roster *roster, Client *client, const char *sandbox_id, Error **err);
/* roster_list of those that still exist, each with its `state`. NULL on failure. */
json_t *upkeep_survey(Roster *roster, Client *client, Error **err);
/* Restarts their idle clocks, so that they expire only once this process has gone. */
void upkeep_renew(const Bounds *bounds);
bool upkeep_delete_all(const Bounds *bounds, Error **err);
