/* Calls to the admin routes, as the operator. */
#pragma once

#include "cli/client.h"
#include "cli/settings.h"

#define OPERAND(settings, index)                                                                   \
    ((index) < (settings)->operands.count ? (settings)->operands.items[index] : NULL)

typedef bool AdminWork(Client *client, const Settings *settings, Error **err);
/* With the login token in SPACE_API_TOKEN, or else with a login of the state directory's first
 * admin that ends with the work. Gives an exit status. */
int admin_run(const Settings *settings, AdminWork *work, Error **err);

/* One attempt. The path is beneath /admin/api/v1. Takes `body`, which may be NULL. Gives the reply,
 * JSON's null for an empty one, or NULL. */
PRINTF_LIKE(5)
json_t *admin_call(Client *client, const char *method, json_t *body, Error **err, const char *path,
                   ...);

/* By id, slug or name; NULL is the managing one. */
json_t *admin_find_org(Client *client, const char *typed, Error **err);
/* By id or email. */
json_t *admin_find_user(Client *client, const char *typed, Error **err);
/* By id or name. */
json_t *admin_find_node(Client *client, const char *typed, Error **err);
/* The "users" or "api-keys" of every organization, or only of the typed one. Each item gets
 * its organization's slug as "org". */
json_t *admin_gather(Client *client, const char *typed_org, const char *collection, Error **err);
json_t *admin_read_password(Error **err);

typedef struct {
    const char *title; /* NULL ends a table */
    const char *key;
} Column;

/* As JSON with --json. */
bool admin_print(const Settings *settings, const json_t *items, const Column *columns, Error **err);
