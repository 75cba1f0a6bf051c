/* What the sandboxes' rules add to a caller's credentials. */
#pragma once

#include "api/api.h"
#include "sandbox/service.h"

/* Counts the request against its caller's rates, and gives a 404 for a sandbox or an operation in
 * its path that belongs to another federated owner. `service` is a Service. */
bool tenant_check(ApiCall *call, void *service, Error **err);
