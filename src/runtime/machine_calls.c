/* Asking things of a machine's agent, while a full host disk may keep it from answering. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "runtime/disk.h"
#include "runtime/disk_pace.h"
#include "runtime/machine.h"

#define CALL_TIME (2 * MINUTE)
#define TRUST_TIME (30 * SECOND)
#define HELD_CHECK_INTERVAL (100 * MILLISECOND)
/* A guest whose disk is stalled still answers whatever does not need that. */
#define STALLED_CALL_TIME (2 * SECOND)
/* A guest that resets its vsock tells nobody. Only sending shows that the connection is gone. */
#define NUDGE_INTERVAL (2 * SECOND)

/* Lets a guest that a full disk holds go on, or says why it cannot. */
static bool keep_going(Machine *machine, int64_t waited, Error **err)
{
    if (machine->ops->waits_for_space(machine))
        return disk_volume_make_extra_room(machine->runtime, machine->wanted_room, err) &&
               machine_thaw(machine, err);
    disk_pace_apply(machine, NULL);
    return !machine->disk_rate.is_stalled || waited < STALLED_CALL_TIME ||
           disk_volume_make_room(machine->runtime, err);
}

static bool await_call(Machine *machine, LinkCall *call, int64_t deadline, Error **err)
{
    int64_t start = clock_monotonic();
    int64_t nudge_at = start + NUDGE_INTERVAL;

    while (clock_monotonic() < deadline && !patience_has_ended(machine->patience) &&
           !guest_link_has_outcome(call, deadline_in(HELD_CHECK_INTERVAL))) {
        if (!keep_going(machine, clock_monotonic() - start, err)) {
            guest_link_await(call, 0, NULL);
            return false;
        }
        if (clock_monotonic() >= nudge_at) {
            guest_link_set_clock(call->link);
            nudge_at = deadline_in(NUDGE_INTERVAL);
        }
    }
    return guest_link_await(call, 0, err);
}

bool machine_call_until(Machine *machine, LinkMessage request, int64_t deadline, Error **err)
{
    LinkCall call;
    guest_link_submit(machine->link, request, &call);
    return await_call(machine, &call, deadline, err);
}

bool machine_call(Machine *machine, LinkMessage request, Error **err)
{
    return machine_call_until(machine, request, deadline_in(CALL_TIME), err);
}

bool machine_renew_until(Machine *machine, const char *hostname, int64_t deadline, Error **err)
{
    uint8_t entropy[LINK_ENTROPY_SIZE];
    LinkMessage request = { .type = LINK_RENEW,
                            .data = { entropy, sizeof entropy },
                            .text = bytes_of_text(hostname) };

    random_fill(entropy, sizeof entropy);
    return machine_call_until(machine, request, deadline, err);
}

bool machine_renew(Machine *machine, const char *hostname, Error **err)
{
    const size_t random_digits = 12;

    if (hostname)
        text_copy(machine->hostname, sizeof machine->hostname, hostname);
    else
        snprintf(machine->hostname, sizeof machine->hostname, "berth-%s",
                 machine->id.text + strlen(machine->id.text) - random_digits);
    return machine_renew_until(machine, machine->hostname, deadline_in(CALL_TIME), err) ||
           error_wrap(err, "renew the guest's identity");
}

bool machine_trust(Machine *machine, Bytes pem, Error **err)
{
    LinkMessage request = { .type = LINK_TRUST, .data = pem };

    machine->has_trust =
        machine->has_trust || machine_call_until(machine, request, deadline_in(TRUST_TIME), err);
    return machine->has_trust;
}

bool machine_run(Machine *machine, LinkMessage start, int64_t deadline, Error **err)
{
    LinkCall call;

    guest_link_submit(machine->link, start, &call);
    bool has_run = await_call(machine, &call, deadline, err);
    guest_link_send(machine->link, &(LinkMessage){ .type = LINK_RELEASE, .process = call.request });
    if (!has_run && call.answered && err)
        (*err)->kind = call.was_not_found ? ERR_NOT_FOUND : ERR_PRECONDITION;
    return has_run;
}

static bool was_answered(const Error *failure)
{
    return failure->kind == ERR_NOT_FOUND || failure->kind == ERR_PRECONDITION;
}

bool machine_warm(Machine *machine, const char *user, const Bytes commands[], Error **err)
{
    for (const Bytes *argv = commands; argv->len; argv++) {
        LinkMessage start = { .type = LINK_START, .user = bytes_of_text(user), .argv = *argv };
        AUTO_ERROR Error *failure = NULL;
        /* A template need not have the program, but its guest has to answer. */
        if (!machine_run(machine, start, deadline_in(CALL_TIME), &failure) &&
            !was_answered(failure))
            return error_move(err, &failure) || error_wrap(err, "warm the guest");
    }
    return true;
}

bool machine_run_script(Machine *machine, const char *script, int64_t timeout, Error **err)
{
    AUTO_BUFFER Buffer argv = { 0 };
    AUTO_ERROR Error *failure = NULL;

    buffer_printf(&argv, "sh%c-c%cexec >/dev/null 2>&1\n%s%c", 0, 0, script, 0);
    LinkMessage start = { .type = LINK_START,
                          .time = (uint64_t)timeout,
                          .user = bytes_of_text("0"),
                          .argv = buffer_bytes(&argv) };
    /* An image without a shell has none of the tools that a script could set up. */
    if (machine_run(machine, start, deadline_in(CALL_TIME), &failure) ||
        failure->kind == ERR_NOT_FOUND)
        return true;
    return was_answered(failure)
               ? error_set(err, ERR_PRECONDITION,
                           "`sh` could not run it, or it did not end with status 0")
               : error_move(err, &failure);
}

bool machine_flush(Machine *machine, bool before_memory_snapshot, int64_t deadline, Error **err)
{
    const Hardware *hardware = &machine->hardware;
    LinkCall flush;

    guest_link_submit(machine->link, (LinkMessage){ .type = LINK_FLUSH }, &flush);
    /* The guest does this while it waits for its disk. It only saves time, so it may get lost. */
    if (before_memory_snapshot && hardware->accelerator == ACCELERATOR_EMULATION &&
        hardware->vcpus > 1)
        guest_link_send(machine->link, &(LinkMessage){ .type = LINK_PRIME });
    return await_call(machine, &flush, deadline, err);
}

static bool can_go_on(Machine *machine)
{
    return machine->ops->waits_for_space(machine) && !machine->frozen &&
           disk_volume_room(machine->runtime) >= DISK_LEAST_ROOM + machine->wanted_room;
}

bool machine_wants_tending(Machine *machine)
{
    return can_go_on(machine) || (!machine->frozen && disk_pace_is_stale(machine));
}

void machine_tend(Machine *machine)
{
    if (can_go_on(machine))
        machine_thaw(machine, NULL);
    else if (!machine->frozen)
        disk_pace_apply(machine, NULL);
}
