/* Firecracker's command line, files and limits. */
#pragma once

#include "launcher/jail.h"

/* Raise it with any change that the guest or a saved device state could notice, and keep building
 * the older hardware for the snapshots that name it. */
enum { FIRECRACKER_HARDWARE_VERSION = 1 };
