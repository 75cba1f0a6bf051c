/* A sandbox for one piece of work, as `run` and `run-code` have it: made, filled, used, emptied and
 * deleted. */
#pragma once

#include "cli/sandbox/creation.h"
#include "cli/settings.h"

typedef struct {
    /* Before the create. May be NULL. */
    bool (*prepare)(const Creation *sandbox, void *context, Error **err);
    /* Gives the exit status. *exited tells whether the work came to its own end. */
    int (*perform)(const Creation *sandbox, const Settings *settings, void *context, bool *exited,
                   Error **err);
    void *context;
} OneOff;

/* Gives the exit status. */
int one_off_run(const Settings *settings, const OneOff *work, Error **err);
