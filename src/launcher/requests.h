/* The requests that root serves. The server is treated as an attacker: every field is checked. */
#pragma once

#include "launcher/container/container.h"
#include "launcher/protocol.h"

enum { SOCKET_FD = 3, STATE_FD, FIRST_FREE_FD };

typedef struct {
    int jails_dir;
    const LauncherConfig *config;
    Cgroup home;
    Buffer filters[ENGINE_KIND_COUNT];
    ContainerHost *containers; /* NULL where they are not allowed */
    int host_network;
    int own_network;
    int gateway; /* a pidfd, or -1 */
} Root;

typedef struct {
    LaunchRequest request;
    FdList received;
    LaunchReply reply;
    FdList returned;
} Exchange;

static inline bool give(Exchange *exchange, int fd)
{
    if (fd >= 0)
        exchange->returned.fds[exchange->returned.count++] = fd;
    return fd >= 0;
}

/* requests.c */
bool request_serve(Root *root, Exchange *exchange, Error **err);
/* As cgroup_open_process. */
int root_open_process(Root *root, Id jail, pid_t *pid, Error **err);

/* requests_proc.c */
bool request_open_memory(Root *root, Exchange *exchange, Error **err);
bool request_open_scratch(Root *root, Exchange *exchange, Error **err);
void root_count_traffic(Root *root, Id jail, JailUsage *usage);

/* requests_network.c */
bool request_open_network(Root *root, Exchange *exchange, Error **err);
bool request_start_gateway(Root *root, Exchange *exchange, Error **err);
bool request_end_gateway(Root *root, Exchange *exchange, Error **err);
