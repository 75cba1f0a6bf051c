/* Loop devices. Each descriptor keeps its device attached. */
#pragma once

#include "base/error.h"

enum { LOOP_BLOCK_SIZE = 4096 };

/* Direct I/O, where the file allows it, keeps data from being cached twice. */
typedef enum { LOOP_DIRECT, LOOP_CACHED_READ_ONLY } LoopMode;

/* Attaches `file` to a free device, which detaches itself after its last user. -1 on failure. */
int loop_attach(int file, Error **err);
int loop_attach_as(int file, LoopMode mode, Error **err);
/* The device that `file` is attached to, in whichever mount namespace; -1 if there is none. This
 * looks at every device of the host, and each container has one. */
int loop_find(int file);
/* The same, if it is the device of that number. */
int loop_open_if_of(int number, int file);
/* The same, if it is the device of the file system that `root` is in. */
int loop_open_if_beneath(int root, int file);
/* The N of /dev/loopN, or -1. */
int loop_number(int loop, Error **err);
/* For the caller to free. */
char *loop_path(int loop, Error **err);
/* Makes the device as long as its file now is. */
bool loop_resize(int loop, Error **err);
/* A discard punches a hole in the file. The kernel keeps this setting until loop_reset. */
bool loop_forbid_discard(int loop, Error **err);
/* Gives a detached device its first settings back. One that is in use again is left alone. */
void loop_reset(int number);
