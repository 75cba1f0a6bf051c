#pragma once

#include "api/api.h"
#include "sandbox/service.h"

/* /admin/api/v1: organizations, their users and API keys, and the audit log. */
void admin_add_routes(Api *api);
void admin_add_egress_routes(Api *api, Service *service);
