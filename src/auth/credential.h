/* Tokens that come without a route to say what they are for. */
#pragma once

#include "auth/auth.h"

/* Whether a token or key of any kind appears anywhere in the text. A key is bare hex, as is any
 * digest, so it has to be looked up; one that is revoked counts, as does a failed look-up. */
bool auth_finds_credential(Auth *auth, const char *text);
/* The same for a value from a caller who is still unknown. One that is far too long for a token is
 * none, so that it cannot cause many look-ups. */
bool auth_may_be_credential(Auth *auth, const char *value);
