/* The state machine. What this table omits is refused. */
#include "sandbox/steps.h"

#define IN(state) (1U << SANDBOX_##state)
#define RESIDENT (IN(RUNNING) | IN(PAUSED))
#define SETTLED (RESIDENT | IN(SUSPENDED) | IN(STOPPED) | IN(FAILED))

/* Not a state: the sandbox goes on showing the one that it is in. */
#define UNCHANGED SANDBOX_DELETED

typedef bool Condition(const SandboxRecord *sandbox, const OperationRecord *operation);

static bool has_disk(const SandboxRecord *sandbox, const OperationRecord *operation)
{
    (void)operation;
    return id_is_set(sandbox->disk);
}

static bool was_rolled_back(const SandboxRecord *sandbox, const OperationRecord *operation)
{
    (void)operation;
    return sandbox->rolled_back;
}

static bool may_drop_memory(const SandboxRecord *sandbox, const OperationRecord *operation)
{
    (void)sandbox;
    return operation->origin == ORIGIN_POLICY || operation->drops_memory;
}

static bool was_interrupted(const SandboxRecord *sandbox, const OperationRecord *operation)
{
    (void)sandbox;
    return operation->was_interrupted;
}

static const struct {
    Action action;
    unsigned from;
    SandboxState passing;
    Step *run;
    Condition *only_if;
} rules[] = {
    { ACTION_CREATE, IN(CREATING), UNCHANGED, step_create, NULL },
    { ACTION_PAUSE, IN(RUNNING), SANDBOX_PAUSING, step_pause, NULL },
    { ACTION_PAUSE, IN(PAUSED), UNCHANGED, NULL, NULL },
    { ACTION_RESUME, IN(PAUSED), SANDBOX_RESUMING, step_resume, NULL },
    { ACTION_RESUME, IN(RUNNING), UNCHANGED, NULL, NULL },
    { ACTION_SUSPEND, RESIDENT, SANDBOX_SUSPENDING, step_suspend, NULL },
    { ACTION_SUSPEND, IN(SUSPENDED), UNCHANGED, NULL, NULL },
    { ACTION_RESTORE, IN(SUSPENDED), SANDBOX_RESTORING, step_restore, NULL },
    { ACTION_RESTORE, IN(RUNNING), UNCHANGED, NULL, NULL },
    { ACTION_WAKE, IN(PAUSED), SANDBOX_RESUMING, step_resume, NULL },
    { ACTION_WAKE, IN(SUSPENDED), SANDBOX_RESTORING, step_restore, NULL },
    { ACTION_WAKE, IN(RUNNING), UNCHANGED, NULL, NULL },
    { ACTION_STOP, RESIDENT, SANDBOX_STOPPING, step_stop, NULL },
    { ACTION_STOP, IN(SUSPENDED), SANDBOX_STOPPING, step_stop, may_drop_memory },
    { ACTION_STOP, IN(STOPPED), UNCHANGED, NULL, NULL },
    { ACTION_KILL, RESIDENT, SANDBOX_STOPPING, step_kill, NULL },
    { ACTION_KILL, IN(STOPPED), UNCHANGED, NULL, NULL },
    { ACTION_START, IN(STOPPED) | IN(FAILED), SANDBOX_STARTING, step_start, has_disk },
    { ACTION_START, IN(SUSPENDED), SANDBOX_RESTORING, step_restore, was_rolled_back },
    { ACTION_START, IN(RUNNING), UNCHANGED, NULL, NULL },
    { ACTION_CHECKPOINT, RESIDENT | IN(SUSPENDED), UNCHANGED, step_checkpoint, NULL },
    { ACTION_CHECKPOINT, IN(STOPPED) | IN(FAILED), UNCHANGED, step_checkpoint, has_disk },
    { ACTION_ROLLBACK, SETTLED, SANDBOX_RESTORING, step_rollback, NULL },
    { ACTION_FORK, RESIDENT | IN(SUSPENDED), UNCHANGED, step_fork, NULL },
    { ACTION_FORK, IN(STOPPED) | IN(FAILED), UNCHANGED, step_fork, was_interrupted },
    { ACTION_UPDATE, SETTLED, UNCHANGED, step_update, NULL },
    { ACTION_ENABLE_SNAPSHOTS, SETTLED, UNCHANGED, step_update, NULL },
    { ACTION_DISABLE_SNAPSHOTS, SETTLED, UNCHANGED, step_update, NULL },
    { ACTION_DELETE, SETTLED | IN(CREATING) | IN(DELETING), SANDBOX_DELETING, step_delete, NULL },
    { ACTION_DELETE, IN(DELETED), UNCHANGED, NULL, NULL },
};

bool transition_find(const SandboxRecord *sandbox, const OperationRecord *operation,
                     Transition *out)
{
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (rules[i].action != operation->action || !(rules[i].from & 1U << sandbox->state) ||
            (rules[i].only_if && !rules[i].only_if(sandbox, operation)))
            continue;
        out->run = rules[i].run;
        out->passing = rules[i].passing == UNCHANGED ? sandbox->state : rules[i].passing;
        return true;
    }
    return false;
}
