#include "sandbox/policy.h"

static const char *const activity_names[] = { "access", "command", "guest", NULL };

static const Member stage_members[] = {
    MEMBER_NAMED(Stage, activity, activity_names),
    MEMBER_NAMED(Stage, action, action_names),
    MEMBER(Stage, after, MEMBER_INT),
    MEMBER(Stage, extension, MEMBER_INT),
    { 0 },
};

static const Member lease_members[] = {
    MEMBER(Lease, timeout, MEMBER_INT),
    MEMBER_NAMED(Lease, action, action_names),
    MEMBER(Lease, retention, MEMBER_INT),
    { 0 },
};

json_t *policy_to_json(const Policy *policy)
{
    json_t *stages = json_array();
    for (size_t i = 0; i < policy->stage_count; i++)
        json_array_append_new(stages, members_to_json(stage_members, &policy->stages[i]));
    return json_pack("{sb sb sb so so*}", "rests_by_default", policy->rests_by_default,
                     "wakes_on_access", policy->wakes_on_access, "wakes_on_command",
                     policy->wakes_on_command, "stages", stages, "lease",
                     policy->lease.timeout ? members_to_json(lease_members, &policy->lease) : NULL);
}

void policy_of_timeout(int64_t timeout, Action action, Policy *out)
{
    out->lease = (Lease){ 0 };
    out->wakes_on_access = action == ACTION_SUSPEND;
    out->wakes_on_command = false;
    out->rests_by_default = false;
    out->rest = ACTION_SUSPEND;
    out->stage_count = 1;
    out->stages[0] = (Stage){ .activity = ACTIVITY_ACCESS, .action = action, .after = timeout };
}

void policy_from_json(const json_t *stored, Policy *out)
{
    const json_t *stages = json_object_get(stored, "stages");

    policy_of_timeout(POLICY_DEFAULT_IDLE, ACTION_SUSPEND, out);
    out->wakes_on_access = json_get_bool(stored, "wakes_on_access");
    out->wakes_on_command = json_get_bool(stored, "wakes_on_command");
    out->rests_by_default = !stored || json_get_bool(stored, "rests_by_default");
    if (!stored)
        return;
    if (json_object_get(stored, "lease"))
        members_from_json(lease_members, json_object_get(stored, "lease"), &out->lease, NULL);
    out->stage_count = 0;
    for (size_t i = 0; i < MIN_OF(json_array_size(stages), POLICY_STAGES_MAX); i++) {
        Stage stage = { 0 };
        if (members_from_json(stage_members, json_array_get(stages, i), &stage, NULL))
            out->stages[out->stage_count++] = stage;
    }
}

void policy_rest_by_pausing(Policy *policy)
{
    policy->rest = ACTION_PAUSE;
    if (policy->lease.action == ACTION_SUSPEND)
        policy->lease.action = ACTION_PAUSE;
    for (size_t i = 0; i < policy->stage_count; i++) {
        if (policy->stages[i].action == ACTION_SUSPEND)
            policy->stages[i].action = ACTION_PAUSE;
    }
}

bool policy_asks_to_suspend(const Policy *policy)
{
    for (size_t i = 0; i < policy->stage_count; i++) {
        if (policy->stages[i].action == ACTION_SUSPEND)
            return !policy->rests_by_default;
    }
    return false;
}

const Stage *policy_simple_stage(const Policy *policy)
{
    const Stage *stage = &policy->stages[0];
    bool is_simple = policy->stage_count == 1 && stage->activity == ACTIVITY_ACCESS &&
                     (stage->action == policy->rest || stage->action == ACTION_DELETE);
    return is_simple ? stage : NULL;
}

bool policy_watches_guest(const Policy *policy)
{
    for (size_t i = 0; i < policy->stage_count; i++) {
        if (policy->stages[i].activity == ACTIVITY_GUEST)
            return true;
    }
    return false;
}

static const struct {
    Action action;
    SandboxState outcome;
} ladder[] = {
    { ACTION_PAUSE, SANDBOX_PAUSED },
    { ACTION_SUSPEND, SANDBOX_SUSPENDED },
    { ACTION_STOP, SANDBOX_STOPPED },
    { ACTION_DELETE, SANDBOX_DELETED },
};

int policy_strength(Action action)
{
    for (int i = 0; i < (int)COUNT_OF(ladder); i++) {
        if (ladder[i].action == action)
            return i;
    }
    return -1;
}

/* The strongest action that would leave this state as it is. */
static int strength_reached(SandboxState state)
{
    if (state == SANDBOX_RUNNING)
        return -1;
    for (int i = 0; i < (int)COUNT_OF(ladder); i++) {
        if (ladder[i].outcome == (state == SANDBOX_FAILED ? SANDBOX_STOPPED : state))
            return i;
    }
    return COUNT_OF(ladder);
}

static int64_t idle_since(const Stage *stage, LastActivity last)
{
    if (stage->activity == ACTIVITY_COMMAND)
        return last.commanded_at;
    if (stage->activity == ACTIVITY_ACCESS)
        return last.accessed_at;
    int64_t latest = stage->extension ? time_add(last.accessed_at, stage->extension) : INT64_MAX;
    return MAX_OF(last.accessed_at, MIN_OF(last.guest_active_at, latest));
}

int64_t policy_next(const Policy *policy, SandboxState state, LastActivity last, int64_t now,
                    Action *action)
{
    int reached = strength_reached(state);
    int strongest = reached;
    int64_t next = 0;

    for (const Stage *stage = policy->stages; stage < policy->stages + policy->stage_count;
         stage++) {
        int strength = policy_strength(stage->action);
        int64_t due = time_add(idle_since(stage, last), stage->after);
        if (strength <= reached)
            continue;
        next = next ? MIN_OF(next, due) : due;
        if (due <= now && strength > strongest) {
            strongest = strength;
            *action = stage->action;
        }
    }
    return next;
}
