#include "cli/egress/values.h"

#include <string.h>

#include "api/space/network_request.h"
#include "base/utf8.h"
#include "gateway/injection.h"

bool check_default_egress(const char *text, Error **err)
{
    return text_equal(text, "deny") || text_equal(text, "public") ||
           error_set(err, ERR_INVALID, "\"%s\" is neither deny nor public", text);
}

bool check_permit(const char *text, Error **err)
{
    Range range;
    return range_parse(text, &range) ||
           error_set(err, ERR_INVALID, "\"%s\" is not an address or a range like 10.1.0.0/16",
                     text);
}

char *resolver_with_port(const char *text)
{
    AUTO_DESTINATION Destination server = { 0 };
    char address[ADDRESS_TEXT_SIZE];

    if (!destination_parse(text, &server, NULL) || server.kind != DESTINATION_IP ||
        server.port_count > 1)
        return NULL;
    address_format(server.range.first, address);
    return xasprintf(strchr(address, ':') ? "[%s]:%u" : "%s:%u", address,
                     server.port_count ? server.ports[0] : 53);
}

bool check_resolver(const char *text, Error **err)
{
    AUTO_FREE char *server = resolver_with_port(text);
    return server || error_set(err, ERR_INVALID,
                               "\"%s\" is not a numeric address with an optional port", text);
}

/* The reply holds the secret, so only this host may see it in the clear. */
bool check_aws_endpoint(const char *text, Error **err)
{
    const char *plain = text_after(text, "http://");
    AUTO_FREE char *host = plain ? xstrndup(plain, strcspn(plain, ":/")) : NULL;
    Address address;
    bool is_local = host && !strchr(plain, '@') && address_parse(host, &address) &&
                    text_equal(address_reservation(address), "loopback");

    return text_after(text, "https://") || is_local ||
           error_set(err, ERR_INVALID, "it must be an https:// URL, or http:// on 127.0.0.1");
}

bool check_aws_key(const char *text, Error **err)
{
    return !utf8_has_control(bytes_of_text(text)) ||
           error_set(err, ERR_INVALID, "it holds a control character");
}

bool check_allowed(const char *text, Error **err)
{
    AUTO_DESTINATION Destination destination = { 0 };
    AUTO_ERROR Error *failure = NULL;

    return destination_parse(text, &destination, &failure) ||
           error_set(err, ERR_INVALID, "\"%s\" %s", text, failure->text);
}

bool check_profile(const char *text, Error **err)
{
    return profile_name_is_valid(text_after(text, "no:") ? text_after(text, "no:") : text) ||
           error_set(err, ERR_INVALID, "\"%s\" is not a profile's name, or no:NAME", text);
}

json_t *injection_parse(const char *text, Error **err)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *place = copy;
    char *secret = strsep(&place, "@");
    const char *header = strchr(secret, '=') ? strsep(&secret, "=") : "Authorization";
    AUTO_FREE char *prefix = place ? xstrdup(strchr(place, '/')) : NULL;
    AUTO_DESTINATION Destination host = { 0 };

    if (!place || !*secret || !destination_parse(strsep(&place, "/"), &host, NULL) ||
        host.kind != DESTINATION_DOMAIN || host.port_count > 1 ||
        !injection_header_is_allowed(header) ||
        (prefix && !injection_path_is_plain(bytes_of_text(prefix)))) {
        error_fill(err, ERR_INVALID, "\"%s\" is not [HEADER=]SECRET@HOST[:PORT][/PREFIX]", text);
        return NULL;
    }
    return json_pack("{s{ss si ss*} s[{ss so}] s[ssssss]}", "destination", "exact_host", host.name,
                     "port", host.port_count ? host.ports[0] : 443, "path_prefix", prefix,
                     "credential_header_bindings", "header_name", header, "credential_reference_id",
                     json_text(secret), "supported_http_methods", "GET", "HEAD", "POST", "PUT",
                     "PATCH", "DELETE");
}

bool check_injection(const char *text, Error **err)
{
    AUTO_JSON json_t *rule = injection_parse(text, err);
    return rule != NULL;
}
