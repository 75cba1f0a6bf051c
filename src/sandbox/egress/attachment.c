/* Keeps the gateway and the guests in step with the records. */
#include "base/log.h"
#include "link/guest_network.h"
#include "sandbox/egress/inside.h"
#include "sandbox/steps.h"
#include "store/seal.h"

#define AUTHORITY "egress-authority"
#define SETUP_TIME MINUTE
#define CLOSING_TIME (5 * SECOND)

/* Guests keep trusting it across suspends and snapshots, so it is kept. */
static bool read_or_make_authority(Service *service, const Secret *key, Buffer *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT value FROM secrets WHERE name = ?", DB_TEXT(AUTHORITY));
    const char *stored = json_get_text(json_array_get(rows, 0), "value");
    AUTO_ERROR Error *failure = NULL;

    if (!rows)
        return false;
    if (stored && unseal(key, AUTHORITY, stored, out, &failure))
        return true;
    if (stored)
        log_warning("the authority that intercepts TLS is replaced, since %s; so are local secrets "
                    "unreadable until the earlier seal key is back",
                    failure->text);
    if (!gateway_authority_new(out, err))
        return false;

    AUTO_FREE char *sealed = seal(key, AUTHORITY, buffer_bytes(out));
    if (!db_run(service->db, &failure,
                "INSERT INTO secrets (name, value) VALUES (?1, ?2) "
                "ON CONFLICT (name) DO UPDATE SET value = ?2",
                DB_TEXT(AUTHORITY), DB_TEXT(sealed)))
        log_warning("keep the authority that intercepts TLS: %s", failure->text);
    return true;
}

/* Nodes that start together must end up with one. */
static bool provide_authority(Service *service, const Secret *key, Buffer *out, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);

    if (!transaction || !db_lock(service->db, AUTHORITY, err) ||
        !read_or_make_authority(service, key, out, err))
        return false;
    /* A single host starts on a full disk too. */
    return db_commit(&transaction, service->membership ? err : NULL) || !service->membership;
}

bool egress_open(Service *service, const EgressConfig *config, Error **err)
{
    Egress *egress = service->egress = xcalloc(1, sizeof *egress);
    GatewayConfig gateway = config->gateway;
    AUTO_BUFFER Buffer authority = { 0 };

    *egress = (Egress){
        .config = config,
        .change_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .profiles = json_incref(config->profiles),
        .ceilings = json_object(),
        .fetched = json_object(),
    };
    if (!egress_load_ceilings(service, err) ||
        !provide_authority(service, &config->seal_key, &authority, err) ||
        !gateway_authority_certificate(buffer_bytes(&authority), &egress->trusted, err))
        return false;
    buffer_add(&egress->trusted, gateway.extra_roots.data, gateway.extra_roots.len);
    gateway.authority = buffer_bytes(&authority);
    gateway.on_events = egress_store_events;
    gateway.context = service;
    egress->gateway = gateway_open(&gateway, err);
    return egress->gateway && values_start(service, err);
}

void egress_close(Service *service)
{
    gateway_close(service->egress->gateway);
}

/* A site's mirror may have a certificate of the operator's authority. */
static bool needs_trust(const Egress *egress, const SandboxRecord *record)
{
    return egress->config->gateway.extra_roots.len ||
           egress_policy_intercepts(record->network_policy);
}

void egress_prepare(Sandbox *sandbox, Machine *machine)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    const Egress *egress = sandbox->service->egress;
    AUTO_ERROR Error *failure = NULL;

    if (!machine || machine->frozen || !needs_trust(egress, &record))
        return;
    values_fetch(sandbox->service, sandbox_record_owner(&record), record.network_policy);
    if (!machine_trust(machine, buffer_bytes(&egress->trusted), &failure))
        log_warning("sandbox %s: install the gateway's authority: %s", sandbox->id.text,
                    failure->text);
}

bool egress_set_up(Sandbox *sandbox, Machine *machine, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    const char *name;
    json_t *profile;

    json_object_foreach (record.egress_profiles, name, profile) {
        const char *script = json_get_text(profile, "setup");
        if (script && !machine_run_script(machine, script, SETUP_TIME, err))
            return error_wrap(err, "the setup of the egress profile %s", name);
    }
    return true;
}

void egress_attach(Sandbox *sandbox)
{
    Gateway *gateway = sandbox->service->egress->gateway;
    Machine *machine = sandbox->machine;
    LOCK_SCOPE(&sandbox->lock);

    if (!machine) {
        gateway_detach(gateway, sandbox->id);
        return;
    }
    AUTO_JSON json_t *policy = egress_effective(sandbox->service, &sandbox->record, true);
    gateway_attach(gateway, sandbox->id, machine->id, &machine->network, policy);
}

void egress_lend(Service *service, const SandboxRecord *record, Id jail, FdList *sockets)
{
    values_fetch(service, sandbox_record_owner(record), record->network_policy);
    AUTO_JSON json_t *policy = egress_effective(service, record, true);
    gateway_attach(service->egress->gateway, record->id, jail, sockets, policy);
}

bool egress_lend_to_machine(Service *service, const SandboxRecord *record, Machine *machine,
                            Error **err)
{
    const Egress *egress = service->egress;

    if (needs_trust(egress, record) && !machine_trust(machine, buffer_bytes(&egress->trusted), err))
        return false;
    egress_lend(service, record, machine->id, &machine->network);
    return true;
}

void egress_take_back(Service *service, const SandboxRecord *record, Machine *machine)
{
    int64_t deadline = deadline_in(CLOSING_TIME);

    gateway_detach(service->egress->gateway, record->id);
    /* The gateway closes the old sockets once their last connection has ended. */
    while (!machine_open_network(machine, NULL) && !machine_has_exited(machine) &&
           clock_monotonic() < deadline)
        clock_sleep(MILLISECOND);
}

void egress_refresh(Sandbox *sandbox)
{
    if (!id_is_set(sandbox->record.machine))
        return;
    AUTO_JSON json_t *policy = egress_effective(sandbox->service, &sandbox->record, true);
    gateway_update(sandbox->service->egress->gateway, sandbox->id, policy);
}

json_t *egress_environment(const Service *service, const SandboxRecord *record)
{
    /* For the programs that bring authorities of their own. */
    json_t *variables =
        needs_trust(service->egress, record)
            ? json_pack("{ss ss ss ss}", "SSL_CERT_FILE", TRUST_BUNDLE, "REQUESTS_CA_BUNDLE",
                        TRUST_BUNDLE, "PIP_CERT", TRUST_BUNDLE, "NODE_EXTRA_CA_CERTS", TRUST_OWN)
            : json_object();
    const char *name;
    json_t *profile;

    json_object_foreach (record->egress_profiles, name, profile)
        json_object_update(variables, json_object_get(profile, "env"));
    return variables;
}

GatewayStats egress_stats(Service *service, Id sandbox_id)
{
    return gateway_stats(service->egress->gateway, sandbox_id);
}
