#include "gateway/process/event_log.h"

#include "base/thread.h"

#define OVERFLOW_KEY ""

enum { BATCH_MAX = 4096 };

struct EventLog {
    pthread_mutex_t lock;
    json_t *sandboxes; /* for each, an object of its events, in their order */
};

EventLog *event_log_new(void)
{
    EventLog *log = xcalloc(1, sizeof *log);

    *log = (EventLog){ PTHREAD_MUTEX_INITIALIZER, json_object() };
    return log;
}

static json_t *describe(const Ruling *ruling, const char *address, const Trouble *trouble,
                        const char *credential_rule)
{
    const Decision *decision = &ruling->decision;
    AUTO_FREE char *rule = decision->source ? ruling_rule(ruling) : NULL;
    AUTO_FREE char *hint = trouble ? xstrdup(trouble->hint) : ruling_hint(ruling);
    const char *verdict = trouble                ? (trouble->is_denial ? "denied" : "failed")
                          : decision->is_allowed ? "allowed"
                                                 : "denied";

    return json_pack("{ss ss ss? ss? so so so ss? so so}", "verdict", verdict, "protocol",
                     protocol_names[ruling->protocol], "host",
                     *ruling->name ? ruling->name : address, "address", address, "port",
                     json_count(ruling->port), "rule",
                     json_text(trouble && trouble->is_denial ? "built-in" : rule), "source",
                     json_text(decision->ground == GROUND_BLOCKED || (trouble && trouble->is_denial)
                                   ? "gateway"
                                   : decision->source),
                     "reason", trouble ? trouble->reason : ruling_reason(ruling), "hint",
                     json_text(hint), "credential_rule", json_text(credential_rule));
}

static json_t *describe_overflow(void)
{
    return json_pack(
        "{ss ss so}", "verdict", "unlisted", "reason", "too_many_events", "hint",
        json_sprintf("only %d different events a second are listed", PENDING_EVENTS_MAX));
}

void event_log_add(EventLog *log, Id sandbox, const Ruling *ruling, const Trouble *trouble,
                   const char *credential_rule)
{
    char address[ADDRESS_TEXT_SIZE];

    address_format(ruling->address, address);
    AUTO_FREE char *own_key = xasprintf(
        "%d %s %s %u %d %d %p %s %s", ruling->protocol, ruling->name, address, ruling->port,
        ruling->decision.is_allowed, ruling->decision.ground, (const void *)ruling->decision.rule,
        trouble ? trouble->reason : "", credential_rule ? credential_rule : "");
    const char *key = own_key;
    int64_t now = clock_wall();
    LOCK_SCOPE(&log->lock);

    json_t *events = json_object_get(log->sandboxes, sandbox.text);
    if (!events)
        json_object_set_new(log->sandboxes, sandbox.text, events = json_object());
    if (!json_object_get(events, key) && json_object_size(events) >= PENDING_EVENTS_MAX)
        key = OVERFLOW_KEY;

    json_t *event = json_object_get(events, key);
    if (!event) {
        event =
            *key ? describe(ruling, ruling->has_address ? address : NULL, trouble, credential_rule)
                 : describe_overflow();
        json_object_set_new(event, "sandbox_id", json_string(sandbox.text));
        json_object_set_new(event, "time", json_integer(now));
        json_object_set_new(events, key, event);
    }
    json_object_set_new(event, "last_time", json_integer(now));
    json_object_set_new(event, "count", json_integer(json_get_int(event, "count") + 1));
}

json_t *event_log_take(EventLog *log)
{
    LOCK_SCOPE(&log->lock);
    json_t *batch = json_array();

    for (void *first;
         json_array_size(batch) < BATCH_MAX && (first = json_object_iter(log->sandboxes));) {
        const char *key;
        json_t *event;
        json_object_foreach (json_object_iter_value(first), key, event)
            json_array_append(batch, event);
        json_object_del(log->sandboxes, id_of(json_object_iter_key(first)).text);
    }
    return json_pack("{so sb}", "events", batch, "has_more", json_object_size(log->sandboxes) > 0);
}
