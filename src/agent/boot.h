/* From the initramfs to an ordinary Linux. */
#pragma once

#include "base/error.h"

/* Modules, file systems, settings, the network and the root. */
bool boot_machine(Error **err);
/* The virtio-serial port, non-blocking. -1 on failure. */
int boot_open_link(Error **err);
/* What udev and tmpfiles would add to /dev. */
bool boot_add_usual_files(Error **err);
