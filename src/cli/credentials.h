/* STATE/credentials.json. */
#pragma once

#include "auth/bootstrap.h"
#include "cli/state.h"

/* As root: makes them once, and gives them to the user behind sudo and to the group "berth".
 * `given`, unless it is NULL, replaces them. */
bool credentials_provide(const State *state, const Credentials *given, Credentials *out,
                         Error **err);
/* No permission is ERR_FORBIDDEN. */
bool credentials_read(const State *state, Credentials *out, Error **err);
