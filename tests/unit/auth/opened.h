/* An Auth with its first credentials, on a scratch database. */
#pragma once

#include "../store/scratch.h"
#include "auth/bootstrap.h"
#include "auth/directory.h"
#include "auth/login.h"

static Auth *auth;
static Credentials first;
static Caller root;

static inline int set_up(void **state)
{
    scratch_open(state);
    auth = auth_open(scratch.db, NULL);
    first = auth_credentials_generate();
    return !auth_bootstrap(auth, &first, NULL) ||
           !auth_identify(auth, first.api_key, SURFACE_NATIVE, &root, NULL);
}

static inline int tear_down(void **state)
{
    auth_close(auth);
    return scratch_close(state);
}

static inline bool try_login(const char *email, const char *password, Token *token, Caller *caller,
                             Error **err)
{
    return auth_login(auth, &(LoginAttempt){ email, password, "192.0.2.1" }, token, caller, err);
}

static inline Token log_in(const Credentials *credentials)
{
    Token token;
    Caller caller;

    assert_true(try_login(credentials->email, credentials->password, &token, &caller, NULL));
    return token;
}

static inline bool opens(const char *token, Surface surface)
{
    Caller caller;
    return auth_identify(auth, token, surface, &caller, NULL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
