/* Connections to one port of a guest. They share a session, and each has a WebSocket. */
#pragma once

#include "cli/client.h"

typedef struct {
    Client *client;
    const char *sandbox_id;
    int guest_port;
    Id key;           /* of the session's create, each repeat of which gives a fresh token */
    char *session_id; /* NULL until it is open */
    int64_t renew_at;
} Forward;

/* Opens the session, or a new one well before it would expire. Otherwise it does nothing. */
bool forward_renew(Forward *forward, Error **err);
/* Joins a non-blocking socket to the port, until the guest's side has ended. */
bool forward_connection(const Forward *forward, int fd, Error **err);
/* Revokes the session. */
void forward_close(Forward *forward);
