#pragma once

#include "cli/client.h"

/* Joins a non-blocking socket to a port in the guest, until both directions have ended. */
bool forward_connection(Client *client, const char *sandbox_id, int guest_port, int fd,
                        Error **err);
