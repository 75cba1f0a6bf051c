/* The part of `berth serve` that runs as root. */
#include "base/log.h"
#include "base/supervisor.h"
#include "cli/announcement.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/privilege.h"
#include "cli/server.h"
#include "cli/terminal.h"
#include "store/seal.h"

static void exit_now(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

static bool bind_listeners(Server *server, Error **err)
{
    const TextList *addresses = &server->settings->listen;

    for (; server->listener_count < addresses->count; server->listener_count++) {
        size_t next = server->listener_count;
        if (!listen_patiently(addresses->items[next], &server->listeners[next], err))
            return false;
    }
    return true;
}

/* Whether a VMM works shows only later, when it has been tried. */
static bool choose_default(Server *server, Error **err)
{
    DefaultRuntime *chosen = &server->default_runtime;

    if (!default_runtime_find(server->settings, chosen, err))
        return false;
    if (chosen->kind != ENGINE_CONTAINER || settings_allow_containers(server->settings))
        return true;
    error_fill(err, ERR_PRECONDITION,
               "it shares the host's kernel, and is off without --enable-runtime container");
    return default_runtime_explain(chosen, err);
}

bool server_claim(Server *server, Error **err)
{
    State *state = &server->state;

    stop_signals_handle(exit_now); /* each step may be cut short and repeated */
    server->supervisor = server->on_demand ? -1 : supervisor_connect();
    *state = STATE_AT(server->settings->state_dir);
    return state_prepare(state, server->settings->config, err) &&
           state_lock(state, LOCK_SERVER, err) && state_check_whole(state, err) &&
           state_mark(state, err);
}

/* A node's come from the cluster's key, so that all nodes have the same. */
static bool provide_secrets(Server *server, Error **err)
{
    const State *state = &server->state;
    Secret *seal_key = &server->egress.config.seal_key;

    if (!settings_make_a_node(server->settings))
        return (seal_key_provide(state->dir, STATE_SEAL_KEY, seal_key, err) ||
                error_wrap(err, "%s", state->path)) &&
               credentials_provide(state, NULL, &server->credentials, err);
    Credentials derived = cluster_key_credentials(&server->node.key);
    return credentials_provide(state, &derived, &server->credentials, err);
}

bool server_prepare(Server *server, Error **err)
{
    const Settings *settings = server->settings;
    const State *state = &server->state;
    TemplateSource source = { settings->cache_dir, settings->mirror };

    server->exposure.is_for_others = !server->on_demand;
    /* The ports come early, so that a taken one does not show only after a template's build. */
    return choose_default(server, err) && node_open(&server->node, settings, state, err) &&
           bind_listeners(server, err) &&
           exposure_open(&server->exposure, settings, state, &server->host, server->listeners,
                         server->listener_count, err) &&
           template_prepare(&source, "seed", err) &&
           egress_setup_open(&server->egress, settings, &server->host, server->listeners,
                             server->listener_count, err) &&
           host_open(&server->host, state, settings->cache_dir, err) &&
           provide_secrets(server, err) &&
           announcement_write(state, server->listeners, server->listener_count, &server->exposure,
                              server->on_demand, err) &&
           host_enter(&server->host, state, settings, err);
}

static void report_ready(Server *server)
{
    AUTO_FREE char *state_dir = shell_quote(server->state.path);

    for (size_t i = 0; i < server->listener_count; i++)
        log_info("listening on %s://%s:%d", server->exposure.tls ? "https" : "http",
                 server->listeners[i].host, server->listeners[i].port);
    log_info("ready; for a client's variables, run: eval \"$(berth env --state-dir %s)\"",
             state_dir);
    supervisor_notify(server->supervisor, "READY=1");
}

int command_serve(const Settings *settings, Error **err)
{
    static Server server = { .on_ready = report_ready };

    server.settings = settings;
    if (!privilege_gain(settings, "to jail each sandbox; the API itself runs unprivileged", err) ||
        !server_claim(&server, err) || !server_prepare(&server, err))
        return EXIT_FAILURE;
    server_run(&server);
}
