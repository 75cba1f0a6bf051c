/* Watches that stay open between requests, for a client that asks now and then. Changes wait in the
 * guest. One lasts until it is removed, its path goes, or the sandbox's processes or the server do.
 */
#pragma once

#include "sandbox/files.h"

enum { WATCHERS_PER_SANDBOX_MAX = 64, WATCHER_CHANGES_MAX = 100000 };

/* Takes the watch, and keeps a reference to `note`. */
bool watchers_add(Service *service, Id sandbox_id, FileCall *watch, json_t *note, Id *out,
                  Error **err);
/* Visits every change that has been made up to now, and gives the note. */
json_t *watchers_read(const FileAccess *access, Id id, ChangeVisitor *visit, void *context,
                      Error **err);
bool watchers_remove(Service *service, Id sandbox_id, Id id, Error **err);

/* For the monitor: closes those that can give nothing more. */
void watchers_sweep(Service *service);
