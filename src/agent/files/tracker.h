/* Change tracking. Its log lives in a worker that stays, so it lasts as long as the sandbox's
 * processes do, and is saved and forked with them. The agent hands that worker each call. */
#pragma once

#include "agent/files/job.h"

/* In the agent: passes a call and its socket on. Returns 0 or a negative errno. */
int tracker_submit(int control, Bytes user, Bytes request, int socket);
/* In the worker, as root: serves calls until the agent closes `control`. */
void tracker_run(int control);
/* The answer to any of the three verbs while there is no such worker. */
bool verb_untracked(Job *job);
