/* A command's stream, input and controls on a WebSocket. */
#pragma once

#include "api/space/session_socket.h"

/* Starts the command if it is pending. */
bool process_socket_serve(SessionSocket *socket, Error **err);
