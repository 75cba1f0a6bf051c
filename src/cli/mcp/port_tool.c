/* A forward on loopback, unlike an address on the server, needs no token in a result. The worker
 * stays, as the forwarder. */
#include "cli/interrupt.h"
#include "cli/mcp/tool_call.h"
#include "cli/sandbox/forwarder.h"

static bool sandbox_exists(void *context)
{
    const ToolCall *call = context;
    return roster_has(call->bounds->roster, call->sandbox_id);
}

bool tool_expose_port(ToolCall *call, Error **err)
{
    AUTO_FORWARDER Forwarder forwarder = { .is_wanted = sandbox_exists, .context = call };
    const HttpListener *listener = forwarder.listeners;
    Forward *forward = forwarder.forwards;

    *forward = (Forward){ call->client, call->sandbox_id,
                          .guest_port = (int)json_get_int(call->arguments, "port") };
    if (!http_listen(LOOPBACK ":0", forwarder.listeners, err))
        return false;
    forwarder.count = 1;
    if (!forward_renew(forward, err))
        return false;

    int local = roster_add_port(call->bounds->roster, call->sandbox_id, forward->guest_port,
                                listener->port);
    if (local) {
        tool_call_say_json(call,
                           json_pack("{si si so}", "port", forward->guest_port, "local_port", local,
                                     "url", json_sprintf("http://" LOOPBACK ":%d/", local)));
        tool_call_answer(call);
    }
    if (local == listener->port) {
        forwarder_serve(&forwarder);
        roster_forget_port(call->bounds->roster, call->sandbox_id, local);
    }
    interrupt_hold();
    forward_close(forward);
    return local ||
           error_set(err, ERR_INVALID,
                     "a sandbox may have %d exposed ports; use one that list_sandboxes shows",
                     ROSTER_PORTS_MAX);
}
