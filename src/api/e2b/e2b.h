/* The API that E2B's clients speak. docs/e2b.md has what differs. */
#pragma once

#include "api/api.h"
#include "sandbox/service.h"

/* Before SPACE's, since its gate has the first look at a guest's host name. */
void e2b_add_routes(Api *api, Service *service);
