/* The threads that wait for all sandboxes' sockets. The one that wakes serves what has come to its
 * end, after making sure that another waits in its place. */
#pragma once

#include "gateway/process/tenant.h"

bool workers_start(Error **err);
/* They hold the tenant until it is removed. */
void workers_add(Tenant *tenant);
void workers_remove(Tenant *tenant);
