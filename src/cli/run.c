#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/attach.h"
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/interrupt.h"
#include "cli/notice.h"
#include "cli/on_demand.h"
#include "cli/terminal.h"

#define CREATE_TIME (15 * MINUTE)

typedef struct {
    Client *client;
    Transfer create;
    json_t *accepted;
    const char *id;
} Sandbox;

/* Bytes that are not UTF-8 cannot travel in JSON, and a repaired argument would be another. */
static json_t *exact_text(const char *text, Error **err)
{
    json_t *value = json_string(text);

    if (!value)
        error_fill(err, ERR_INVALID, "\"%s\" is not UTF-8, which the API requires", text);
    return value;
}

static bool set_text(json_t *object, const char *key, const char *text, Error **err)
{
    AUTO_JSON json_t *name = exact_text(key, err);
    return name && (!text || json_object_set_new(object, key, exact_text(text, err)) == 0);
}

static json_t *command_request(const Settings *settings, Error **err)
{
    AUTO_JSON json_t *request = json_pack("{s[] s{}}", "command", "env");
    AUTO_FREE char *timeout = settings->run.timeout ? duration_format(settings->run.timeout) : NULL;

    for (size_t i = 0; i < settings->operands.count; i++) {
        json_t *word = exact_text(settings->operands.items[i], err);
        if (json_array_append_new(json_object_get(request, "command"), word) < 0)
            return NULL;
    }
    for (size_t i = 0; i < settings->run.env.count; i++) {
        const char *pair = settings->run.env.items[i];
        AUTO_FREE char *key = xstrndup(pair, strcspn(pair, "="));
        if (!set_text(json_object_get(request, "env"), key, pair + strlen(key) + 1, err))
            return NULL;
    }
    bool made = set_text(request, "user", settings->run.user, err) &&
                set_text(request, "cwd", settings->run.cwd, err) &&
                set_text(request, "timeout", timeout, err);
    return made ? TAKE(request) : NULL;
}

static json_t *sandbox_request(const Settings *settings)
{
    json_t *request = json_pack(
        "{so s{so so so} s{ss} ss ss}", "template", json_text(settings->run.template), "resources",
        "vcpu", json_count(settings->run.vcpu), "memory_mib", json_count(settings->run.memory_mib),
        "disk_mib", json_count(settings->run.disk_mib), "metadata", RUN_MARK_KEY, RUN_MARK_VALUE,
        "idle_timeout", RUN_IDLE_TIMEOUT, "idle_action", "delete");

    if (settings->run.runtime)
        json_object_set_new(request, "runtime", json_string(settings->run.runtime));
    return request;
}

static bool request_sandbox(Sandbox *sandbox, Error **err)
{
    sandbox->accepted = client_call(sandbox->client, sandbox->create, err);
    if (sandbox->accepted)
        sandbox->id = client_get_id(sandbox->accepted, "sandbox_id", "sbx_", err);
    return sandbox->id != NULL;
}

static bool create_sandbox(Sandbox *sandbox, Error **err)
{
    if (!request_sandbox(sandbox, err) ||
        !client_await(sandbox->client, sandbox->accepted, deadline_in(CREATE_TIME), err))
        return error_wrap(err, "create a sandbox");
    log_debug("created %s", sandbox->id);
    return true;
}

/* The server may be another's, which was started without --require-kvm. */
static bool check_accelerator(const Connection *connection, const Sandbox *sandbox, Error **err)
{
    const Settings *settings = connection->settings;
    bool wants_kvm = settings->require_kvm &&
                     !text_equal(settings->run.runtime, runtime_names[ENGINE_CONTAINER]);

    if (!wants_kvm && !notice_is_due(connection))
        return true;
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", sandbox->id);
    AUTO_JSON json_t *view = client_call(sandbox->client, (Transfer){ "GET", .url = path }, err);
    const char *accelerator = json_get_text(json_object_get(view, "isolation"), "accelerator");

    if (!view)
        return false;
    if (wants_kvm && !text_equal(accelerator, accelerator_names[ACCELERATOR_KVM]))
        return error_set(err, ERR_PRECONDITION,
                         "--require-kvm is set, but the server does not run guests on KVM");
    if (text_equal(accelerator, accelerator_names[ACCELERATOR_EMULATION]))
        notice_give(connection);
    return true;
}

static bool delete_sandbox(Sandbox *sandbox, Error **err)
{
    interrupt_hold();
    /* A create that was cut short may have arrived. Its key gets the answer, or makes it so. */
    if (!sandbox->accepted && interrupt_signal() && sandbox->client->may_have_sent) {
        sandbox->create.prefer_wait = 0;
        request_sandbox(sandbox, NULL);
    }
    return !sandbox->id || client_delete_sandbox(sandbox->client, sandbox->id, err);
}

static int run_in_sandbox(Connection *connection, const json_t *command)
{
    Client *client = &connection->client;
    AUTO_JSON json_t *request = sandbox_request(connection->settings);
    AUTO_ERROR Error *failure = NULL;
    int status = EXIT_OWN_FAILURE;
    Id key = id_new();
    Sandbox sandbox = {
        .client = client,
        .create = { "POST", "/v1/sandboxes", .body = request, .idempotency_key = key.text,
                    .prefer_wait = CLIENT_WAIT_SECONDS },
    };

    if (create_sandbox(&sandbox, &failure) && check_accelerator(connection, &sandbox, &failure))
        status = attach_run(client, sandbox.id, command, &failure);
    if (failure && !interrupt_signal())
        say("%s", failure->text);
    if (!delete_sandbox(&sandbox, &failure)) {
        say("%s\nThe server deletes it once it has been idle for " RUN_IDLE_TIMEOUT ".",
            failure->text);
        status = status ? status : EXIT_OWN_FAILURE;
    }
    json_decref(sandbox.accepted);
    return status;
}

/* sudo passes every signal on but SIGKILL. */
static void end_with_sudo(void)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/comm", getppid());
    AUTO_BUFFER Buffer name = { 0 };

    if (file_read(AT_FDCWD, path, KIB, &name, NULL) && text_equal(buffer_text(&name), "sudo\n"))
        prctl(PR_SET_PDEATHSIG, SIGTERM);
}

int command_run(const Settings *settings, Error **err)
{
    AUTO_JSON json_t *command = command_request(settings, err);
    int status = EXIT_OWN_FAILURE;
    Connection connection;

    if (!command)
        return EXIT_USAGE;
    if (!interrupt_watch(err))
        return status;
    end_with_sudo();
    if (connection_open(&connection, settings, true, err))
        status = run_in_sandbox(&connection, command);
    connection_close(&connection);
    interrupt_pass_on();
    return status;
}
