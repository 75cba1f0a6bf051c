/* A template's start command, and the check that it is ready. */
#include "sandbox/egress/inside.h"
#include "sandbox/relay.h"
#include "sandbox/templates/inside.h"

#define FIRST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE (500 * MILLISECOND)

bool template_has_start(const Template *template)
{
    return json_object_get(template->manifest, "start") != NULL;
}

static bool run(Machine *machine, LinkMessage how, const json_t *words, int64_t deadline,
                Error **err)
{
    AUTO_BUFFER Buffer argv = { 0 };

    relay_add_words(&argv, words);
    how.argv = buffer_bytes(&argv);
    return machine_run(machine, how, deadline, err);
}

static bool await_ready(const Service *service, Machine *machine, LinkMessage how,
                        const json_t *start, Error **err)
{
    int64_t timeout = json_get_int(start, "timeout");
    int64_t deadline = deadline_in(timeout);

    how.number = LINK_INPUT_PROBE;
    for (int64_t pause = FIRST_PAUSE;; pause = MIN_OF(pause + pause / 2, LONGEST_PAUSE)) {
        AUTO_ERROR Error *failure = NULL;
        how.time = (uint64_t)MAX_OF(deadline - clock_monotonic(), SECOND);
        if (run(machine, how, json_object_get(start, "ready"), deadline + MINUTE, &failure))
            return true;
        if (failure->kind == ERR_UNAVAILABLE || failure->kind == ERR_NOT_FOUND ||
            service->stopping || patience_has_ended(machine->patience))
            return error_move(err, &failure) || error_wrap(err, "the readiness check");
        if (clock_monotonic() >= deadline)
            return error_set(err, ERR_PRECONDITION,
                             "the readiness check did not pass within %g s; of the start command's "
                             "output, %s",
                             (double)timeout / SECOND, failure->text);
        clock_sleep(pause);
    }
}

static bool start_and_await(Service *service, const Template *template,
                            const SandboxRecord *network, Machine *machine, Error **err)
{
    const json_t *start = json_object_get(template->manifest, "start");
    AUTO_JSON json_t *for_egress = egress_environment(service, network);
    AUTO_BUFFER Buffer env = { 0 };

    relay_add_variables(&env, template->env);
    relay_add_variables(&env, for_egress);
    LinkMessage how = { .type = LINK_START,
                        .user = bytes_of_text(template->user),
                        .cwd = bytes_of_text(template->workdir ?: ""),
                        .env = buffer_bytes(&env),
                        .number = LINK_INPUT_DETACHED };
    if (!run(machine, how, json_object_get(start, "command"), deadline_in(2 * MINUTE), err))
        return error_wrap(err, "the start command");
    return !json_object_get(start, "ready") || await_ready(service, machine, how, start, err);
}

bool template_start(Service *service, const Shape *shape, const SandboxRecord *sandbox,
                    Machine *machine, Error **err)
{
    const Template *template = shape->template;
    AUTO_SANDBOX_RECORD SandboxRecord own = { .id = id_new(),
                                              .org_id = json_get_id(template->manifest, "org_id") };
    const SandboxRecord *network = sandbox ? sandbox : &own;

    defaults_apply(service, template, &own);
    if (!egress_furnish(service, &own, NULL, err) ||
        !egress_lend_to_machine(service, network, machine, err))
        return false;
    machine->patience = shape->patience;
    bool is_ready = start_and_await(service, template, network, machine, err);
    machine->patience = (Patience){ 0 };
    egress_take_back(service, network, machine);
    /* It is the template's doing, and no fault of the host. */
    if (!is_ready && err && (*err)->kind != ERR_UNAVAILABLE)
        (*err)->kind = ERR_PRECONDITION;
    return is_ready;
}
