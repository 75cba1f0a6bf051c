/* One entry of a policy's list: {"ip"|"cidr"|"domain"|"wildcard_domain": TEXT, "ports"?: [N]}. */
#pragma once

#include "base/json.h"
#include "gateway/address.h"

enum { DESTINATION_PORTS_MAX = 64 };

typedef enum {
    DESTINATION_IP,
    DESTINATION_CIDR,
    DESTINATION_DOMAIN,
    DESTINATION_WILDCARD, /* any depth below a name, but not that name */
} DestinationKind;

typedef struct {
    DestinationKind kind;
    Range range;
    char *name;        /* of the other two kinds; a wildcard's starts with "*." */
    size_t port_count; /* 0 is every port */
    uint16_t *ports;   /* rising */
} Destination;

/* Other keys are ignored. A wrong shape is ERR_MALFORMED and a wrong value ERR_INVALID, and the
 * text continues a sentence that begins with the entry's place. Free *out either way. */
bool destination_from_json(const json_t *entry, Destination *out, Error **err);
/* As people type it: an address, a range, a name or "*.name", each with an optional ":PORT,PORT".
 * IPv6 takes brackets before a port. */
bool destination_parse(const char *text, Destination *out, Error **err);
json_t *destination_to_json(const Destination *destination);
/* The reverse of destination_parse, for the caller to free. */
char *destination_format(const Destination *destination);
void destination_free(Destination *destination);
#define AUTO_DESTINATION __attribute__((cleanup(destination_free)))

/* These three look at one aspect each. `name` is canonical. */
bool destination_has_name(const Destination *destination, const char *name);
bool destination_has_address(const Destination *destination, Address address);
bool destination_has_port(const Destination *destination, uint16_t port);
