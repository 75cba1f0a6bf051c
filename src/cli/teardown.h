/* Taking a state directory apart. As root, with no thread. */
#pragma once

#include "cli/state.h"

/* As the lock's owner: ends the jails, unmounts the volume and removes Berth's files. The marker
 * goes last, so that an interrupted call can be repeated. */
bool teardown_state(const State *state, Error **err);
/* The same, but the marker, the lock and the sign of an unfinished restore stay. */
bool teardown_contents(const State *state, Error **err);
/* Removes what a killed `berth doctor` left in the directory `parent`. */
void teardown_abandoned_scratch(const char *parent);
