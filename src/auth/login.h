/* Passwords for login tokens. Wrong guesses are limited: past a limit the right password too is
 * ERR_RATE_LIMITED, with the seconds to wait in the detail "retry_after". */
#pragma once

#include "auth/auth.h"

#define AUTH_PLACE_LIFETIME (90 * DAY)
/* The place of those who are on the server's own host, and come through no proxy. */
#define AUTH_PLACE_HOST "host"

enum { AUTH_LOGINS_MAX = 1000 }; /* of one user; then the oldest ends */

typedef struct {
    const char *email;
    const char *password;
    const char *place; /* the client's address, or its network */
} LoginAttempt;

/* A wrong email and a wrong password are the same ERR_UNAUTHORIZED, after the same work, and a
 * disabled organization is ERR_FORBIDDEN. If the email is a user's, *caller names that user even on
 * failure. */
bool auth_login(Auth *auth, const LoginAttempt *attempt, Token *token, Caller *caller, Error **err);
/* Ends the caller's login. A key is left as it is. */
bool auth_logout(Auth *auth, const Caller *caller, Error **err);
/* Ends the user's other logins. A wrong `current` is ERR_FORBIDDEN. */
bool auth_change_password(Auth *auth, const Caller *caller, const char *current,
                          const char *password, Error **err);
