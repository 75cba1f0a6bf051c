/* The messages between the server and its launcher, which are always the same program. */
#pragma once

#include "launcher/launcher.h"

typedef enum {
    LAUNCH_START_VM,
    LAUNCH_START_CONTAINER,
    LAUNCH_START_WORKSHOP,
    LAUNCH_OPEN_CONTROLS,
    LAUNCH_SETTLE_DISK,
    LAUNCH_FIND,
    LAUNCH_KILL,
    LAUNCH_REMOVE,
    LAUNCH_OPEN_MEMORY,
    LAUNCH_OPEN_SCRATCH,
    LAUNCH_OPEN_NETWORK,
    LAUNCH_START_GATEWAY,
    LAUNCH_END_GATEWAY,
    LAUNCH_LIMIT_CPU,
    LAUNCH_WEIGH_CPU,
    LAUNCH_USAGE,
    LAUNCH_HOST_MEMORY,
    LAUNCH_REMOVE_VMM,
    LAUNCH_OPEN_CERTIFICATE,
    LAUNCH_OPEN_PROFILES,
    LAUNCH_BALANCE_VOLUME,
    LAUNCH_TYPE_COUNT,
} LaunchType;

#define LAUNCH_SETTLED "settled"

typedef struct {
    uint32_t type;
    Id jail;
    VmSpec spec;
    ContainerSpec container;
    uint32_t network; /* a WorkshopNetwork */
    uint32_t weight;
} LaunchRequest;

typedef struct {
    bool ok;
    ErrorKind kind;
    char text[512];
    JailUsage usage;
    HostMemory memory;
} LaunchReply;

/* The launcher's whole life. */
_Noreturn void launcher_serve(int socket, int state_dir, const LauncherConfig *config);
