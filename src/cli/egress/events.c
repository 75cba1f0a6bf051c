#include "cli/egress/events.h"

#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"

#define FOLLOW_INTERVAL (500 * MILLISECOND)

enum { EXPLAINED_MAX = 5 };

/* No sandbox has more than one page holds. */
static json_t *fetch(Client *client, const char *sandbox_id, int64_t after, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/network-events?limit=1000&after=%lld",
                                     sandbox_id, (long long)after);
    AUTO_JSON json_t *page = client_call(client, (Transfer){ "GET", .url = path }, err);

    return page ? json_or_null(json_object_get(page, "data")) : NULL;
}

static const char *text_or_dash(const json_t *event, const char *key)
{
    return json_get_text(event, key) ? json_get_text(event, key) : "-";
}

static char *place_of(const json_t *event)
{
    long long port = json_get_int(event, "port");
    return port ? xasprintf("%s:%lld", text_or_dash(event, "host"), port)
                : xstrdup(text_or_dash(event, "host"));
}

static char *line_of(const json_t *event)
{
    AUTO_FREE char *place = place_of(event);
    Buffer line = { 0 };

    buffer_printf(&line, "%.19sZ %-7s %-5s %s [%s]", text_or_dash(event, "last_time"),
                  text_or_dash(event, "verdict"), text_or_dash(event, "protocol"), place,
                  text_or_dash(event, "rule"));
    if (json_get_int(event, "count") > 1)
        buffer_printf(&line, " x%lld", (long long)json_get_int(event, "count"));
    if (json_get_text(event, "credential_rule"))
        buffer_printf(&line, ", with the secrets of %s", json_get_text(event, "credential_rule"));
    if (json_get_text(event, "hint"))
        buffer_printf(&line, ": %s", json_get_text(event, "hint"));
    return buffer_take_text(&line);
}

static bool exists(Client *client, const char *sandbox_id)
{
    AUTO_JSON json_t *sandbox = lookup_sandbox(client, sandbox_id, NULL);
    return sandbox != NULL;
}

bool network_events_print(Client *client, const Settings *settings, const char *sandbox_id,
                          Error **err)
{
    for (int64_t after = 0;; clock_sleep(FOLLOW_INTERVAL)) {
        bool goes_on = settings->follow && exists(client, sandbox_id);
        AUTO_JSON json_t *events = fetch(client, sandbox_id, after, err);
        const json_t *event;
        size_t index;

        json_array_foreach (events, index, event) {
            AUTO_FREE char *line = settings->json
                                       ? json_dumps(event, JSON_COMPACT | JSON_ENSURE_ASCII)
                                       : line_of(event);
            after = json_get_int(event, "position");
            if (!print_line(line, err))
                return false;
        }
        if (!events || !goes_on)
            return events != NULL;
    }
}

void network_events_explain(Client *client, const char *sandbox_id)
{
    AUTO_JSON json_t *events = fetch(client, sandbox_id, 0, NULL);
    const json_t *event;
    size_t explained = 0;
    size_t index;

    json_array_foreach (events, index, event) {
        AUTO_FREE char *place = place_of(event);
        if (json_get_text(event, "hint") && explained++ < EXPLAINED_MAX)
            say("egress to %s %s: %s", place,
                text_equal(json_get_text(event, "verdict"), "denied") ? "was denied" : "failed",
                json_get_text(event, "hint"));
    }
    if (explained > EXPLAINED_MAX)
        say("`berth logs --network %s` has %zu more", sandbox_id, explained - EXPLAINED_MAX);
}
