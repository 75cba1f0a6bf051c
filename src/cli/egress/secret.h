#pragma once

#include "cli/sandbox/lookup.h"

extern const ItemKind secret_kind;

/* The id of the credential reference with that name or id, for the caller to free; or NULL. */
char *secret_lookup(Client *client, const char *typed, Error **err);
