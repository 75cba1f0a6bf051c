/* The host's files of `berth run`: --input, --output and --record. */
#pragma once

#include "cli/client.h"
#include "cli/settings.h"

bool run_files_check_flags(const Settings *settings, Error **err);
/* That the inputs exist and the results have somewhere to go, before any work is done. */
bool run_files_check_host(const Settings *settings, Error **err);
bool run_files_send(Client *client, const Settings *settings, const char *sandbox_id, Error **err);
/* Tries every output, and says what failed. */
bool run_files_fetch(Client *client, const Settings *settings, const char *sandbox_id, Error **err);
bool run_files_record(Client *client, const Settings *settings, const char *sandbox_id,
                      Error **err);
