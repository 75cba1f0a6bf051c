/* `berth create`, `berth rm`, and the commands that change a sandbox's state. */
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/egress/policy.h"
#include "cli/interrupt.h"
#include "cli/sandbox/creation.h"
#include "cli/sandbox/filter.h"
#include "cli/sandbox/lookup.h"
#include "cli/sandbox/requests.h"
#include "cli/template/names.h"
#include "cli/terminal.h"

static bool print_created(const Creation *creation, const Settings *settings, Error **err)
{
    if (!settings->json)
        return print_line(creation->id, err);
    AUTO_JSON json_t *view = lookup_sandbox(creation->client, creation->id, err);
    return view && print_json(view, err);
}

static bool create(Client *client, const Settings *settings, Error **err)
{
    AUTO_CREATION Creation creation = { client, .request = request_for_sandbox(settings, err),
                                        .egress_profiles = profiles_from_flags(settings) };
    AUTO_ERROR Error *failure = NULL;

    if (!creation.request || !interrupt_watch(err) ||
        !template_for_image(client, settings, creation.request, err))
        return false;
    if (creation_run(&creation, err) && print_created(&creation, settings, err))
        return true;
    /* Nobody has learnt its id, and it would hold on to its name. */
    if (!creation_undo(&creation, &failure))
        say("%s", failure->text);
    interrupt_pass_on();
    return false;
}

int command_create(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, create, err));
}

/* Gives what --json prints for the target, or NULL on failure. */
typedef json_t *Step(Client *client, const char *typed, const char *verb, Error **err);

/* Goes on past a failure. Each target that is done is printed as it was typed. */
static bool for_each(Client *client, const Settings *settings, const TextList *targets, Step *step,
                     const char *verb, Error **err)
{
    AUTO_JSON json_t *results = json_array();
    bool all_done = true;

    for (size_t i = 0; i < targets->count; i++) {
        AUTO_ERROR Error *failure = NULL;
        json_t *result = step(client, targets->items[i], verb, &failure);
        if (result) {
            json_array_append_new(results, result);
            if (!settings->json && !print_line(targets->items[i], err))
                return false;
        } else if (!settings->force || failure->kind != ERR_NOT_FOUND) {
            say("%s %s: %s", verb, targets->items[i], failure->text);
            all_done = false;
        }
    }
    return (!settings->json || print_json(results, err)) && all_done;
}

static json_t *change_state(Client *client, const char *typed, const char *verb, Error **err)
{
    AUTO_JSON json_t *view = lookup_sandbox(client, typed, err);
    const char *state = json_get_text(view, "state");
    const char *id = json_get_text(view, "id");

    if (!view)
        return NULL;
    if (text_equal(verb, "start") &&
        (text_equal(state, "paused") || text_equal(state, "suspended")))
        verb = "wake";
    AUTO_JSON json_t *result = client_act(client, id, verb, NULL, err);
    return result ? lookup_sandbox(client, id, err) : NULL;
}

static int act(const Settings *settings, const char *verb, Error **err)
{
    AUTO_CONNECTION Connection connection;

    return exit_status(
        connection_open(&connection, settings, false, err) &&
        for_each(&connection.client, settings, &settings->operands, change_state, verb, err));
}

int command_pause(const Settings *settings, Error **err)
{
    return act(settings, "pause", err);
}

int command_suspend(const Settings *settings, Error **err)
{
    return act(settings, "suspend", err);
}

int command_wake(const Settings *settings, Error **err)
{
    return act(settings, "wake", err);
}

int command_stop(const Settings *settings, Error **err)
{
    return act(settings, "stop", err);
}

int command_start(const Settings *settings, Error **err)
{
    return act(settings, "start", err);
}

static json_t *remove_listed(Client *client, const char *id, const char *verb, Error **err)
{
    (void)verb;
    return client_delete_sandbox(client, id, err) ? json_string(id) : NULL;
}

static json_t *remove_named(Client *client, const char *typed, const char *verb, Error **err)
{
    AUTO_JSON json_t *view = lookup_sandbox(client, typed, err);
    return view ? remove_listed(client, json_get_text(view, "id"), verb, err) : NULL;
}

static json_t *remove_snapshot(Client *client, const char *typed, const char *verb, Error **err)
{
    AUTO_FREE char *id = lookup_snapshot_id(client, NULL, typed, err);
    AUTO_FREE char *path = id ? xasprintf("/v1/snapshots/%s", id) : NULL;
    AUTO_REPLY Reply reply = { 0 };

    (void)verb;
    return id && client_send(client, (Transfer){ "DELETE", .url = path }, &reply, err)
               ? json_string(id)
               : NULL;
}

static bool remove_all(Client *client, const Settings *settings, Error **err)
{
    if (!settings->filters.count)
        return for_each(client, settings, &settings->operands,
                        settings->of_snapshots ? remove_snapshot : remove_named, "remove", err);

    __attribute__((cleanup(text_list_free))) TextList ids = { 0 };
    AUTO_JSON json_t *found = filters_list(client, &settings->filters, err);
    for (size_t i = 0; i < json_array_size(found); i++)
        text_list_add(&ids, json_get_text(json_array_get(found, i), "id"));
    return found && for_each(client, settings, &ids, remove_listed, "remove", err);
}

static bool check_targets(const Settings *settings, Error **err)
{
    if (!settings->filters.count)
        return settings->operands.count ||
               error_set(err, ERR_INVALID, "expected SANDBOX... or --filter");
    if (settings->operands.count || settings->of_snapshots)
        return error_set(err, ERR_INVALID, "--filter goes with neither names nor --snapshot");
    return filters_check(&settings->filters, err);
}

int command_rm(const Settings *settings, Error **err)
{
    if (!check_targets(settings, err))
        return EXIT_USAGE;
    return exit_status(connection_use(settings, remove_all, err));
}
