#include "api/ports/filter.h"

#include <ctype.h>
#include <sodium.h>
#include <string.h>

/* Without allow-same-origin, a page has an origin that equals no other. */
#define CONFINEMENT "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads"

/* In these lists a final * stands for any ending. */
static const char *const of_one_hop[] = {
    "connection", "keep-alive",        "proxy-*",        "te",      "trailer",
    "upgrade",    "transfer-encoding", "content-length", "berth-*", NULL,
};
/* CGI turns Proxy into the variable HTTP_PROXY. */
static const char *const never_to_guest[] = {
    "host", "expect", "forwarded", "x-forwarded-*", "x-real-ip", "http2-settings", "proxy", NULL,
};
/* Chrome refuses a WebSocket with an Origin, and its JSON has to stay readable. */
static const char *const not_to_chrome[] = { "origin", "accept-encoding", NULL };
/* These reach past the guest's host name, or command a proxy in front of Berth. */
static const char *const never_to_client[] = {
    "date",
    "x-request-id",
    "strict-transport-security",
    "alt-svc",
    "nel",
    "report-to",
    "public-key-pins*",
    "expect-ct",
    "x-accel-*",
    "x-sendfile",
    "x-lighttpd-send-file",
    "clear-site-data",
    "set-cookie2",
    "origin-agent-cluster",
    "sec-session-*",
    "secure-session-*",
    NULL,
};
/* These speak for a whole origin. */
static const char *const not_from_shared_origin[] = {
    "set-cookie",
    "service-worker-allowed",
    "access-control-*",
    "www-authenticate",
    "accept-ch",
    "critical-ch",
    "reporting-endpoints",
    "set-login",
    "use-as-dictionary",
    "refresh",
    "link",
    "x-content-type-options",
    NULL,
};

/* Many servers read an underscore in a name as a dash. */
static bool name_fits(const char *name, const char *pattern)
{
    for (; *pattern && *pattern != '*'; name++, pattern++) {
        if ((*name == '_' ? '-' : tolower((unsigned char)*name)) != *pattern)
            return false;
    }
    return *pattern || !*name;
}

static bool is_among(const char *name, const char *const *patterns)
{
    while (*patterns && !name_fits(name, *patterns))
        patterns++;
    return *patterns != NULL;
}

const char *headers_get(Headers headers, const char *name)
{
    for (size_t i = 0; i < headers.count; i++) {
        if (strcasecmp(headers.items[i].key, name) == 0)
            return headers.items[i].value;
    }
    return NULL;
}

char *list_take(const char **list, char separator)
{
    if (!*list)
        return NULL;
    const char *from = *list + strspn(*list, " \t");
    const char *end = strchrnul(from, separator);

    *list = *end ? end + 1 : NULL;
    while (end > from && isblank((unsigned char)end[-1]))
        end--;
    return xstrndup(from, (size_t)(end - from));
}

static bool is_named_by_connection(Headers headers, const char *name)
{
    size_t len = strlen(name);

    for (size_t i = 0; i < headers.count; i++) {
        const char *at = headers.items[i].value;
        if (strcasecmp(headers.items[i].key, "connection") != 0)
            continue;
        while (*(at += strspn(at, ", \t"))) {
            size_t word = strcspn(at, ", \t");
            if (word == len && strncasecmp(at, name, len) == 0)
                return true;
            at += word;
        }
    }
    return false;
}

static bool is_of_one_hop(Headers headers, const char *name)
{
    return is_among(name, of_one_hop) || is_named_by_connection(headers, name);
}

/* Also once its escapes are decoded. */
static bool is_secret(const Filter *filter, const char *text)
{
    AUTO_FREE char *decoded =
        strchr(text, '%') ? url_decode(bytes_of_text(text), false, NULL) : NULL;

    return filter->holds_credential(filter->context, text) ||
           (decoded && filter->holds_credential(filter->context, decoded));
}

static bool is_secret_in_basic(const Filter *filter, const char *value)
{
    if (strncasecmp(value, "Basic ", strlen("Basic ")) != 0)
        return false;
    const char *encoded = value + strlen("Basic ");
    size_t len = strlen(encoded);
    AUTO_FREE char *decoded = xcalloc(len + 1, 1);

    sodium_base642bin((uint8_t *)decoded, len, encoded, len, " =", NULL, NULL,
                      sodium_base64_VARIANT_ORIGINAL_NO_PADDING);
    return is_secret(filter, decoded);
}

