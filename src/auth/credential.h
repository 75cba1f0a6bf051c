/* Tokens that come without a route to say what they are for. */
#pragma once

#include "auth/auth.h"

/* As auth_attach_check, for whichever session the token opens. */
bool auth_attach_find(Auth *auth, const char *token, Id *session_id, Id *org_id, Error **err);

/* Whether a token or key of any kind appears anywhere in the text. A key is bare hex, as is any
 * digest, so it has to be looked up; one that is revoked counts, as does a failed look-up. */
bool auth_finds_credential(Auth *auth, const char *text);
