/* For handlers that check a token themselves. Each of these lets the request in until its reply
 * has ended: if what it rests on ends first, its connection is cut. */
#pragma once

#include "api/api.h"

#define FEDERATED_ORG_HEADER "x-space-federated-org-id"
#define FEDERATED_USER_HEADER "x-space-federated-user-id"

enum { FEDERATED_ID_MAX = 256 };

/* A key or a login token, as auth_identify. It fills in the caller, with a federated owner. */
bool api_admit(ApiCall *call, const char *token, Surface surface, Error **err);
/* A token that came from that credential. Of the caller it sets org_id and credential_id. */
bool api_admit_derived(ApiCall *call, Id credential_id, Error **err);
/* The same for an attach token. One for another session is ERR_FORBIDDEN. */
bool api_admit_attach(ApiCall *call, const char *token, Id session_id, Error **err);
/* Anyone, to what an organization has made public. If it is disabled, ERR_FORBIDDEN. */
bool api_admit_stranger(ApiCall *call, Id org_id, Error **err);

/* Makes an attach token the caller's. Without this it opens nothing. */
bool api_bind_token(const ApiCall *call, const Token *token, Error **err);
