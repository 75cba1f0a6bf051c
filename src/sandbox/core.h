/* The service's insides, for this folder alone.
 *
 * A sandbox's lock guards its record, queue and commands. Its machine belongs to its worker, the
 * one thread that runs its operations; others may touch the machine only under the lock while no
 * worker runs. Locks are taken in this order: creation, a sandbox, the registry or the gateway, the
 * database. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "runtime/snapshot.h"
#include "sandbox/journal.h"
#include "sandbox/policy.h"
#include "sandbox/quota/ledger.h"
#include "sandbox/service.h"

typedef struct Sandbox Sandbox;
typedef struct Builds Builds;
typedef struct Capacity Capacity;
typedef struct Egress Egress;
typedef struct Library Library;
typedef struct Pool Pool;
typedef struct Shapes Shapes;
typedef struct KeptWatch KeptWatch;
typedef struct Vault Vault;

struct Service {
    ServiceSettings settings;
    const Membership *membership;
    Db *db;
    Auth *auth;
    Runtime *runtime;
    int data_dir;
    int jails_dir;
    int journals_dir;
    Capacity *capacity;
    Egress *egress;
    Library *library;
    Builds *builds;
    Pool *pool;
    Shapes *shapes;
    Vault *vault; /* NULL without an object store */
    Id node_id;   /* none on a single host */
    atomic_bool stopping;
    atomic_int busy_workers;
    atomic_bool has_unsent_snapshots;

    /* Held from a create's commit until its sandbox can be found, so its twin finds it too. */
    pthread_mutex_t creation_lock;

    pthread_mutex_t registry_lock;
    Sandbox **sandboxes; /* in the order of their ids */
    size_t sandbox_count;

    pthread_mutex_t pin_lock;
    json_t *snapshot_pins; /* for each snapshot in use, by how many */

    KeptWatch *watches; /* under a lock of watchers.c */
};

typedef struct Operation {
    OperationRecord record;
    struct Operation *next;
} Operation;

typedef struct Reader {
    int64_t position; /* it still needs the journal from here on */
    int event;        /* to be written at the next change, or -1 */
    bool sets_pace;   /* the process may not get far ahead of it */
    struct Reader *next;
} Reader;

typedef struct Command {
    CommandRecord record;
    Journal journal;
    int references;
    pthread_cond_t changed;
    Reader *readers;
    uint64_t resized_to; /* the terminal's latest size, if it has been changed */

    uint64_t received;     /* the link offset up to which the journal has the output */
    uint64_t acknowledged; /* and up to which the agent has been told so */
    int64_t acknowledge_at;
    bool is_outrunning; /* a reader that sets the pace is far behind */
    /* The journal refused output, which the agent still has. What follows it is passed over
     * until the process is followed again. */
    bool skipping;
    int64_t follow_again_at;
    int64_t give_up_at; /* if the guest lets the timeout pass */
    struct Command *next;
} Command;

typedef struct {
    int64_t cpu_usage_usec;
    int64_t measured_at;
    Id machine;     /* the last one that was given a weight */
    int64_t weight; /* 0 if an earlier server may have given it any */
} Fairness;

enum { RECENT_RELEASES = 16 };

struct Sandbox {
    Service *service;
    Id id;
    Id org_id;
    Audience audience;
    atomic_int references;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    SandboxRecord record;
    SandboxState shown; /* the record's state, or the passing one of the running operation */
    Operation *queue;   /* the first one runs */
    bool has_worker;
    uint64_t event_count;
    json_t *wake_error; /* if the last operation was a wake that failed */

    atomic_bool has_left; /* for another node: nothing may be done to it here any more */
    bool awaits_siblings; /* its fork has not ended, so nobody knows its id */
    bool has_just_arrived;
    bool is_drained; /* it is to leave once its queue is empty */
    bool was_fenced;
    int64_t drain_after;

    Machine *machine;
    GuestLink *link;  /* the machine's, while messages may be sent on it */
    bool admits;      /* a command can start right now */
    bool was_held;    /* the agent may be holding user code, until it is told to proceed */
    bool was_adopted; /* and its worker has not looked at it since */
    int64_t promised_mib;
    Amounts charged;
    bool is_charged;      /* the ledger is known to have that */
    int64_t output_bytes; /* of ended commands */
    Fairness fairness;

