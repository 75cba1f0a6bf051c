/* From a method and a path to a route, by the rules in api.h. */
#pragma once

#include "api/audit.h"
#include "base/buffer.h"

typedef struct {
    char *pattern; /* with its prefix */
    size_t literal_len;
    const ApiRoute *route;
    void *context;
    AuditRule audit;
} RouterEntry;

typedef struct {
    RouterEntry *entries;
    size_t count;
} Router;

void router_add(Router *router, const char *prefix, const ApiRoute *route, void *context);
void router_free(Router *router);

/* A path that no route has is ERR_NOT_FOUND. With ERR_METHOD, *out is still one of the path's
 * routes, and `allowed` lists their methods. */
bool router_find(const Router *router, const char *method, const char *path,
                 const RouterEntry **out, ApiParams *params, Buffer *allowed, Error **err);
void params_free(ApiParams *params);
