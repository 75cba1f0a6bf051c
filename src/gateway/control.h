/* Between the server and its gateway, which are always the same program: JSON objects, each after
 * its length. A request has a "do", and those marked * are answered.
 *
 *   configure*  the settings; see gateway.c
 *   resolve     "resolv_conf", "hosts": the text of the host's files
 *   attach      "sandbox_id", "policy", and the sockets
 *   update*     "sandbox_id", "policy"
 *   detach      "sandbox_id"
 *   stats*      "sandbox_id"; gives the members of GatewayStats
 *   collect*    gives "events", and "has_more"
 *
 * An answer to what failed has an "error". */
#pragma once

#include "base/json.h"
#include "base/unix_socket.h"

/* `fds` may be NULL. */
bool control_send(int socket, const json_t *message, const FdList *fds, int64_t deadline,
                  Error **err);
/* NULL on failure, after which the socket is of no more use. */
json_t *control_receive(int socket, FdList *fds, int64_t deadline, Error **err);
