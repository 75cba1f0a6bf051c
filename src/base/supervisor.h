/* Tells systemd, or whatever else set $NOTIFY_SOCKET, how the server is doing. */
#pragma once

/* Connects while the path can still be walked, and hides the variable from children. Call it
 * before any thread exists. -1 where nobody listens. */
int supervisor_connect(void);
/* `state` is such as "READY=1". Accepts -1. */
void supervisor_notify(int socket, const char *state);
