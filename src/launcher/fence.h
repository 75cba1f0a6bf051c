/* A root process that freezes every jail once a deadline has passed, so that a node without a lease
 * runs nothing, even if its server is dead or stopped. It outlives its server until the next one
 * has set a deadline, or until it has frozen what was left. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define FENCE_FILE "fence"

typedef struct Fence Fence;

/* As root, before any thread exists, and after the launcher has started. */
Fence *fence_start(int state_dir, Error **err);
/* Its clock, which goes on while the host sleeps. */
int64_t fence_clock(void);
/* It does nothing before the first of these. It lets VMs go on by itself, but not containers,
 * whose freeze is also how they are paused. */
bool fence_set(Fence *fence, int64_t deadline, Error **err);
/* Waits until it has seen the last deadline, and gives how often it has let the jails go. -1 if it
 * does not answer. */
int64_t fence_await_thaws(Fence *fence);
