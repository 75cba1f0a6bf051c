/* What a sandbox counts for. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "sandbox/quota/inside.h"

/* Output counts in steps, so that most commands need no write. */
#define OUTPUT_STEP (64 * KIB)

static Payer payer_of(const SandboxRecord *record)
{
    /* A build's sandboxes are bounded by --builds. */
    return id_is_set(record->builds_for) ? (Payer){ 0 }
                                         : (Payer){ record->org_id, record->user_id };
}

/* All that it could come to store, since neither a guest's write nor a suspend can be refused. */
static Amounts amounts_for(const SandboxRecord *record, bool is_resident, int64_t vcpus,
                           int64_t memory_mib)
{
    return (Amounts){ { [RESOURCE_SANDBOXES] = 1,
                        [RESOURCE_VCPUS] = is_resident ? vcpus : 0,
                        [RESOURCE_MEMORY_MIB] = is_resident ? memory_mib : 0,
                        [RESOURCE_STORED_BYTES] = (record->disk_mib + memory_mib) * MIB } };
}

static bool charge(const Sandbox *sandbox, Amounts amounts, ChargeMode mode, Error **err)
{
    if (amounts.of[RESOURCE_SANDBOXES])
        amounts.of[RESOURCE_STORED_BYTES] += sandbox->output_bytes / OUTPUT_STEP * OUTPUT_STEP;
    return ledger_charge(sandbox->service->db, sandbox->id, payer_of(&sandbox->record), amounts,
                         mode, clock_wall(), err);
}

static bool recharge(Sandbox *sandbox, Amounts wanted, ChargeMode mode, Error **err)
{
    if (sandbox->is_charged && memcmp(&wanted, &sandbox->charged, sizeof wanted) == 0)
        return true;
    if (!charge(sandbox, wanted, mode, err))
        return false;
    sandbox->charged = wanted;
    sandbox->is_charged = true;
    return true;
}

bool charge_sandbox(Sandbox *sandbox, bool is_resident, int64_t vcpus, int64_t memory_mib,
                    Error **err)
{
    Amounts wanted = amounts_for(&sandbox->record, is_resident, vcpus, memory_mib);

    /* A rollback may fail and leave the larger machine, so nothing is given back yet. */
    for (Resource each = 0; sandbox->machine && each < RESOURCE_COUNT; each++)
        wanted.of[each] = MAX_OF(wanted.of[each], sandbox->charged.of[each]);
    return recharge(sandbox, wanted, CHARGE_WITHIN, err);
}

void charge_cancel(Service *service, Id child, Payer payer)
{
    while (
        !ledger_charge(service->db, child, payer, (Amounts){ 0 }, CHARGE_UNDO, clock_wall(), NULL))
        clock_sleep(200 * MILLISECOND); /* the disk is full */
}

/* It keeps its share on the way to another node, so that no quota stands against its return. */
static bool is_being_moved(const Sandbox *sandbox)
{
    for (const Operation *each = sandbox->queue; each; each = each->next) {
        const OperationRecord *step = &each->record;
        if (step->origin == ORIGIN_DRAIN && !step->completed_at &&
            (step->action == ACTION_WAKE || step->action == ACTION_START))
            return true;
    }
    return false;
}

bool charge_settle(Sandbox *sandbox, Error **err)
{
    const SandboxRecord *record = &sandbox->record;
    bool is_resident =
        record->state == SANDBOX_CREATING || id_is_set(record->machine) || is_being_moved(sandbox);
    Amounts amounts = amounts_for(record, is_resident, record->vcpus, record->memory_mib);

    if (!is_resident && !id_is_set(record->disk) && !id_is_set(record->suspension))
        amounts.of[RESOURCE_STORED_BYTES] = 0;
    return recharge(sandbox, record->state == SANDBOX_DELETED ? (Amounts){ 0 } : amounts,
                    CHARGE_ANYWAY, err);
}

static bool foresee_fork(const Sandbox *parent, const OperationRecord *fork, Error **err)
{
    const SandboxRecord *record = &parent->record;
    Amounts children = amounts_for(record, true, record->vcpus, record->memory_mib);
    Payer payer = { record->org_id, fork->user_id };

    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        children.of[each] *= (int64_t)json_array_size(fork->children);
    return ledger_charge(parent->service->db, (Id){ 0 }, payer, children, CHARGE_TRY, 0, err);
}

bool charge_foresee(const Sandbox *sandbox, const OperationRecord *operation, Error **err)
{
    const SandboxRecord *record = &sandbox->record;
    Action action = operation->action;
    bool wakes =
        record->state == SANDBOX_SUSPENDED && (action == ACTION_WAKE || action == ACTION_RESTORE);
    bool starts = record->state == SANDBOX_STOPPED && action == ACTION_START;

    if (action == ACTION_FORK)
        return foresee_fork(sandbox, operation, err);
    /* What is queued may change the answer. */
    if (sandbox->queue || !(wakes || starts))
        return true;
    int64_t vcpus = starts && record->asked_vcpus ? record->asked_vcpus : record->vcpus;
    return charge(sandbox, amounts_for(record, true, vcpus, record->memory_mib), CHARGE_TRY, err);
}

/* Its oldest part may be a hole, and a file system may allocate ahead. */
static int64_t journal_bytes(const struct stat *status)
{
    return MIN_OF((int64_t)status->st_size, (int64_t)status->st_blocks * 512);
}

void charge_output(Sandbox *sandbox, const Command *ended)
{
    struct stat status;

    if (ended->journal.fd < 0 || fstat(ended->journal.fd, &status) < 0)
        return;
    int64_t steps = sandbox->output_bytes / OUTPUT_STEP;
    sandbox->output_bytes += journal_bytes(&status);
    if (sandbox->is_charged && sandbox->output_bytes / OUTPUT_STEP > steps)
        charge(sandbox, sandbox->charged, CHARGE_ANYWAY, NULL);
}

static bool is_running(const Sandbox *sandbox, Id id)
{
    const Command *command = sandbox->commands;

    while (command && !id_equal(command->record.id, id))
        command = command->next;
    return command != NULL;
}

void charge_kept_output(Sandbox *sandbox)
{
    AUTO_CLOSE int dir =
        file_open(sandbox->service->journals_dir, sandbox->id.text, O_RDONLY | O_DIRECTORY, NULL);
    AUTO_NAMES char **names = dir < 0 ? NULL : dir_list(dir, ".", NULL);
    int64_t bytes = 0;
    struct stat status;

    for (char **name = names; name && *name; name++) {
        if (!is_running(sandbox, id_of(*name)) && fstatat(dir, *name, &status, 0) == 0)
            bytes += journal_bytes(&status);
    }
    sandbox->output_bytes = bytes;
    sandbox->is_charged = false;
}

bool charge_allows_command(const Sandbox *sandbox, Error **err)
{
    Service *service = sandbox->service;
    Payer payer = payer_of(&sandbox->record);
    Amounts a_byte = { { [RESOURCE_STORED_BYTES] = 1 } };

    if (quota_lately(service, payer.org_id).most.of[RESOURCE_STORED_BYTES] == UNLIMITED &&
        quota_lately(service, payer.user_id).most.of[RESOURCE_STORED_BYTES] == UNLIMITED)
        return true;
    return ledger_charge(service->db, (Id){ 0 }, payer, a_byte, CHARGE_TRY, 0, err) ||
           error_wrap(err, "no room to keep a command's output");
}
