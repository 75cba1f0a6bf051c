/* Where a request comes from, also through the proxies that the operator trusts. */
#pragma once

#include "api/api.h"
#include "gateway/address.h"

typedef struct {
    char address[ADDRESS_TEXT_SIZE]; /* or "unknown" */
    /* What counts as one client when logins are limited. */
    char place[ADDRESS_TEXT_SIZE];
} ClientAddress;

/* Before serving. Each text is an address or a range; others are passed over. */
void api_trust_proxies(Api *api, char *const *texts, size_t count);
ClientAddress api_client_address(const ApiCall *call);

/* The same without I/O. `forwarded` is all of X-Forwarded-For, or NULL. */
ClientAddress client_address_of(const char *peer, const char *forwarded, const Range *proxies,
                                size_t count);
