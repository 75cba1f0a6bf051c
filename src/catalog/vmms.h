/* The VMMs that this host has. A kind that is missing is no failure: `absence` has the reason. */
#pragma once

#include "launcher/vmm.h"

/* As root, for a server: the current ones and the earlier ones, all as copies that the state
 * directory keeps. Free the list either way. */
bool vmms_keep(VmmList *list, const char *cache_dir, int state_dir, Error **err);
/* The current ones, where they are installed. Changes nothing. */
void vmms_find(VmmList *list, const char *cache_dir);
void vmms_free(VmmList *list);
#define AUTO_VMMS __attribute__((cleanup(vmms_free)))
