/* A sandbox's network policy, from the flags. */
#pragma once

#include "cli/client.h"

/* Leaves *out NULL if no flag asks for one. It names secrets as they were typed. */
bool policy_from_flags(const Settings *settings, json_t **out, Error **err);
/* Puts each secret's id in place of its name. `policy` may be NULL. */
bool policy_resolve_secrets(Client *client, json_t *policy, Error **err);
/* For X-Space-Egress-Profiles, or NULL. The caller frees. */
char *profiles_from_flags(const Settings *settings);
