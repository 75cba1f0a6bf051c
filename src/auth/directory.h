/* Organizations, users and API keys. Each comes back as a new JSON object, or an array of them,
 * oldest first, with the members that the API shows; NULL on failure. */
#pragma once

#include "auth/auth.h"

enum {
    AUTH_NAME_MAX = 128,
    AUTH_SLUG_MAX = 63,
    AUTH_EMAIL_MAX = 254,
    AUTH_PASSWORD_MIN = 8,
    AUTH_PASSWORD_MAX = 1024,
    AUTH_USERS_MAX = 10000, /* of one organization */
    AUTH_KEYS_MAX = 256,    /* of one user that work; as many more are remembered */
};

typedef enum { ROLE_MEMBER, ROLE_ADMIN } Role;

/* In the order of Role, and of Surface's bits. Each ends with NULL. */
extern const char *const auth_role_names[];
extern const char *const auth_surface_names[];

typedef struct {
    const char *email;
    const char *password;     /* NULL: cannot log in */
    const char *display_name; /* NULL: the email */
    Role role;
} NewUser;

typedef struct {
    const char *name;
    unsigned surfaces;
    Id user_id; /* whom it acts as */
    Id created_by;
    int64_t expires_at; /* 0: never */
    bool federation;    /* it may act for federated owners */
} NewKey;

/* In both, NULL leaves a text as it is. */
typedef struct {
    const char *name;
    bool sets_disabled;
    bool disabled;
} OrgChange;

typedef struct {
    const char *display_name;
    const char *password; /* ends the user's logins, */
    Id kept_login_id;     /* but for this one */
    bool sets_role;
    Role role;
    const Caller *by; /* if set, it must still be as entitled when the change is made */
} UserChange;

json_t *auth_cluster(Auth *auth, Error **err);

/* With a first admin who has no password. A NULL `slug` is made from the name. */
json_t *auth_org_create(Auth *auth, const char *name, const char *slug, Error **err);
json_t *auth_org_get(Auth *auth, Id org_id, Error **err);
json_t *auth_org_list(Auth *auth, Error **err);
/* To disable the managing organization is ERR_CONFLICT. */
json_t *auth_org_change(Auth *auth, Id org_id, const OrgChange *change, Error **err);

/* An email is unique among all organizations, whatever its case. */
json_t *auth_user_create(Auth *auth, Id org_id, const NewUser *user, Error **err);
json_t *auth_user_get(Auth *auth, Id user_id, Error **err);
json_t *auth_user_list(Auth *auth, Id org_id, Error **err);
/* To demote or delete the last operator who has a password is ERR_CONFLICT. */
json_t *auth_user_change(Auth *auth, Id user_id, const UserChange *change, Error **err);
/* Ends the user's keys and logins, and frees the email. */
bool auth_user_delete(Auth *auth, Id user_id, Error **err);

json_t *auth_key_create(Auth *auth, Id org_id, const NewKey *key, Token *secret, Error **err);
/* In these two, a `user_id` leaves out the keys of other users. */
json_t *auth_key_list(Auth *auth, Id org_id, Id user_id, Error **err);
/* A second time changes nothing. */
bool auth_key_revoke(Auth *auth, Id org_id, Id user_id, Id key_id, Error **err);
/* Only {"id"} of the keys that open that surface now, the last used first. */
json_t *auth_key_list_in_use(Auth *auth, Id org_id, Surface surface, size_t limit, Error **err);
