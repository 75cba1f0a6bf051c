#include "gateway/destination.h"

#include <string.h>

#include "base/buffer.h"

static const char *const kind_keys[] = { "ip", "cidr", "domain", "wildcard_domain" };

static bool read_name(const char *text, Destination *out, Error **err)
{
    bool is_wildcard = out->kind == DESTINATION_WILDCARD;
    const char *rest = is_wildcard ? text_after(text, "*.") : text;
    char name[HOST_NAME_SIZE];

    if (!rest || !host_name_read(bytes_of_text(rest), name) || !strchr(name, '.'))
        return error_set(
            err, ERR_INVALID,
            "must be a name like %sexample.com, in ASCII, of two or more labels and at "
            "most 253 bytes",
            is_wildcard ? "*." : "");
    out->name = xasprintf("%s%s", is_wildcard ? "*." : "", name);
    return true;
}

static bool read_host(const char *text, Destination *out, Error **err)
{
    bool is_range = out->kind == DESTINATION_CIDR;

    if (!is_range && out->kind != DESTINATION_IP)
        return read_name(text, out, err);
    return ((strchr(text, '/') != NULL) == is_range && range_parse(text, &out->range)) ||
           error_set(err, ERR_INVALID, "must be %s",
                     is_range ? "a range like 192.0.2.0/24" : "an address like 192.0.2.1");
}

static bool add_port(Destination *out, int64_t port, Error **err)
{
    if (port < 1 || port > UINT16_MAX)
        return error_set(err, ERR_INVALID, "must have ports from 1 to 65535");
    if (out->port_count && destination_has_port(out, (uint16_t)port))
        return true;
    if (out->port_count == DESTINATION_PORTS_MAX)
        return error_set(err, ERR_INVALID, "has more than %d ports", DESTINATION_PORTS_MAX);

    size_t place = out->port_count++;
    out->ports = xrealloc(out->ports, out->port_count, sizeof *out->ports);
    for (; place && out->ports[place - 1] > port; place--)
        out->ports[place] = out->ports[place - 1];
    out->ports[place] = (uint16_t)port;
    return true;
}

static bool read_ports(const json_t *ports, Destination *out, Error **err)
{
    if (!ports || json_is_null(ports))
        return true;
    if (!json_is_array(ports))
        return error_set(err, ERR_MALFORMED, "must have its ports in an array");
    if (!json_array_size(ports))
        return error_set(err, ERR_INVALID, "has an empty list of ports; leave it out for all");
    for (size_t i = 0; i < json_array_size(ports); i++) {
        if (!json_is_integer(json_array_get(ports, i)))
            return error_set(err, ERR_MALFORMED, "must have whole numbers as its ports");
        if (!add_port(out, json_integer_value(json_array_get(ports, i)), err))
            return false;
    }
    return true;
}

bool destination_from_json(const json_t *entry, Destination *out, Error **err)
{
    const json_t *host = NULL;
    int named = 0;

    *out = (Destination){ 0 };
    for (size_t kind = 0; kind < COUNT_OF(kind_keys); kind++) {
        const json_t *value = json_object_get(entry, kind_keys[kind]);
        if (value && !json_is_null(value)) {
            host = value;
            out->kind = (DestinationKind)kind;
            named++;
        }
    }
    if (named != 1 || !json_is_string(host))
        return error_set(err, ERR_MALFORMED,
                         "needs exactly one of ip, cidr, domain and wildcard_domain, as a string");
    if (strlen(json_string_value(host)) != json_string_length(host))
        return error_set(err, ERR_INVALID, "must hold no NUL");
    return read_host(json_string_value(host), out, err) &&
           read_ports(json_object_get(entry, "ports"), out, err);
}

/* Ends `text` after its host, and gives its ports or NULL. */
static char *split_ports(char **text)
{
    char *bracket = **text == '[' ? strchr(*text, ']') : NULL;
    char *colon = strchr(bracket ? bracket : *text, ':');

    if (bracket && (!bracket[1] || colon == bracket + 1)) {
        *bracket = '\0';
        ++*text;
    } else if (colon && strchr(colon + 1, ':')) {
        return NULL;
    }
    if (colon)
        *colon++ = '\0';
    return colon;
}

bool destination_parse(const char *text, Destination *out, Error **err)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *host = copy;
    char *ports = split_ports(&host);
    Address address;

    *out = (Destination){ .kind = strchr(host, '/')               ? DESTINATION_CIDR
                                  : address_parse(host, &address) ? DESTINATION_IP
                                  : *host == '*'                  ? DESTINATION_WILDCARD
                                                                  : DESTINATION_DOMAIN };
    if (strstr(text, "://"))
        return error_set(err, ERR_INVALID, "must be a host with an optional port, not a URL");
    if (!read_host(host, out, err))
        return false;
    for (const char *each; (each = strsep(&ports, ","));) {
        uint64_t port = 0;
        if (!add_port(out, parse_decimal(each, UINT16_MAX, &port) ? (int64_t)port : 0, err))
            return false;
    }
    return true;
}

static const char *host_text(const Destination *destination, char storage[RANGE_TEXT_SIZE])
{
    if (destination->kind == DESTINATION_IP)
        address_format(destination->range.first, storage);
    else if (destination->kind == DESTINATION_CIDR)
        range_format(destination->range, storage);
    return destination->name ? destination->name : storage;
}

json_t *destination_to_json(const Destination *destination)
{
    char storage[RANGE_TEXT_SIZE] = "";
    json_t *ports = destination->port_count ? json_array() : NULL;

    for (size_t i = 0; i < destination->port_count; i++)
        json_array_append_new(ports, json_integer(destination->ports[i]));
    return json_pack("{ss so*}", kind_keys[destination->kind], host_text(destination, storage),
                     "ports", ports);
}

char *destination_format(const Destination *destination)
{
    char storage[RANGE_TEXT_SIZE] = "";
    const char *host = host_text(destination, storage);
    Buffer text = { 0 };

    buffer_printf(&text, destination->port_count && strchr(host, ':') ? "[%s]" : "%s", host);
    for (size_t i = 0; i < destination->port_count; i++)
        buffer_printf(&text, "%c%u", i ? ',' : ':', destination->ports[i]);
    return buffer_take_text(&text);
}

void destination_free(Destination *destination)
{
    free(TAKE(destination->name));
    free(TAKE(destination->ports));
    destination->port_count = 0;
}

bool destination_has_name(const Destination *destination, const char *name)
{
    if (destination->kind != DESTINATION_WILDCARD)
        return destination->name && strcmp(destination->name, name) == 0;

    const char *suffix = destination->name + 1;
    size_t len = strlen(name);
    return len > strlen(suffix) && strcmp(name + len - strlen(suffix), suffix) == 0;
}

bool destination_has_address(const Destination *destination, Address address)
{
    return !destination->name && range_has(destination->range, address);
}

bool destination_has_port(const Destination *destination, uint16_t port)
{
    for (size_t i = 0; i < destination->port_count; i++) {
        if (destination->ports[i] == port)
            return true;
    }
    return !destination->port_count;
}
