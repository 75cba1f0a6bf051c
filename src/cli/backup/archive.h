/* Writing and reading the archive of format.h. Both stop at a signal that is being watched. */
#pragma once

#include "cli/backup/pins.h"

/* pack.c. Lets go of each file once it is written. */
bool backup_pack(int output, const json_t *header, Pins *pins, Error **err);

/* unpack.c. As root, into a state directory whose data/ and disks/ are empty and still root's.
 * Gives the header once all has been read and verified. */
json_t *backup_unpack(int input, int state_dir, Error **err);

/* summary.c: tells what the backup holds, and what it does not. */
void backup_summarize(const char *done, const json_t *header);
