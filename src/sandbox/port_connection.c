#include "sandbox/channel_relay.h"
#include "sandbox/ports.h"

static bool is_within_limit(const Channel *channel, Error **err)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    size_t count = 0;

    /* Itself and the older ones, so that of two at the limit only the later is refused. */
    for (; channel; channel = channel->next)
        count += channel->open.number == LINK_CHANNEL_PORT;
    return count <= PORT_CONNECTIONS_MAX ||
           error_set(err, ERR_RATE_LIMITED, "a sandbox's ports have at most %d connections at once",
                     PORT_CONNECTIONS_MAX);
}

static bool is_still_open(Service *service, const PortRequest *request, Error **err)
{
    PortRecord exposure;
    Id org_id;

    if (!request->needs_open)
        return true;
    return ports_find_open(service, request->sandbox_id, request->port, &exposure, &org_id, err) &&
           (exposure.is_public || !request->needs_public ||
            error_set(err, ERR_UNAUTHORIZED, "the port was made private"));
}

Channel *port_connect_guest(Service *service, const PortRequest *request, Error **err)
{
    ChannelRequest wanted = { .kind = LINK_CHANNEL_PORT,
                              .target = (uint64_t)request->port,
                              .is_bulk = true };
    AUTO_CHANNEL Channel *channel =
        channel_open(service, request->org_id, request->sandbox_id, &wanted, err);

    /* A close that came while the sandbox woke found no channel to cut. */
    if (!channel || !is_within_limit(channel, err) || !is_still_open(service, request, err))
        return NULL;
    if (request->attachment)
        attachment_guard(request->attachment, channel);
    return TAKE(channel);
}

bool port_is_allowed(Channel *channel, Error **err)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    const char *reason = error_get_detail(channel->failure, "reason");

    if (text_equal(reason, "port_closed") || text_equal(reason, "session_ended"))
        return error_copy(err, channel->failure);
    return true;
}

bool port_explain(int64_t port, Error **err)
{
    const char *name = error_get_detail(*err, "errno");
    if (!name)
        return false;

    AUTO_ERROR Error *cause = TAKE(*err);
    bool is_refused = text_equal(name, "ECONNREFUSED");
    if (is_refused)
        error_fill(err, ERR_UNAVAILABLE, "nothing listens on port %d in the sandbox", (int)port);
    else
        error_fill(err, ERR_UNAVAILABLE, "the connection to port %d in the sandbox failed: %s",
                   (int)port, cause->text);
    error_add_detail(err, "reason", is_refused ? "port_not_listening" : "connection_failed");
    return true;
}
