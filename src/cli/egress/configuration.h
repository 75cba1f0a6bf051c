/* From the settings to what the service needs for egress. */
#pragma once

#include "cli/host.h"
#include "http/listener.h"

typedef struct {
    EgressConfig config;
    const Host *host;
    json_t *derived_profiles;
    Buffer extra_roots;
} EgressSetup;

/* As root, with the template built: reads and checks every file. It must not move afterwards. Tells
 * the host which file its launcher may open again. */
bool egress_setup_open(EgressSetup *setup, const Settings *settings, Host *host,
                       const HttpListener *listeners, size_t count, Error **err);
