/* Ports, as the route table and the session's WebSocket use them. */
#pragma once

#include "api/space/session_socket.h"

/* routes.c */
Handler space_list_ports, space_open_port, space_close_port, space_create_port_session,
    space_create_protocol_session;

/* interpreter.c */
Handler space_run_code;

/* tcp_socket.c: one TCP connection for each WebSocket. */
bool tcp_socket_serve(SessionSocket *socket, Error **err);
