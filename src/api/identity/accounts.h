/* The handlers that /auth/v1 and /admin/api/v1 share. An operator's route names its organization
 * in the path, or spans them all; any other stays within the caller's. */
#pragma once

#include "api/call.h"

typedef bool AccountHandler(ApiCall *call, Error **err);

/* user_routes.c */
AccountHandler account_create_user, account_list_users, account_get_user, account_change_user,
    account_set_role, account_delete_user;
/* key_routes.c */
AccountHandler account_create_key, account_list_keys, account_revoke_key;
/* routes.c */
AccountHandler account_get_cluster, account_list_events;

/* The path's {org_id} on an operator's route, and else the caller's. */
bool account_org(const ApiCall *call, Id *out, Error **err);
/* Its limits are checked in auth/. */
bool account_text(const Fields *body, const char *key, FieldNeed need, const char **out,
                  Error **err);
