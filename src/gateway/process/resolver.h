/* Finds IPv4 addresses, as the host would but with no search list. Any thread may call. */
#pragma once

#include "gateway/dns.h"
#include "gateway/process/site.h"

/* `servers` are "ADDRESS:PORT". With none, it waits for resolver_use_files. */
Resolver *resolver_new(const json_t *servers);
void resolver_use_files(Resolver *resolver, const char *resolv_conf, const char *hosts);
/* DNS_NO_ERROR may come with no address. */
DnsCode resolver_find(Resolver *resolver, const char *name, DnsAnswers *out);
