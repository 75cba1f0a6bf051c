#pragma once

#include "cli/settings.h"

/* For `berth init`, as root: installs the default release where KVM works and none is installed.
 * If that fails, it says why and how to try again. */
void firecracker_provide(const Settings *settings);
