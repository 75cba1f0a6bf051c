/* The host names of guests: PORT-ID.DOMAIN, where ID is the 32 hex digits of a sandbox's UUID. */
#pragma once

#include "base/error.h"
#include "base/id.h"
#include "http/request.h"

/* The longest label, 65535-ID, and its dot have to fit in a name's 253 bytes. */
enum { DOMAIN_MAX = 214 };
/* Browsers and curl take it for loopback. Only ports that are given out through E2B's API use it.
 */
#define LOCAL_DOMAIN "sbx.localhost"

/* Before serving. NULL is none. */
bool domain_set(const char *name, Error **err);
/* Refuses a host name of the API that is the domain, or lies above or below it. */
bool domain_check_apart(const char *api_host, Error **err);

/* "" if there is none. */
const char *domain_name(void);
/* Whether a Host header names `parent` or anything below it. */
bool domain_covers(const char *host, const char *parent);
bool domain_parse(const char *host, const char *parent, int64_t *port, Id *sandbox_id);
/* HOST[:PORT] as clients know the API, and another name with that port. The caller frees. */
char *api_authority(const HttpRequest *request);
char *domain_with_port(const HttpRequest *request, const char *name);
/* For the caller to free; NULL without a domain. Scheme and port are those of the API. */
char *domain_url(const HttpRequest *request, int64_t port, Id sandbox_id);
