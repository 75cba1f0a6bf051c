#include "cli/one_off.h"

#include <fcntl.h>
#include <sys/prctl.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/copy/run_files.h"
#include "cli/egress/events.h"
#include "cli/egress/policy.h"
#include "cli/interrupt.h"
#include "cli/notice.h"
#include "cli/on_demand.h"
#include "cli/process/process.h"
#include "cli/sandbox/requests.h"
#include "cli/template/names.h"
#include "cli/terminal.h"

static json_t *sandbox_request(const Settings *settings, Error **err)
{
    json_t *request = request_for_sandbox(settings, err);

    if (request && !settings->run.keep) {
        json_object_set_new(json_object_get(request, "metadata"), RUN_MARK_KEY,
                            json_string(RUN_MARK_VALUE));
        json_object_set_new(request, "idle_timeout", json_string(RUN_IDLE_TIMEOUT));
        json_object_set_new(request, "idle_action", json_string("delete"));
    }
    return request;
}

/* The server may be another's, which was started without --require-kvm. */
static bool check_accelerator(const Connection *connection, const Creation *sandbox, Error **err)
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

/* The command's own failure says more than one of ours that follows it. */
static int note_failure(int status, Error **failure)
{
    if (*failure && !interrupt_signal())
        say("%s", (*failure)->text);
    error_clear(failure);
    return status ? status : EXIT_OWN_FAILURE;
}

/* The outputs of a command that failed are fetched too: they may tell why. */
static int work_in(const Creation *sandbox, const Settings *settings, const OneOff *work)
{
    AUTO_ERROR Error *failure = NULL;
    bool exited = false;

    if (!run_files_send(sandbox->client, settings, sandbox->id, &failure))
        return note_failure(0, &failure);
    int status = work->perform(sandbox, settings, work->context, &exited, &failure);
    if (failure)
        note_failure(status, &failure);
    if (exited && status && !interrupt_signal())
        network_events_explain(sandbox->client, sandbox->id);
    if (exited && !interrupt_signal() &&
        !run_files_fetch(sandbox->client, settings, sandbox->id, &failure))
        return note_failure(status, &failure);
    return status;
}

static int run_in_sandbox(Connection *connection, Creation *sandbox, const OneOff *work)
{
    const Settings *settings = connection->settings;
    AUTO_ERROR Error *failure = NULL;

    sandbox->client = &connection->client;
    bool is_ready = template_for_image(sandbox->client, settings, sandbox->request, &failure) &&
                    (!work->prepare || work->prepare(sandbox, work->context, &failure)) &&
                    creation_run(sandbox, &failure) &&
                    check_accelerator(connection, sandbox, &failure);
    int status = is_ready ? work_in(sandbox, settings, work) : note_failure(0, &failure);

    interrupt_hold();
    if (is_ready && settings->run.keep) {
        say("kept %s%s", sandbox->id,
            connection->client.endpoint.on_demand ? "; start `berth serve` to reach it" : "");
    } else if (!creation_undo(sandbox, &failure)) {
        say("%s%s", failure->text,
            settings->run.keep
                ? ""
                : "\nThe server deletes it once it has been idle for " RUN_IDLE_TIMEOUT ".");
        error_clear(&failure);
        status = status ? status : EXIT_OWN_FAILURE;
    }
    if (sandbox->id && !run_files_record(sandbox->client, settings, sandbox->id, &failure))
        return note_failure(status, &failure);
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

int one_off_run(const Settings *settings, const OneOff *work, Error **err)
{
    AUTO_CREATION Creation sandbox = { .request = sandbox_request(settings, err),
                                       .egress_profiles = profiles_from_flags(settings) };
    int status = EXIT_OWN_FAILURE;
    Connection connection;

    if (!sandbox.request || !run_files_check_flags(settings, err))
        return EXIT_USAGE;
    if (!interrupt_watch(err) || !run_files_check_host(settings, err))
        return status;
    end_with_sudo();
    if (connection_open(&connection, settings, true, err))
        status = run_in_sandbox(&connection, &sandbox, work);
    connection_close(&connection);
    interrupt_pass_on();
    return status;
}
