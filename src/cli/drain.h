/* The orderly end of a server that is serving. */
#pragma once

#include "api/api.h"
#include "sandbox/service.h"

/* Refuses new work, and waits until the deadline for operations, and for requests that have no
 * reply yet. The listeners stay open meanwhile, so that clients can be told. */
void drain_work(Api *api, Service *service, int64_t deadline);
/* From now on SIGTERM or SIGINT ends the process at once, as a crash would. */
void drain_heed_second_signal(void);
