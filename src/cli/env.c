#include "cli/commands.h"
#include "cli/endpoint.h"
#include "cli/terminal.h"

#define POLL_INTERVAL (10 * MILLISECOND)
/* A starting server opens up a directory that was private. */
#define FORBIDDEN_WAIT (2 * SECOND)
/* A server that was killed just before may still hold its lock, and the next is on its way. */
#define SUCCESSOR_WAIT (2 * SECOND)

static bool is_worth_waiting(const Error *failure, int64_t waited)
{
    return failure->kind == ERR_NOT_FOUND || failure->kind == ERR_NOT_READY ||
           (failure->kind == ERR_FORBIDDEN && waited < FORBIDDEN_WAIT);
}

static bool wait_for_server(State *state, int64_t timeout, Endpoint *endpoint, Error **err)
{
    int64_t began = clock_monotonic();
    int64_t last_seen = 0;

    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        if (endpoint_from_state(state, endpoint, &failure)) {
            if (endpoint_is_ready(endpoint))
                return true;
            error_fill(&failure, ERR_NOT_READY, "the server on %s is not ready", state->path);
        }

        int64_t now = clock_monotonic();
        if (!is_worth_waiting(failure, now - began))
            return error_move(err, &failure);
        if (failure->kind == ERR_NOT_READY)
            last_seen = now;
        if (last_seen && now - last_seen > SUCCESSOR_WAIT)
            return error_set(err, ERR_UNAVAILABLE,
                             "the server on %s exited before it was ready; its output says why",
                             state->path);
        if (now - began > timeout) {
            AUTO_FREE char *limit = duration_format(timeout);
            return error_set(err, ERR_UNAVAILABLE, "gave up after %s: %s", limit, failure->text);
        }
        clock_sleep(POLL_INTERVAL);
    }
}

static bool find_server(State *state, Endpoint *endpoint, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (endpoint_from_state(state, endpoint, &failure))
        return true;
    if (failure->kind == ERR_NOT_FOUND)
        return error_set(err, failure->kind, "%s; start one with `berth serve`", failure->text);
    if (failure->kind == ERR_NOT_READY)
        return error_set(err, failure->kind, "%s; --wait waits for it", failure->text);
    return error_move(err, &failure);
}

/* Only the local authority's certificate is known to name this host's own addresses. */
static char *url_to_export(const Endpoint *endpoint, const char *local)
{
    if (endpoint->public_url)
        return xstrdup(endpoint->public_url);
    return endpoint->bundle ? xasprintf("https%s", text_after(local, "http")) : xstrdup(local);
}

static bool print_exports(const Endpoint *endpoint, Error **err)
{
    AUTO_FREE char *e2b_key = xasprintf("e2b_%s", endpoint->token);
    AUTO_FREE char *api_url = url_to_export(endpoint, endpoint->api_url);
    AUTO_FREE char *data_url = url_to_export(endpoint, endpoint->data_url);
    const char *bundle = endpoint->bundle ?: endpoint->side_bundle;
    const char *const variables[][2] = {
        { "SPACE_API_URL", api_url },
        { "SPACE_DATA_PLANE_URL", data_url },
        { "SPACE_API_TOKEN", endpoint->token },
        { "E2B_API_URL", api_url },
        { "E2B_SANDBOX_URL", data_url },
        { "E2B_API_KEY", e2b_key },
        { "SSL_CERT_FILE", bundle },
        { "NODE_EXTRA_CA_CERTS", bundle },
    };
    AUTO_BUFFER Buffer lines = { 0 };

    for (size_t i = 0; i < COUNT_OF(variables) && variables[i][1]; i++) {
        AUTO_FREE char *value = shell_quote(variables[i][1]);
        buffer_printf(&lines, "export %s=%s\n", variables[i][0], value);
    }
    return print_text(buffer_text(&lines), err);
}

int command_env(const Settings *settings, Error **err)
{
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    AUTO_ENDPOINT Endpoint endpoint = { 0 };

    bool found = settings->wait ? wait_for_server(&state, settings->wait_timeout, &endpoint, err)
                                : find_server(&state, &endpoint, err);
    return exit_status(found && print_exports(&endpoint, err));
}
