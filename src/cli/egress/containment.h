#pragma once

#include "cli/settings.h"

/* `berth doctor --containment`, as a command. It leaves the host's network for good. */
int containment_check(const Settings *settings, Error **err);
