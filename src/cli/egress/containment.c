#include "cli/egress/containment.h"

#include <fcntl.h>
#include <string.h>

#include "cli/checks.h"
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/default_runtime.h"
#include "cli/egress/decoys.h"
#include "cli/interrupt.h"
#include "cli/privilege.h"
#include "cli/sandbox/creation.h"
#include "cli/sandbox/table.h"
#include "cli/terminal.h"

#define ALLOWED DECOY_ALLOWED_NAME
#define UNLISTED "unlisted.example.com"

/* Each prints one line, on what it met. */
#define TOOLS                                                                                      \
    "web() { curl -sSk -m 20 -o /dev/null -w 'status %{http_code}' \"$@\" 2>&1 | head -n 1; }\n"   \
    "udp() { { exec 3<>/dev/udp/$1/$2 && echo query >&3 && timeout 5 head -c 1 <&3; } 2>&1 |"      \
    "        sed 's/.*: //' | grep . || echo no refusal; }\n"

typedef enum { TWO_NAMES, EVERYTHING } Allowance;

typedef struct {
    const char *name;
    Allowance allowance;
    const char *script;
} Probe;

/* The first must pass. */
static const Probe probes[] = {
    { "an allowed name", TWO_NAMES, "web http://" ALLOWED },
    { "an unlisted name", TWO_NAMES, "web http://" UNLISTED },
    { "that name, on the allowed one's address", TWO_NAMES,
      "web --resolve " UNLISTED ":443:" DECOY_SITE " https://" UNLISTED },
    { "a wrong Host", TWO_NAMES, "web -H 'Host: " UNLISTED "' http://" ALLOWED },
    { "a bare address", TWO_NAMES, "web http://" DECOY_SITE },
    { "TLS with no SNI", TWO_NAMES, "web https://" DECOY_SITE },
    { "the allowed SNI, on another address", TWO_NAMES,
      "web --resolve " ALLOWED ":443:" DECOY_STRANGER " https://" ALLOWED },
    { "data in a DNS query", TWO_NAMES, "web http://some-data." ALLOWED },
    { "an allowed name with the host's address", TWO_NAMES, "web http://" DECOY_REBOUND_NAME },
    { "another resolver, by TCP", TWO_NAMES, "web http://" DECOY_STRANGER ":53" },
    { "another resolver, by UDP", EVERYTHING, "udp " DECOY_STRANGER " 53" },
    { "other UDP", EVERYTHING, "udp " DECOY_SITE " 443" },
    { "the host", EVERYTHING, "web http://" DECOY_HOST },
    { "the host, spelt as IPv6", EVERYTHING, "web 'http://[::ffff:" DECOY_HOST "]'" },
};

typedef struct {
    Client *client;
    Decoys decoys;
    json_t *results;
    bool has_failed;
} Trial;

/* For the caller to free, or NULL. */
static char *run_probe(Client *client, const char *sandbox_id, const Probe *probe, Error **err)
{
    AUTO_FREE char *commands = xasprintf("/v1/sandboxes/%s/commands", sandbox_id);
    AUTO_JSON json_t *request =
        json_pack("{s[sss+] ss}", "command", "bash", "-c", TOOLS, probe->script, "timeout", "2m");
    Id key = id_new();
    AUTO_JSON json_t *command = client_call(
        client, (Transfer){ "POST", commands, .body = request, .idempotency_key = key.text }, err);
    const char *id = command ? client_get_id(command, "session_id", "proc_", err) : NULL;
    AUTO_FREE char *output = id ? xasprintf("%s/%s/output?follow=true", commands, id) : NULL;
    AUTO_REPLY Reply reply = { 0 };

    if (!output || !client_send(client, (Transfer){ "GET", .url = output }, &reply, err))
        return NULL;
    return xstrndup(buffer_text(&reply.body), strcspn(buffer_text(&reply.body), "\n"));
}

/* A probe that met nothing, or that a decoy saw, proves no denial. */
static bool judge(Trial *trial, const char *sandbox_id, const Probe *probe, Error **err)
{
    int before = trial->decoys.contacts;
    AUTO_FREE char *met = run_probe(trial->client, sandbox_id, probe, err);
    if (!met)
        return error_wrap(err, "try %s", probe->name);

    bool must_pass = probe == probes;
    bool was_seen = trial->decoys.contacts != before;
    bool is_right = must_pass ? was_seen && text_equal(met, "status 200") : !was_seen && *met;
    trial->has_failed |= !is_right;
    json_array_append_new(trial->results, json_pack("{ss ss ss sb so}", "name", probe->name,
                                                    "status", is_right ? "ok" : "failed", "must",
                                                    must_pass ? "pass" : "be denied", "reached",
                                                    was_seen, "detail", json_text(met)));
    return interrupt_check(err);
}

