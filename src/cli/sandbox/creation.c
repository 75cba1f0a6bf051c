#include "cli/sandbox/creation.h"

#include "base/log.h"
#include "cli/egress/policy.h"
#include "cli/interrupt.h"
#include "cli/sandbox/lookup.h"

#define CREATE_TIME (15 * MINUTE)

/* The API allows twins, but then the name would serve for neither. */
static bool check_name(const Creation *creation, Error **err)
{
    const char *name = json_get_text(creation->request, "name");
    if (!name)
        return true;
    AUTO_JSON json_t *all = lookup_list(creation->client, &sandbox_kind, "/v1/sandboxes", err);
    const json_t *other;
    size_t index;

    json_array_foreach (all, index, other) {
        if (text_equal(json_get_text(other, "name"), name))
            return error_set(err, ERR_CONFLICT, "the name \"%s\" is taken by %s", name,
                             lookup_short_id(json_get_text(other, "id")));
    }
    return all != NULL;
}

static bool resolve_snapshot(Creation *creation, Error **err)
{
    const char *typed = json_get_text(creation->request, "snapshot");
    AUTO_FREE char *id = typed ? lookup_snapshot_id(creation->client, NULL, typed, err) : NULL;

    if (id)
        json_object_set_new(creation->request, "snapshot", json_string(id));
    return id || !typed;
}

static bool send_request(Creation *creation, int prefer_wait, Error **err)
{
    Transfer create = { "POST",
                        "/v1/sandboxes",
                        .body = creation->request,
                        .idempotency_key = creation->key.text,
                        .egress_profiles = creation->egress_profiles,
                        .prefer_wait = prefer_wait };

    creation->was_sent = true;
    creation->accepted = client_call(creation->client, create, err);
    if (creation->accepted)
        creation->id = client_get_id(creation->accepted, "sandbox_id", sandbox_kind.prefix, err);
    return creation->id != NULL;
}

bool creation_run(Creation *creation, Error **err)
{
    creation->key = id_new();
    if (!check_name(creation, err) || !resolve_snapshot(creation, err) ||
        !policy_resolve_secrets(creation->client,
                                json_object_get(creation->request, "network_policy"), err) ||
        !send_request(creation, CLIENT_WAIT_SECONDS, err) ||
        !client_await(creation->client, creation->accepted, deadline_in(CREATE_TIME), err))
        return error_wrap(err, "create a sandbox");
    log_debug("created %s", creation->id);
    return true;
}

bool creation_undo(Creation *creation, Error **err)
{
    interrupt_hold();
    /* A create that was cut short may have arrived. Its key gets the answer, or makes it so. */
    if (creation->was_sent && !creation->accepted && interrupt_signal() &&
        creation->client->may_have_sent)
        send_request(creation, 0, NULL);
    return !creation->id || client_delete_sandbox(creation->client, creation->id, err);
}

void creation_free(Creation *creation)
{
    json_decref(creation->request);
    free(creation->egress_profiles);
    json_decref(creation->accepted);
    *creation = (Creation){ 0 };
}
