/* The files that the records of one instant name, for a backup. */
#pragma once

#include "store/db.h"

/* Fixes the instant of `reader`. `witness` is a second reader. Gives
 *
 *   {"files": [{"path", "size"?, "is_optional"?, "is_growing"?, "is_mounted"?}],
 *    "templates": {DIGEST: true}, "running": [ID], "sandboxes": COUNT}
 *
 * Paths start at the state directory, and a file comes before the disk whose removal precedes its
 * own. "templates" are the built-in ones in use. A growing file is an open command's journal, and
 * one with a size must end there. A mounted one is a disk that a machine may be writing to. */
json_t *inventory_take(Db *reader, Db *witness, int data_dir, Error **err);
