/* `berth ls`, `berth inspect` and `berth snapshots`. */
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/sandbox/filter.h"
#include "cli/sandbox/lookup.h"
#include "cli/sandbox/table.h"
#include "cli/terminal.h"

typedef json_t *RowMaker(const json_t *item);

static bool print_items(const Settings *settings, const json_t *items, json_t *heading,
                        RowMaker *row_of, Error **err)
{
    AUTO_JSON json_t *rows = json_pack("[o]", heading);
    const json_t *item;
    size_t index;

    if (settings->json)
        return print_json(items, err);
    json_array_foreach (items, index, item) {
        if (!settings->quiet)
            json_array_append_new(rows, row_of(item));
        else if (!print_line(lookup_short_id(json_get_text(item, "id")), err))
            return false;
    }
    return settings->quiet || table_print(rows, err);
}

static json_t *size_cell(int64_t bytes)
{
    AUTO_FREE char *text = bytes > 0 ? size_format((uint64_t)bytes) : NULL;
    return json_text(text);
}

static json_t *sandbox_row(const json_t *sandbox)
{
    const json_t *size = json_object_get(sandbox, "effective_resources");
    long long vcpus = json_get_int(size, "vcpu");
    int64_t memory_mib = json_get_int(size, "memory_mib");

    return json_pack("[s s? s? s? o o o s?]", lookup_short_id(json_get_text(sandbox, "id")),
                     json_get_text(sandbox, "state"), json_get_text(sandbox, "template"),
                     json_get_text(json_object_get(sandbox, "isolation"), "runtime"),
                     vcpus ? json_sprintf("%lld", vcpus) : json_null(),
                     size_cell(MIN_OF(memory_mib, MEMORY_MIB_MAX) * MIB),
                     table_age(json_get_text(sandbox, "created_at")),
                     json_get_text(sandbox, "name"));
}

static bool has_processes(const json_t *sandbox)
{
    const char *state = json_get_text(sandbox, "state");
    return !text_equal(state, "stopped") && !text_equal(state, "failed");
}

static bool list_sandboxes(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *found = filters_list(client, &settings->filters, err);
    AUTO_JSON json_t *shown = json_array();
    bool shows_all = settings->all || filters_mention(&settings->filters, "state");
    json_t *sandbox;
    size_t index;

    if (!found)
        return false;
    json_array_foreach (found, index, sandbox) {
        if (shows_all || has_processes(sandbox))
            json_array_append(shown, sandbox);
    }
    json_t *heading = json_pack("[ssssssss]", "ID", "STATE", "TEMPLATE", "RUNTIME", "VCPU",
                                "MEMORY", "CREATED", "NAME");
    if (!print_items(settings, shown, heading, sandbox_row, err))
        return false;

    size_t hidden = json_array_size(found) - json_array_size(shown);
    if (hidden && !settings->quiet && !settings->json && isatty(STDOUT_FILENO))
        say("-a also shows %zu stopped or failed", hidden);
    return true;
}

int command_ls(const Settings *settings, Error **err)
{
    if (!filters_check(&settings->filters, err))
        return EXIT_USAGE;
    return exit_status(connection_use(settings, list_sandboxes, err));
}

static bool inspect(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *views = json_array();

    for (size_t i = 0; i < settings->operands.count; i++) {
        AUTO_ERROR Error *failure = NULL;
        json_t *view = lookup_sandbox(client, settings->operands.items[i], &failure);
        if (view)
            json_array_append_new(views, view);
        else
            say("%s", failure->text);
    }
    return print_json(views, err) && json_array_size(views) == settings->operands.count;
}

int command_inspect(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, inspect, err));
}

static json_t *snapshot_row(const json_t *snapshot)
{
    const char *sandbox_id = json_get_text(snapshot, "sandbox_id");

    return json_pack(
        "[s s? s? o o s?]", lookup_short_id(json_get_text(snapshot, "id")),
        sandbox_id ? lookup_short_id(sandbox_id) : NULL, json_get_text(snapshot, "snapshot_type"),
        size_cell(json_get_int(snapshot, "size_bytes")),
        table_age(json_get_text(snapshot, "created_at")), json_get_text(snapshot, "label"));
}

static bool list_snapshots(Client *client, const Settings *settings, Error **err)
{
    AUTO_FREE char *id = NULL;

    if (settings->operands.count &&
        !(id = lookup_sandbox_id(client, settings->operands.items[0], err)))
        return false;
    AUTO_FREE char *path =
        id ? xasprintf("/v1/sandboxes/%s/snapshots", id) : xstrdup("/v1/snapshots");
    AUTO_JSON json_t *snapshots = lookup_list(client, &snapshot_kind, path, err);

    return snapshots &&
           print_items(settings, snapshots,
                       json_pack("[ssssss]", "ID", "SANDBOX", "TYPE", "SIZE", "CREATED", "LABEL"),
                       snapshot_row, err);
}

int command_snapshots(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, list_snapshots, err));
}
