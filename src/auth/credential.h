/* Tokens that come without a route to say what they are for. */
#pragma once

#include "auth/auth.h"

/* Whether a token or key of any kind appears anywhere in the text. A key is bare hex, as is any
 * digest, so it has to be looked up; one that is revoked counts, as does a failed look-up. */
bool auth_finds_credential(Auth *auth, const char *text);
