#pragma once

#include "api/api.h"

/* /auth/v1: logins, and the accounts of the caller's own organization. */
void identity_add_routes(Api *api);
