/* What the API folders share: route tables, authentication and the wording of failures.
 *
 * In a pattern, `{name}` is one non-empty, percent-decoded segment, and may be followed by `:verb`
 * or `:{name}`. Of the routes that fit the path and the method, the one with the most literal text
 * wins, so `/sandboxes/{sandbox_id}:{action}` with api_unknown_action catches what no other route
 * takes. HEAD is served by the GET route. */
#pragma once

#include "auth/hold.h"
#include "http/server.h"

typedef struct Api Api;
typedef struct ApiCall ApiCall;

/* Zero is no access level, so a route that forgets to name one is refused at registration. */
typedef enum {
    API_PUBLIC = 1,
    API_MANAGEMENT, /* a login token or a native key */
    API_ADMIN,      /* the login token of an admin of the managing organization */
    API_ATTACH,     /* an attach token for the route's {session_id} */
    API_SESSION,    /* the same, but the handler finds and checks the token */
    API_E2B_KEY,    /* a key that opens the E2B-compatible API */
    API_LOGIN,      /* any login token, and no key */
    API_ORG_ADMIN,  /* the login token of an admin of any organization */
} ApiAccess;

static inline bool api_needs_login(ApiAccess access)
{
    return access == API_LOGIN || access == API_ORG_ADMIN || access == API_ADMIN;
}

typedef enum {
    API_FLAT,   /* {"code","message","request_id","retryable","details"} */
    API_NESTED, /* {"error":{"code","message","retryable"}}, the data plane's */
    API_PLAIN,  /* {"error":"text"} */
    API_E2B,    /* {"code":STATUS,"message"} */
} ApiShape;

typedef struct {
    const char *method;
    const char *pattern;
    ApiAccess access;
    ApiShape shape;
    /* Replies and returns true, or fails and leaves the reply to the plumbing. A failure after a
     * stream has begun cuts the stream. */
    bool (*handler)(ApiCall *call, Error **err);
} ApiRoute;

enum { API_PARAMS_MAX = 4, API_REQUEST_ID_MAX = 128, API_EXTRA_ACTIONS_MAX = 2 };

typedef struct {
    size_t count;
    struct {
        char name[32];
        char *value;
    } items[API_PARAMS_MAX];
} ApiParams;

struct ApiCall {
    HttpRequest *http;
    Api *api;
    Auth *auth;
    const ApiRoute *route;
    const struct ApiGate *gate; /* if one has claimed it */
    bool is_forwarded;          /* another node has answered it whole */
    struct {
        bool is_chosen;
        Id node;
    } builder;           /* forwarding_builder's answer */
    const char *pattern; /* the route's, with its prefix; NULL for a gate's */
    void *context;       /* the table's */
    char request_id[API_REQUEST_ID_MAX + 1];
    Caller caller; /* for API_ATTACH only org_id and credential_id are set */
    Id session_id; /* for API_ATTACH and API_SESSION */
    ApiParams params;
    json_t *body; /* once it has been read */
    Hold hold;
    struct {
        const struct AuditRule *rule; /* NULL if it is not to be logged, or has been */
        const char *extra_actions[API_EXTRA_ACTIONS_MAX];
        char *target;
        Id org_id;
    } audit;
};

/* `db` and `auth` must outlive it. */
Api *api_new(Db *db, Auth *auth, Error **err);
void api_free(Api *api);

/* Before serving. The routes answer under `prefix` ("" or such as "/v1"); call it once for each
 * prefix. Nothing is copied. */
void api_add_routes(Api *api, const char *prefix, const ApiRoute *routes, size_t count,
                    void *context);
/* Runs after a route's access level has let a caller in, and may still refuse. */
typedef bool ApiCheck(ApiCall *call, void *context, Error **err);
void api_set_check(Api *api, ApiCheck *check, void *context);
/* Health, /auth/v1 and /admin/api/v1. */
void api_add_core_routes(Api *api);
/* A handler: 400, naming the route's {action}. */
bool api_unknown_action(ApiCall *call, Error **err);

/* As http_server_start; http_server_stop ends it. */
HttpServer *api_serve(Api *api, const HttpListener *listeners, size_t count, Error **err);
/* From now on /readyz is 503. */
void api_drain(Api *api);
bool api_is_draining(const Api *api);
