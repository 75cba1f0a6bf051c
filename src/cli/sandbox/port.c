/* `berth port`. */
#include <string.h>

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/interrupt.h"
#include "cli/sandbox/forwarder.h"
#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"

/* GUEST, LOCAL:GUEST or HOST:LOCAL:GUEST. */
static bool add_port(Forwarder *forwarder, const char *text, Error **err)
{
    const char *colon = strrchr(text, ':');
    AUTO_FREE char *local = colon ? xstrndup(text, (size_t)(colon - text)) : xstrdup(text);
    AUTO_FREE char *address =
        strchr(local, ':') ? xstrdup(local) : xasprintf(LOOPBACK ":%s", *local ? local : "0");
    uint64_t guest;

    if (!parse_decimal(colon ? colon + 1 : text, UINT16_MAX, &guest) || !guest)
        return error_set(err, ERR_INVALID,
                         "\"%s\" is not [[HOST:]LOCAL:]GUEST, with a guest's port from 1 to 65535",
                         text);
    if (forwarder->count == PORTS_MAX)
        return error_set(err, ERR_INVALID, "more than %d ports", PORTS_MAX);
    if (!http_listen(address, &forwarder->listeners[forwarder->count], err))
        return false;
    forwarder->forwards[forwarder->count++].guest_port = (int)guest;
    return true;
}

static bool announce(const Forwarder *forwarder, bool as_json, Error **err)
{
    AUTO_JSON json_t *ports = json_array();
    AUTO_BUFFER Buffer lines = { 0 };

    for (size_t i = 0; i < forwarder->count; i++) {
        const HttpListener *local = &forwarder->listeners[i];
        if (!text_after(local->host, "127.") && !text_equal(local->host, "[::1]"))
            say("whoever can reach %s:%d reaches the guest, with no token", local->host,
                local->port);
        buffer_printf(&lines, "%s:%d -> %d\n", local->host, local->port,
                      forwarder->forwards[i].guest_port);
        json_array_append_new(ports,
                              json_pack("{ss si si}", "host", local->host, "port", local->port,
                                        "guest_port", forwarder->forwards[i].guest_port));
    }
    return as_json ? print_json(ports, err) : print_text(buffer_text(&lines), err);
}

static void forward_ports(Forwarder *forwarder, Client *client, const Settings *settings,
                          Error **err)
{
    AUTO_FREE char *id = lookup_sandbox_id(client, settings->operands.items[0], err);
    bool is_ready = id && interrupt_watch(err);

    for (size_t i = 0; is_ready && i < forwarder->count; i++) {
        forwarder->forwards[i].client = client;
        forwarder->forwards[i].sandbox_id = id;
        is_ready = forward_renew(&forwarder->forwards[i], err);
    }
    if (is_ready && announce(forwarder, settings->json, err))
        forwarder_serve(forwarder);
    interrupt_hold();
    for (size_t i = 0; i < forwarder->count; i++)
        forward_close(&forwarder->forwards[i]);
    interrupt_pass_on();
}

int command_port(const Settings *settings, Error **err)
{
    AUTO_FORWARDER Forwarder forwarder = { 0 };

    for (size_t i = 1; i < settings->operands.count; i++) {
        if (!add_port(&forwarder, settings->operands.items[i], err))
            return (*err)->kind == ERR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
    }
    AUTO_CONNECTION Connection connection;
    if (connection_open(&connection, settings, false, err))
        forward_ports(&forwarder, &connection.client, settings, err);
    return EXIT_FAILURE;
}
