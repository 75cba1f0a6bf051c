/* Chrome names its WebSockets after the Host that it was asked under, which is localhost. */
#include <string.h>

#include "api/ports/proxy.h"
#include "http/public_url.h"

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]"

bool cdp_lists_targets(const char *path)
{
    return text_equal(path, "/json") || text_after(path, "/json/list") ||
           text_after(path, "/json/version") || text_after(path, "/json/new") ||
           text_equal(path, "/json/");
}

/* The host and the port by which the client knows this server. */
static char *own_authority(const HttpRequest *request)
{
    const char *scheme_end = strstr(http_public_url(), "://");
    const char *host = scheme_end ? scheme_end + strlen("://") : http_header(request, "Host") ?: "";

    return xstrndup(host, strspn(host, HOST_LETTERS));
}

/* As text: a guest's JSON is not worth parsing, and what replaces the URLs needs no escapes. */
void cdp_rewrite(const HttpRequest *request, const ProxyTarget *target, Bytes json, Buffer *out)
{
    AUTO_FREE char *local = xasprintf("localhost:%d/", (int)target->port.port);
    AUTO_FREE char *authority = own_authority(request);
    const char *scheme = proxy_is_secure(request) ? "wss" : "ws";
    Bytes part;

    while (json.len) {
        const uint8_t *found = memmem(json.data, json.len, local, strlen(local));
        bytes_take(&json, found ? (size_t)(found - json.data) : json.len, &part);
        bool is_url = found && part.len >= 5 && !memcmp(found - 5, "ws://", 5);
        bool is_key = found && part.len >= 3 && !memcmp(found - 3, "ws=", 3);

        buffer_add(out, part.data, part.len - (is_url ? 5 : is_key ? 3 : 0));
        if (is_url || is_key)
            buffer_printf(out, "%s%s%s%s/", scheme, is_url ? "://" : "=", authority,
                          target->prefix);
        else if (found)
            buffer_add_text(out, local);
        bytes_take(&json, strlen(local), &part);
    }
}
