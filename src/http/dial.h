/* The client's end of a connection between two holders of a key. */
#pragma once

#include "http/socket.h"

/* `address` is HOST:PORT or [IPV6]:PORT, and `tls` from tls_new_shared. Failure is ERR_UNAVAILABLE.
 */
bool socket_dial(const char *address, Tls *tls, int64_t deadline, Socket *out, Error **err);
