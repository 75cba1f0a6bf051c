/* A handler that takes requests before any route sees them, whatever their method and path. */
#pragma once

#include "api/api.h"

typedef struct ApiGate {
    bool (*claims)(const HttpRequest *request, void *context);
    /* In a cluster: as custody_locate, for the sandbox that the request is about. */
    bool (*locate)(ApiCall *call, Id *node, Error **err);
    ApiRoute route; /* its method and pattern are not read */
} ApiGate;

enum { API_GATES_MAX = 4 };

/* The attach token among the WebSocket protocols, or NULL. To be freed. */
char *api_offered_token(const ApiCall *call);

/* Before serving. The first that claims a request gets it. Nothing is copied. */
void api_add_gate(Api *api, const ApiGate *gate, void *context);
