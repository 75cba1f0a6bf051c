/* Where a server is, and the key to it. No port is ever tried on a guess. */
#pragma once

#include "cli/state.h"

typedef struct {
    char *api_url;
    char *data_url;
    char *token;
    /* For other programs than this one: */
    char *public_url;
    char *bundle; /* the authorities to trust, if the server has a local one */
    char *side_bundle;
    bool on_demand; /* started by `berth run`, and gone after the last one */
} Endpoint;

void endpoint_free(Endpoint *endpoint);
#define AUTO_ENDPOINT __attribute__((cleanup(endpoint_free)))

bool endpoint_is_in_environment(void);
/* From SPACE_API_URL, SPACE_API_TOKEN and SPACE_DATA_PLANE_URL. */
bool endpoint_from_environment(Endpoint *endpoint, Error **err);
/* Fails as state_visit, announcement_read and credentials_read do. */
bool endpoint_from_state(State *state, Endpoint *endpoint, Error **err);
/* Whether /readyz says so within a few seconds. */
bool endpoint_is_ready(const Endpoint *endpoint);
