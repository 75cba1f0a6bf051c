#include "api/ports/domain.h"

#include <ctype.h>
#include <string.h>

#include "api/ports/proxy.h"
#include "http/public_url.h"

#define DIGITS "0123456789"

enum { LABEL_MAX = 63, ID_DIGITS = 32 };

static char domain[DOMAIN_MAX + 1];

/* In lower case, without a port or a final dot. */
static char *name_of(const char *host)
{
    size_t len = strcspn(host, ":");
    char *name = xstrndup(host, len - (len && host[len - 1] == '.'));

    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return name;
}

static bool is_dns_name(const char *name)
{
    for (const char *label = name;; label++) {
        size_t len = strspn(label, "abcdefghijklmnopqrstuvwxyz-" DIGITS);
        if (!len || len > LABEL_MAX || label[0] == '-' || label[len - 1] == '-')
            return false;
        /* An address ends in a number. */
        if (label[len] != '.')
            return !label[len] && label != name && strspn(label, DIGITS) < len;
        label += len;
    }
}

bool domain_set(const char *name, Error **err)
{
    AUTO_FREE char *plain = name_of(name ?: "");

    if (name && (strchr(name, ':') || strlen(plain) > DOMAIN_MAX || !is_dns_name(plain)))
        return error_set(err, ERR_INVALID,
                         "--domain: \"%s\" is not a name of two or more labels and at most %d "
                         "bytes, such as sandboxes.example.net",
                         name, DOMAIN_MAX);
    text_copy(domain, sizeof domain, plain);
    return true;
}

static bool is_within(const char *name, const char *parent)
{
    if (!*parent || strlen(name) < strlen(parent))
        return false;
    const char *tail = name + strlen(name) - strlen(parent);
    return text_equal(tail, parent) && (tail == name || tail[-1] == '.');
}

bool domain_check_apart(const char *api_host, Error **err)
{
    AUTO_FREE char *name = name_of(api_host);

    /* No browser lets a page set a cookie for a name of one label, such as localhost. */
    if (!is_within(name, domain) && !(strchr(name, '.') && is_within(domain, name)))
        return true;
    return error_set(err, ERR_INVALID,
                     "--domain %s would put sandboxes' pages on the API's own name, %s: give them "
                     "a separate registrable domain",
                     domain, name);
}

const char *domain_name(void)
{
    return domain;
}

bool domain_covers(const char *host, const char *parent)
{
    AUTO_FREE char *name = *parent && host ? name_of(host) : NULL;
    return name && is_within(name, parent);
}

/* "" or such as ":8080", and "" too if it is malformed. */
static const char *port_part(const char *host)
{
    const char *colon = strrchr(host, ':');
    return colon && colon[1] && !colon[1 + strspn(colon + 1, DIGITS)] ? colon : "";
}

bool domain_parse(const char *host, const char *parent, int64_t *port, Id *sandbox_id)
{
    AUTO_FREE char *name = name_of(host);
    size_t port_len = strspn(name, DIGITS);
    const char *id = name + port_len + 1;
    uint64_t number = 0;

    if (!text_equal(strchrnul(host, ':'), port_part(host)) || name[0] == '0' ||
        name[port_len] != '-' || strspn(id, "abcdef" DIGITS) != ID_DIGITS || id[ID_DIGITS] != '.' ||
        !text_equal(id + ID_DIGITS + 1, parent))
        return false;
    name[port_len] = '\0';
    if (!parse_decimal(name, UINT16_MAX, &number) || !id_parse_bare(id, sandbox_id))
        return false;
    *port = (int64_t)number;
    return true;
}

char *api_authority(const HttpRequest *request)
{
    const char *scheme_end = strstr(http_public_url(), "://");
    const char *host = scheme_end ? scheme_end + strlen("://") : http_header(request, "Host") ?: "";

    return xstrndup(host, strcspn(host, "/"));
}

char *domain_with_port(const HttpRequest *request, const char *name)
{
    AUTO_FREE char *authority = api_authority(request);
    return xasprintf("%s%s", name, port_part(authority));
}

char *domain_url(const HttpRequest *request, int64_t port, Id sandbox_id)
{
    AUTO_FREE char *parent = domain_with_port(request, domain);

    return *domain ? xasprintf("%s://%d-%s.%s", proxy_is_secure(request) ? "https" : "http",
                               (int)port, id_bare(sandbox_id).text, parent)
                   : NULL;
}
