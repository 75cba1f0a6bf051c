#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"

static bool print_record(Client *client, const Settings *settings, Error **err)
{
    AUTO_FREE char *id = lookup_sandbox_id(client, settings->operands.items[0], err);
    if (!id)
        return false;
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/record", id);
    AUTO_JSON json_t *record = client_call(client, (Transfer){ "GET", .url = path }, err);

    return record && print_json(record, err);
}

int command_record(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, print_record, err));
}
