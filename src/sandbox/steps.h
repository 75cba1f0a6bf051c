/* What operations do, and the moves that they are made of. All of it runs on the sandbox's worker,
 * without its lock.
 *
 * A step prepares whatever it needs on the side, makes its change in one commit, and then cleans
 * up. After a crash the next server removes what no record claims, and runs the step again unless
 * that commit happened. */
#pragma once

#include "sandbox/core.h"

typedef bool Step(Sandbox *sandbox, OperationRecord *operation, Error **err);

/* transitions.c */

typedef struct {
    Step *run; /* NULL: there is nothing left to do */
    SandboxState passing;
} Transition;

/* What the operation does to a sandbox with this record. False if it is not allowed. */
bool transition_find(const SandboxRecord *sandbox, const OperationRecord *operation,
                     Transition *out);

/* lifecycle.c */
Step step_pause, step_resume, step_suspend, step_restore, step_stop, step_kill, step_start,
    step_delete;
/* For a machine that has exited by itself, or did not survive the server's absence. */
bool sandbox_lose_machine(Sandbox *sandbox, SandboxState state, const char *reason, Error **err);

/* create.c, update.c, checkpoint.c, fork.c */
Step step_create, step_update, step_checkpoint, step_rollback, step_fork;

/* guest.c */

enum {
    STILL_FLUSHED = 1,  /* the disk has all that the guest has written */
    STILL_UNLINKED = 2, /* the link is closed, so that memory can be saved */
    STILL_MAY_SKIP = 4, /* a flush that does not finish is no failure */
};

/* Holds user code and freezes the machine. Undo it with guest_go_on, also after a failure. */
bool guest_stand_still(Sandbox *sandbox, unsigned how, Error **err);
/* Brings the machine to the state in the record: frozen if paused, else running. */
void guest_go_on(Sandbox *sandbox);
/* Lets a thawed machine's user code and commands run. */
void guest_admit(Sandbox *sandbox);
void guest_close_link(Sandbox *sandbox);

/* The change that a step commits. */
typedef struct {
    SandboxState state;
    Machine **machine; /* a new, thawed one, which the sandbox takes on success */
    Id disk;           /* for a sandbox with no machine */
    Id suspension;
    const Hardware *saved; /* the suspension's, if it is not of the present machine */
    const char *failure_reason;
    const char *processes_gone; /* why, if its commands end here */
    const json_t *inherited;    /* the commands that run in the new machine or suspension */
} Settlement;

/* Commits a change of machine, ends the old one, and removes what the record no longer claims.
 * `operation` may be NULL. */
bool sandbox_settle(Sandbox *sandbox, const OperationRecord *operation, const Settlement *change,
                    Error **err);
/* A copy of the record. */
SandboxRecord sandbox_current(Sandbox *sandbox);
/* With the lock: a draft that is marked as this operation's effect. */
SandboxRecord sandbox_draft_for(const Sandbox *sandbox, const OperationRecord *operation);

/* bring_up.c. Each gives a thawed machine whose agent has answered, and counts its memory against
 * the sandbox. */

/* A clone of the template for the record's resources, with a clone of `disk` or a blank one. */
Machine *bring_up_fresh(Sandbox *sandbox, Id disk, Error **err);

typedef enum {
    RENEW_NOTHING,  /* it goes on where it stopped, and only here */
    RENEW_ENTROPY,  /* this state has run before */
    RENEW_IDENTITY, /* it becomes another sandbox */
} Renewal;

/* Its user code is still held. A snapshot without memory gives a fresh machine with that disk. */
Machine *bring_up_saved(Sandbox *sandbox, const Snapshot *snapshot, SnapshotTrust trust,
                        Renewal renewal, Error **err);

/* checkpoint.c */

/* Captures a running, paused or stopped sandbox and lets it go on. `commands` gets the ones that
 * run in the snapshot. After a failure, call snapshot_remove. */
bool checkpoint_capture(Sandbox *sandbox, Id id, bool with_memory, Snapshot *out, json_t **commands,
                        Error **err);
