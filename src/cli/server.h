/* The server once it has dropped root. A thread brings it up, so that the main thread is free at
 * any time to act on a signal or on the launcher's death. */
#pragma once

#include "api/api.h"
#include "cli/credentials.h"
#include "cli/default_runtime.h"
#include "cli/egress/configuration.h"
#include "cli/exposure.h"
#include "cli/node.h"

typedef struct Server Server;

struct Server {
    const Settings *settings;
    State state;
    Host host;
    DefaultRuntime default_runtime;
    Credentials credentials;
    HttpListener listeners[LISTENERS_MAX + 1]; /* a node's own comes after the counted ones */
    size_t listener_count;
    Exposure exposure;
    EgressSetup egress;
    NodeSetup node;
    bool on_demand; /* started by `berth run` */
    int supervisor; /* for supervisor_notify */
    void (*on_ready)(Server *server);
    char **inherited_jails;

    _Atomic bool stopping;
    pthread_mutex_t lock; /* guards the rest, which fills in as start-up goes on */
    Runtime *runtime;
    Service *service;
    Api *api;
    HttpServer *http;
};

/* serve.c: the steps that need root. Fill in `settings`, `on_demand` and `on_ready` first. */

/* Takes the state directory; ERR_CONFLICT if another process has it. */
bool server_claim(Server *server, Error **err);
/* Ends by dropping root. */
bool server_prepare(Server *server, Error **err);

/* server.c: serves until a signal or a failure, then exits. */
_Noreturn void server_run(Server *server);