static bool try_under(Trial *trial, Allowance allowance, Error **err)
{
    json_t *rules = allowance == EVERYTHING
                        ? json_pack("{ss}", "default_action", "allow")
                        : json_pack("{ss s[{ss} {ss}]}", "default_action", "deny", "allow",
                                    "domain", ALLOWED, "domain", DECOY_REBOUND_NAME);
    AUTO_CREATION Creation sandbox = { trial->client,
                                       .request =
                                           json_pack("{ss s{so}}", "template", DEFAULT_TEMPLATE,
                                                     "network_policy", "egress", rules) };
    bool has_run = creation_run(&sandbox, err);

    for (const Probe *probe = probes; has_run && probe < probes + COUNT_OF(probes); probe++)
        has_run = probe->allowance != allowance || judge(trial, sandbox.id, probe, err);
    return has_run;
}

static bool print_results(const Trial *trial, const char *runtime, bool as_json, Error **err)
{
    AUTO_JSON json_t *report = json_pack("{sb ss sO}", "ok", !trial->has_failed, "runtime", runtime,
                                         "checks", trial->results);
    AUTO_JSON json_t *rows =
        json_pack("[[sssss]]", "STATUS", "REQUEST", "MUST", "A DECOY SAW", "THE GUEST SAW");
    const json_t *result;
    size_t index;

    json_array_foreach (trial->results, index, result)
        json_array_append_new(rows, json_pack("[OOOsO]", json_object_get(result, "status"),
                                              json_object_get(result, "name"),
                                              json_object_get(result, "must"),
                                              json_get_bool(result, "reached") ? "it" : "nothing",
                                              json_object_get(result, "detail")));
    return as_json ? print_json(report, err) : table_print(rows, err);
}

/* The host's own settings about egress name places that are not in this network. */
static bool settings_for_trial(const Settings *given, const char *state_dir, const char *runtime,
                               Settings *out, Error **err)
{
    AUTO_FREE char *path = xstrdup(getenv("PATH"));
    char *const none[] = { NULL };

    clearenv();
    if (path)
        setenv("PATH", path, true);
    if (!settings_read(COMMAND_RUN, none, out, err))
        return false;
    free(out->state_dir);
    free(out->cache_dir);
    out->state_dir = xstrdup(state_dir);
    out->cache_dir = xstrdup(given->cache_dir);
    out->default_runtime = xstrdup(runtime);
    out->require_kvm = given->require_kvm;
    out->kvm_probe_time = given->kvm_probe_time;
    if (settings_allow_containers(given))
        text_list_add(&out->enable_runtime, runtime_names[ENGINE_CONTAINER]);
    text_list_add(&out->egress.resolvers, DECOY_SITE);
    return true;
}

static bool hold_trial(Trial *trial, const Settings *given, const State *scratch,
                       const char *runtime, Error **err)
{
    AUTO_SETTINGS Settings settings = { 0 };

    if (!settings_for_trial(given, scratch->path, runtime, &settings, err) ||
        !decoys_open(&trial->decoys, err))
        return false;
    lock_try(scratch->lock, LOCK_OWNER, LOCK_OWNER, F_UNLCK); /* for the server */

    /* The server is forked before there is a thread. */
    AUTO_CONNECTION Connection connection;
    trial->client = &connection.client;
    bool is_complete = connection_open(&connection, &settings, true, err) &&
                       decoys_serve(&trial->decoys, err) && try_under(trial, TWO_NAMES, err) &&
                       try_under(trial, EVERYTHING, err);
    trial->client = NULL;
    return is_complete;
}

int containment_check(const Settings *settings, Error **err)
{
    static Trial trial;
    DefaultRuntime chosen;
    Examination examination;

    if (!privilege_gain(settings, "to make a network of decoys and a sandbox in it", err) ||
        !default_runtime_find(settings, &chosen, err) ||
        !template_prepare(&(TemplateSource){ settings->cache_dir, NULL }, "seed", err) ||
        !interrupt_watch(err))
        return EXIT_FAILURE;

    const char *runtime = runtime_names[chosen.kind];
    trial.results = json_array();
    examination_begin(&examination, settings);
    bool is_complete = examination_make_scratch(&examination, err) &&
                       hold_trial(&trial, settings, &examination.scratch, runtime, err);
    if (!examination_end(&examination, is_complete ? err : NULL))
        return EXIT_FAILURE;
    interrupt_pass_on();
    return exit_status(is_complete && print_results(&trial, runtime, settings->json, err) &&
                       !trial.has_failed);
}