    Command *commands; /* started and not ended, in the order of their ids */
    size_t command_count;
    size_t stream_count;
    uint64_t recent_releases[RECENT_RELEASES]; /* repeated on each connection */
    size_t release_count;

    struct Channel *channels;
    size_t channel_count;
    struct Attachment *attachments;
    size_t attachment_count;

    LastActivity last;
    int64_t next_look_at; /* the monitor's, in wall time */
    int64_t evict_after;
    int64_t held_at; /* when the monitor last saw a full disk hold the guest, or 0 */
    int64_t cpu_usage_usec;
    int64_t cpu_sampled_at;
    Buffer samples; /* UsageSample after UsageSample */
};

/* sandbox.c */

/* Takes over the record's members. */
Sandbox *sandbox_new(Service *service, SandboxRecord *record);
Sandbox *sandbox_hold(Sandbox *sandbox);
void sandbox_drop(Sandbox **sandbox);
#define AUTO_SANDBOX __attribute__((cleanup(sandbox_drop)))

void registry_add(Sandbox *sandbox);
void registry_remove(Sandbox *sandbox);
/* Held. A deleted sandbox and another organization's are ERR_NOT_FOUND. */
Sandbox *registry_find(Service *service, Id org_id, Id id, Error **err);
/* Held, whatever its state; NULL if there is none. */
Sandbox *registry_get(Service *service, Id id);
/* Held: the newest sandbox older than `id`, or the newest of all for no id. NULL at the end. */
Sandbox *registry_before(Service *service, Id id);
/* Lets go of `sandbox`, and gives the next older one in the same way. */
Sandbox *registry_next(Sandbox *sandbox);
/* Newest first. Each is held for its turn, however the loop is left. */
#define FOR_EACH_SANDBOX(service, each)                                                            \
    for (AUTO_SANDBOX Sandbox *each = registry_before(service, (Id){ 0 }); each;                   \
         each = registry_next(each))

/* The rest needs the sandbox's lock. */

/* A copy of the record to change and commit, before the lock is let go. */
SandboxRecord sandbox_draft(const Sandbox *sandbox);
/* Commits the draft, and with it the transaction, which it ends. Then swaps draft and record. */
bool sandbox_commit(Sandbox *sandbox, SandboxRecord *draft, DbTransaction **transaction,
                    Error **err);
/* The same in a transaction of its own. */
bool sandbox_save(Sandbox *sandbox, SandboxRecord *draft, DbDurability durability, Error **err);
/* ERR_CONFLICT with the details that tell a client what to do. Always false. */
bool sandbox_not_running(const Sandbox *sandbox, Error **err);
void sandbox_touch(Sandbox *sandbox, Activity activity);

/* access.c, with the lock */

/* Whether the sandbox runs or soon will, after waking it where its policy says so. */
bool access_request(Sandbox *sandbox, Activity activity, Error **err);
/* The same, and waits until it admits commands. */
bool access_await(Sandbox *sandbox, Activity activity, Error **err);

/* worker.c, with the lock */

/* Gives the record its id and state and saves it in the caller's transaction. */
bool operation_prepare(Sandbox *sandbox, OperationRecord *record, Error **err);
/* Takes over the record's members, once it is committed. */
void worker_enqueue(Sandbox *sandbox, OperationRecord *record);
/* Starts the worker unless it runs. Between operations it also looks after the machine. */
void worker_wake(Sandbox *sandbox);
/* Queues an operation that no request asked for. */
bool worker_submit(Sandbox *sandbox, Action action, Origin origin, Error **err);

/* monitor.c */

bool monitor_start(Service *service, Error **err);
/* With the lock: whether the idle policy wants `action` now. */
bool monitor_is_due(Sandbox *sandbox, Action action);

/* recovery.c */

bool recovery_run(Service *service, Error **err);
/* The same for one sandbox at rest, which has come to this node and is not registered yet. */
bool recovery_take_up(Sandbox *sandbox, Error **err);
