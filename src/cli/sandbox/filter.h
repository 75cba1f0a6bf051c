/* --filter KEY=VALUE. As with Docker, filters of one key are alternatives, except for labels. */
#pragma once

#include "cli/client.h"
#include "cli/settings.h"

bool filters_check(const TextList *filters, Error **err);
bool filters_mention(const TextList *filters, const char *key);
/* The sandboxes that pass, the newest first. NULL on failure. */
json_t *filters_list(Client *client, const TextList *filters, Error **err);
