/* The idle policy: what happens to a sandbox that is left alone, and what wakes it. No I/O. */
#pragma once

#include "base/clock.h"
#include "sandbox/records.h"

enum { POLICY_STAGES_MAX = 100 };
#define POLICY_DEFAULT_IDLE (6 * HOUR)

typedef enum {
    ACTIVITY_ACCESS,  /* any call that reaches into the guest, or an attached stream */
    ACTIVITY_COMMAND, /* a command being created or started */
    ACTIVITY_GUEST,   /* access, or the guest using its CPUs */
} Activity;

typedef struct {
    Activity activity;
    Action action;     /* pause, suspend, stop or delete */
    int64_t after;     /* this long without that activity */
    int64_t extension; /* how far past the last access the guest's own work counts; 0: no end */
} Stage;

/* In place of stages: an end that no activity puts off. See leases.h. */
typedef struct {
    int64_t timeout;   /* as it was first asked for; 0 for no lease */
    Action action;     /* suspend, stop or delete */
    int64_t retention; /* it is deleted after not running for this long; 0 for never */
} Lease;

typedef struct {
    Lease lease;
    bool wakes_on_access;
    bool wakes_on_command;
    bool rests_by_default; /* nobody asked for its suspend by name */
    Action rest; /* suspend, or pause where that is all that the runtime can; not stored */
    size_t stage_count;
    Stage stages[POLICY_STAGES_MAX];
} Policy;

typedef struct {
    int64_t accessed_at;
    int64_t commanded_at;
    int64_t guest_active_at;
} LastActivity;

json_t *policy_to_json(const Policy *policy);
/* NULL gives the default: suspend after six idle hours, and no waking. */
void policy_from_json(const json_t *stored, Policy *out);
/* One stage on access. It wakes on access if that stage suspends. */
void policy_of_timeout(int64_t timeout, Action action, Policy *out);
/* Turns each suspend into a pause. */
void policy_rest_by_pausing(Policy *policy);
bool policy_asks_to_suspend(const Policy *policy);
/* The stage of a policy that is just one rest or delete after no access, else NULL. */
const Stage *policy_simple_stage(const Policy *policy);
bool policy_watches_guest(const Policy *policy);
/* Pause is the weakest and delete the strongest; -1 for an action that no stage may take. */
int policy_strength(Action action);

/* When the next stage that would change a sandbox in `state` is due, or 0 if none would. Of those
 * due by `now`, *action is the strongest. */
int64_t policy_next(const Policy *policy, SandboxState state, LastActivity last, int64_t now,
                    Action *action);
