/* The steps that every jail takes, whether it holds a VMM or a container. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* Runs `enter`, which returns only on failure, as the first process of a new PID namespace, in the
 * v2 cgroup `cgroup` unless that is NULL. A failure goes to `log`. Gives a pidfd, or -1. */
int jail_fork(const char *cgroup, int log, bool (*enter)(const void *plan, Error **err),
              const void *plan, Error **err);
/* Leaves the launcher's session and signals behind, and forbids core dumps. */
bool jail_detach(Error **err);
/* Makes a private mount namespace, and enters an empty directory that only it shows. */
bool jail_make_stage(Error **err);
/* Makes the working directory the root, and drops every mount outside it. */
bool jail_pivot(Error **err);
/* Makes it read-only. */
bool jail_seal_root(Error **err);
/* Numbers these from 0 and closes all others. It overwrites the array. */
bool jail_arrange_fds(int *wanted, int count, Error **err);
/* `flags` are those of seccomp(2). */
bool jail_install_filter(Bytes program, unsigned flags, Error **err);
