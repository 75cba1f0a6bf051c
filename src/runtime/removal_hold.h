/* Lets another process open the files that the records name before a server removes them. A file is
 * removed only after the commit that lets go of it. So whoever takes the hold and then reads the
 * records finds all that they name, if removals only wait for the hold to end. */
#pragma once

#include "base/error.h"

/* Waits for any other holder. The hold ends with the descriptor; -1 on failure. */
int removals_hold(int disks_dir, Error **err);
/* Returns once there is no hold, or after 10 seconds: a holder must check what it has found. */
void removals_await(int disks_dir);
