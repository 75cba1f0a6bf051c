#include "cli/connection.h"

#include <fcntl.h>

#include "cli/interrupt.h"
#include "cli/on_demand.h"
#include "cli/privilege.h"
#include "cli/terminal.h"

#define POLL_INTERVAL (10 * MILLISECOND)
#define QUIET_TIME (2 * SECOND)
#define BUSY_TIME (3 * MINUTE)
#define START_TIME (3 * HOUR) /* a template's build may be part of it */

/* The lock comes first: a server that is found under it will stay. */
static bool find(Connection *connection, Error **err)
{
    State *state = &connection->state;
    Endpoint *endpoint = &connection->client.endpoint;

    if (!state_visit(state, err))
        return false;
    if (!lock_try(state->lock, LOCK_USERS, LOCK_USERS, F_RDLCK))
        return error_set(err, ERR_CONFLICT, "the server on %s is stopping", state->path);
    return endpoint_from_state(state, endpoint, err) &&
           (endpoint_is_ready(endpoint) ||
            error_set(err, ERR_NOT_READY, "the server on %s is not ready", state->path));
}

/* Fails only if there is no use in looking again. */
static bool provide_server(Connection *connection, Error **err)
{
    const Settings *settings = connection->settings;

    if (!privilege_gain(settings, "to start a server, which jails each sandbox", err))
        return false;
    if (connection->state.lock >= 0) {
        connection->started_server = on_demand_start(settings, err);
        return connection->started_server;
    }
    /* The lock file must exist, to be held, before there is a server to watch it. */
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    return state_prepare(&state, settings->config, err);
}

/* Acts on why no server was found. Leaves *failure set unless it is time to look again at once. */
static void remedy(Connection *connection, Error **failure)
{
    ErrorKind kind = (*failure)->kind;

    if (!connection->may_start)
        return;
    if (kind == ERR_FORBIDDEN)
        privilege_gain(connection->settings, "to read the state directory's credentials", failure);
    else if (kind == ERR_NOT_FOUND &&
             lock_holder(connection->state.lock, LOCK_SERVER).type == F_UNLCK &&
             provide_server(connection, failure))
        error_clear(failure);
}

static bool establish(Connection *connection, Error **err)
{
    int64_t began = clock_monotonic();
    bool has_said = false;

    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        if (find(connection, &failure))
            return true;
        remedy(connection, &failure);
        if (!failure)
            continue;

        int64_t waited = clock_monotonic() - began;
        if (!(failure->kind == ERR_NOT_READY && waited < START_TIME) &&
            !(failure->kind == ERR_CONFLICT && waited < BUSY_TIME))
            return error_move(err, &failure);
        if (!interrupt_sleep(POLL_INTERVAL, err))
            return false;
        if (waited > QUIET_TIME && !has_said) {
            say("waiting: %s", failure->text);
            has_said = true;
        }
    }
}

/* An operator's server is waited for, since one of ours would stand in the way of its restart. */
static bool relocate(Client *client, Error **err)
{
    Connection *connection = client->context;

    connection->may_start &= client->endpoint.on_demand && geteuid() == 0;
    return connection->may_start ? establish(connection, err) : find(connection, err);
}

bool connection_open(Connection *connection, const Settings *settings, bool may_start, Error **err)
{
    *connection = (Connection){
        .settings = settings,
        .state = STATE_AT(settings->state_dir),
        .may_start = may_start,
    };
    if (endpoint_is_in_environment())
        return endpoint_from_environment(&connection->client.endpoint, err);
    connection->client.relocate = relocate;
    connection->client.context = connection;
    AUTO_ERROR Error *failure = NULL;
    if (establish(connection, &failure))
        return true;
    if (may_start || failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    return error_set(err, ERR_NOT_FOUND, "%s; start one with `berth serve`, or set SPACE_API_URL",
                     failure->text);
}

void connection_close(Connection *connection)
{
    if (connection->state.lock >= 0)
        on_demand_leave(&connection->state);
    state_close(&connection->state);
    endpoint_free(&connection->client.endpoint);
}

bool connection_use(const Settings *settings, ClientWork *work, Error **err)
{
    AUTO_CONNECTION Connection connection;

    return connection_open(&connection, settings, false, err) &&
           work(&connection.client, settings, err);
}
