#include "api/client_address.h"

#include <stdio.h>
#include <string.h>

#include "api/internal.h"
#include "auth/login.h"
#include "http/relay.h"

enum { SUBSCRIBER_BYTES = 8 };

void api_trust_proxies(Api *api, char *const *texts, size_t count)
{
    api->proxies = xrealloc(api->proxies, api->proxy_count + count + 1, sizeof *api->proxies);
    for (size_t i = 0; i < count; i++)
        api->proxy_count += range_parse(texts[i], &api->proxies[api->proxy_count]);
}

static bool is_among(Address address, const Range *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (range_has(ranges[i], address))
            return true;
    }
    return false;
}

static bool is_loopback(Address address)
{
    Range ranges[2];
    return range_parse("127.0.0.0/8", &ranges[0]) && range_parse("::1", &ranges[1]) &&
           is_among(address, ranges, COUNT_OF(ranges));
}

/* Shortens the list by its last item. */
static bool take_last_hop(char *list, Address *out)
{
    char *comma = strrchr(list, ',');
    char *item = comma ? comma + 1 : list;

    item += strspn(item, " \t");
    item[strcspn(item, " \t")] = '\0';
    bool is_address = address_parse(item, out);
    *(comma ?: list) = '\0';
    return is_address;
}

ClientAddress client_address_of(const char *peer, const char *forwarded, const Range *proxies,
                                size_t count)
{
    ClientAddress client = { "unknown", "unknown" };
    AUTO_FREE char *hops = xstrdup(forwarded ?: "");
    AUTO_FREE char *unscoped = xstrndup(peer, strcspn(peer, "%"));
    char network[ADDRESS_TEXT_SIZE];
    Address address;
    Address hop;

    if (!address_parse(unscoped, &address))
        return client;
    /* Each proxy appends, so only the end of the list is not the client's own word. */
    while (is_among(address, proxies, count) && take_last_hop(hops, &hop))
        address = hop;
    address_format(address, client.address);

    /* Those behind a proxy on this host must not use up the operator's own attempts. */
    if (is_loopback(address)) {
        snprintf(client.place, sizeof client.place, AUTH_PLACE_HOST "%s",
                 forwarded ? " relayed" : "");
        return client;
    }
    if (!address_is_four(address))
        memset(address.bytes + SUBSCRIBER_BYTES, 0, sizeof address.bytes - SUBSCRIBER_BYTES);
    address_format(address, network);
    text_copy(client.place, sizeof client.place, network);
    return client;
}

ClientAddress api_client_address(const ApiCall *call)
{
    AUTO_BUFFER Buffer forwarded = { 0 };
    char peer[HTTP_ADDRESS_SIZE];
    const char *value;
    size_t count = 0;

    for (; (value = http_header_at(call->http, "X-Forwarded-For", count)); count++)
        buffer_printf(&forwarded, "%s%s", count ? "," : "", value);
    http_peer_address(call->http, peer);
    return client_address_of(peer, count ? buffer_text(&forwarded) : NULL, call->api->proxies,
                             call->api->proxy_count);
}
