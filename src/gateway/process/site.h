/* What holds for every sandbox of the gateway. It does not change once there are threads. */
#pragma once

#include "gateway/gateway.h"
#include "gateway/policy.h"

typedef struct EventLog EventLog;
typedef struct Interceptor Interceptor;
typedef struct Resolver Resolver;
typedef struct HostAddresses HostAddresses;

typedef struct {
    GatewayLimits limits;
    int64_t tasks_max; /* connections and queries of all sandboxes together */
    Permits permits;
    json_t *own_ports;
    EventLog *events;
    Interceptor *interceptor;
    Resolver *resolver;
    HostAddresses *host_addresses;
} Site;
