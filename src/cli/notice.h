/* Telling people what emulation costs, once. */
#pragma once

#include "cli/connection.h"

/* `cause` is why KVM is not used, or NULL. The caller frees. */
char *notice_of_emulation(const char *cause);

/* A run's standard error is its command's, so `berth run` tells only the first run that starts a
 * server on a state directory, and each user the first time at a terminal. */
bool notice_is_due(const Connection *connection);
void notice_give(const Connection *connection);
