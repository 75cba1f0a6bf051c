/* A sandbox's root: its template under an overlay whose upper layer is on its disk. */
#pragma once

#include "base/error.h"

/* Mount points, under the working directory. */
#define OVERLAY_TEMPLATE "template"
#define OVERLAY_DISK "disk"
#define OVERLAY_MERGED "merged"

/* With the first two mounted, mounts the third. It works on a full disk too. */
bool overlay_mount(unsigned long flags, Error **err);
