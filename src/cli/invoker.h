/* After sudo, a user's files are still touched with that user's rights alone. */
#pragma once

#include "cli/settings.h"

typedef bool InvokerWork(void *context, Error **err);

/* With --files-as-sudo-user, the work is done by a child that has given up root for good, and so
 * can change nothing in this process. Otherwise it is simply called. */
bool invoker_run(const Settings *settings, InvokerWork *work, void *context, Error **err);