/* A cookie without a name is sent back as its bare value, which can then pose as any. */
static bool is_own_cookie(const char *cookie)
{
    static const char *const own[] = { "berth-*", "--host-berth-*", "--secure-berth-*", NULL };
    return is_among(cookie + strspn(cookie, "= \t"), own);
}

void filter_query(const Filter *filter, const char *query, Buffer *out)
{
    const char *lead = "?";

    while (query) {
        AUTO_FREE char *pair = list_take(&query, '&');
        if (text_after(pair, PORT_TOKEN_KEY "=") || is_secret(filter, pair))
            continue;
        buffer_printf(out, "%s%s", lead, pair);
        lead = "&";
    }
}

static void add_list(const Filter *filter, HttpPair header, char separator, Buffer *out)
{
    const char *list = header.value;
    AUTO_BUFFER Buffer kept = { 0 };

    while (list) {
        AUTO_FREE char *item = list_take(&list, separator);
        if (!*item || (separator == ';' && is_own_cookie(item)) || is_secret(filter, item))
            continue;
        if (kept.len)
            buffer_printf(&kept, "%c ", separator);
        buffer_add_text(&kept, item);
    }
    if (kept.len)
        buffer_printf(out, "%s: %s\r\n", header.key, buffer_text(&kept));
}

void filter_request(const Filter *filter, Headers headers, Buffer *out)
{
    for (size_t i = 0; i < headers.count; i++) {
        HttpPair header = headers.items[i];
        if (is_of_one_hop(headers, header.key) || is_among(header.key, never_to_guest) ||
            (filter->is_cdp && is_among(header.key, not_to_chrome)) ||
            (filter->drops_authorization && name_fits(header.key, "authorization")) ||
            is_secret(filter, header.key))
            continue;
        if (name_fits(header.key, "cookie"))
            add_list(filter, header, ';', out);
        else if (name_fits(header.key, "sec-websocket-protocol"))
            add_list(filter, header, ',', out);
        else if (!is_secret(filter, header.value) && !is_secret_in_basic(filter, header.value))
            buffer_printf(out, "%s: %s\r\n", header.key, header.value);
    }
}

/* Without Domain, a cookie belongs to the one host name. NULL for one of Berth's. */
static char *host_only_cookie(const char *value)
{
    AUTO_FREE char *cookie = list_take(&value, ';');
    Buffer kept = { 0 };

    if (is_own_cookie(cookie))
        return NULL;
    buffer_add_text(&kept, cookie);
    while (value) {
        AUTO_FREE char *attribute = list_take(&value, ';');
        if (*attribute && !name_fits(attribute, "domain*"))
            buffer_printf(&kept, "; %s", attribute);
    }
    return buffer_take_text(&kept);
}

/* The guest knows itself as localhost, and its root as "/". */
static char *relocated(const Filter *filter, const char *location)
{
    AUTO_FREE char *own = xasprintf("http://localhost:%d", (int)filter->port);
    const char *path = text_after(location, own);

    if (path && (!*path || strchr("/?#", *path)))
        return xasprintf("%s%s", filter->prefix, path);
    if (location[0] == '/' && location[1] != '/')
        return xasprintf("%s%s", filter->prefix, location);
    return xstrdup(location);
}

static char *value_for_client(const Filter *filter, HttpPair header)
{
    if (is_among(header.key, never_to_client) ||
        (filter->prefix && is_among(header.key, not_from_shared_origin)))
        return NULL;
    if (name_fits(header.key, "set-cookie"))
        return host_only_cookie(header.value);
    if (filter->prefix && name_fits(header.key, "location"))
        return relocated(filter, header.value);
    return xstrdup(header.value);
}

void filter_reply(const Filter *filter, Headers headers, HeaderSink *add, void *context)
{
    /* First, and a browser enforces every policy, so the guest's own can only add to it. */
    if (filter->prefix) {
        add(context, "Content-Security-Policy", CONFINEMENT);
        add(context, "X-Content-Type-Options", "nosniff");
    } else {
        /* So that document.domain cannot join it to another sandbox's page. */
        add(context, "Origin-Agent-Cluster", "?1");
    }
    for (size_t i = 0; i < headers.count; i++) {
        HttpPair header = headers.items[i];
        AUTO_FREE char *value =
            is_of_one_hop(headers, header.key) ? NULL : value_for_client(filter, header);
        if (value)
            add(context, header.key, value);
    }
}
