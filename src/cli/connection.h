/* How a client command comes by its server: SPACE_API_URL, else the one that runs on the state
 * directory, else one of its own. */
#pragma once

#include "cli/client.h"

typedef struct {
    Client client;
    const Settings *settings;
    State state;
    bool may_start;
    bool started_server;
} Connection;

/* With `may_start` it may execute the command line again through sudo. Close it either way. */
bool connection_open(Connection *connection, const Settings *settings, bool may_start, Error **err);
void connection_close(Connection *connection);
#define AUTO_CONNECTION __attribute__((cleanup(connection_close)))

typedef bool ClientWork(Client *client, const Settings *settings, Error **err);
/* Does the work on a server that is running. */
bool connection_use(const Settings *settings, ClientWork *work, Error **err);
