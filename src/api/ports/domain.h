/* The host names of guests: PORT-ID.DOMAIN, where ID is the 32 hex digits of a sandbox's UUID. */
#pragma once

#include "base/error.h"
#include "base/id.h"
#include "http/request.h"

/* The longest label, 65535-ID, and its dot have to fit in a name's 253 bytes. */
enum { DOMAIN_MAX = 214 };

/* Before serving. NULL is none. */
bool domain_set(const char *name, Error **err);
/* Refuses a host name of the API that is the domain, or lies above or below it. */
bool domain_check_apart(const char *api_host, Error **err);

/* Whether a Host header names the domain or anything below it. */
bool domain_covers(const char *host);
bool domain_parse(const char *host, int64_t *port, Id *sandbox_id);
/* For the caller to free; NULL without a domain. Scheme and port are those of the API. */
char *domain_url(const HttpRequest *request, int64_t port, Id sandbox_id);
