#include "api/ports/routes.h"

#include "api/ports/domain.h"
#include "sandbox/ports.h"

static const char *const visibilities[] = { "private", "public", NULL };

static json_t *exposure_view(const ApiCall *call, const PortRecord *exposure)
{
    AUTO_FREE char *url = NULL;
    Id sandbox_id;

    if (exposure->is_open && space_sandbox_id(call, &sandbox_id, NULL))
        url = domain_url(call->http, exposure->port, sandbox_id);
    return json_pack("{sI ss ss ss ss so sn sn sn sn so so}", "port", (json_int_t)exposure->port,
                     "protocol", "tcp", "visibility", visibilities[exposure->is_public],
                     "desired_state", exposure->is_open ? "open" : "closed", "apply_state",
                     "applied", "url", json_text(url), "last_error", "last_bridge_status",
                     "last_applied_bridge_generation", "last_observed_at", "created_at",
                     json_timestamp(exposure->created_at), "updated_at",
                     json_timestamp(exposure->updated_at));
}

typedef struct {
    const ApiCall *call;
    json_t *views;
} Listing;

static bool list_exposure(const void *exposure, void *context)
{
    Listing *listing = context;

    json_array_append_new(listing->views, exposure_view(listing->call, exposure));
    return true;
}

bool space_list_ports(ApiCall *call, Error **err)
{
    AUTO_JSON json_t *views = json_array();
    Id sandbox_id;

    return space_visible_sandbox(call, &sandbox_id, err) &&
           ports_list(call->context, sandbox_id, list_exposure, &(Listing){ call, views }, err) &&
           api_reply(call, 200, json_pack("{sO}", "exposures", views));
}

static bool read_exposure(ApiCall *call, PortRecord *wanted, Error **err)
{
    static const char *const protocols[] = { "tcp", NULL };
    uint64_t port = 0;
    int protocol = 0;
    int visibility = 0;
    Fields body;

    if (!parse_decimal(api_param(call, "port"), UINT16_MAX, &port) || !port) {
        error_fill(err, ERR_INVALID, "port must be a number from 1 to %d", UINT16_MAX);
        return error_detail(err, "field", "port");
    }
    if (!api_body_optional(call, &body, err) ||
        !field_enum(&body, "protocol", FIELD_OPTIONAL, protocols, &protocol, err) ||
        (wanted->is_open &&
         !field_enum(&body, "visibility", FIELD_OPTIONAL, visibilities, &visibility, err)))
        return false;
    wanted->port = (int64_t)port;
    wanted->is_public = visibility == 1;
    return true;
}

static bool set_port(ApiCall *call, bool is_open, Error **err)
{
    PortRecord wanted = { .is_open = is_open };
    Idempotency idempotency;
    PortRecord result;
    Id sandbox_id;

    if (!space_sandbox_id(call, &sandbox_id, err) || !read_exposure(call, &wanted, err))
        return false;
    AUTO_JSON json_t *request = json_pack("{sb}", "is_public", wanted.is_public);
    return api_idempotency(call, request, &idempotency, err) &&
           ports_set(call->context, call->caller.org_id, sandbox_id, &wanted, &idempotency, &result,
                     err) &&
           api_reply(call, 200, json_pack("{so}", "exposure", exposure_view(call, &result)));
}

bool space_open_port(ApiCall *call, Error **err)
{
    return set_port(call, true, err);
}

bool space_close_port(ApiCall *call, Error **err)
{
    return set_port(call, false, err);
}

static bool create_session(ApiCall *call, SessionKind kind, const char *const protocols[],
                           Error **err)
{
    AUTO_SESSION_RECORD SessionRecord wanted = { .kind = kind };
    int protocol = 0;
    Fields body;

    if (!api_body(call, &body, err) ||
        !field_int(&body, "port", FIELD_REQUIRED, 1, UINT16_MAX, &wanted.target_port, err) ||
        !field_enum(&body, "protocol", FIELD_REQUIRED, protocols, &protocol, err))
        return false;
    wanted.target_protocol = xstrdup(protocols[protocol]);
    return space_create_session(call, &wanted, err);
}

bool space_create_port_session(ApiCall *call, Error **err)
{
    return create_session(call, SESSION_PORT, (const char *const[]){ "http", "tcp", NULL }, err);
}

bool space_create_protocol_session(ApiCall *call, Error **err)
{
    return create_session(call, SESSION_PROTOCOL, (const char *const[]){ "cdp", NULL }, err);
}
