/* The VMMs that this host has. */
#pragma once

#include "launcher/vmm.h"

/* As root. A kind that is missing is no failure: `absence` then has the reason. */
bool vmms_find(VmmList *list, const char *cache_dir, Error **err);
