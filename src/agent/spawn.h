/* Takes a command from LINK_START to its execve, or to the reason why it cannot run. */
#pragma once

#include "agent/task.h"
#include "base/error.h"
#include "link/message.h"

typedef struct Spawn Spawn;

/* Either a refusal and its text, or the user and the directory that the command got. */
typedef struct {
    LinkRefusal refusal;
    char *text;
    char *user;
    char *cwd;
} SpawnResult;

/* `streams` become descriptors 0 to 2, and the user's; a first of -1 leaves /dev/null there.
 * NULL, with a refusal in `result`, on failure. */
Spawn *spawn_start(const LinkMessage *start, const TaskPlace *place, const int streams[3],
                   pid_t *pid, SpawnResult *result);
/* False while the child is on its way. Otherwise fills `result` and frees the spawn. */
bool spawn_finish(Spawn *spawn, SpawnResult *result);
/* Refuses for the errno `cause`, met while doing what the format says. */
PRINTF_LIKE(3) void spawn_refuse(SpawnResult *result, int cause, const char *format, ...);
void spawn_result_free(SpawnResult *result);
