/* What the service stores, and shows to the APIs. Times are wall-clock nanoseconds, 0 for none.
 * A record that a function fills belongs to the caller, who frees it with its AUTO_ attribute. */
#pragma once

#include "base/members.h"
#include "store/db.h"

typedef enum {
    SANDBOX_CREATING,
    SANDBOX_RUNNING,
    SANDBOX_PAUSING,
    SANDBOX_PAUSED,
    SANDBOX_RESUMING,
    SANDBOX_SUSPENDING,
    SANDBOX_SUSPENDED,
    SANDBOX_RESTORING,
    SANDBOX_STARTING,
    SANDBOX_STOPPING,
    SANDBOX_STOPPED,
    SANDBOX_FAILED,
    SANDBOX_DELETING,
    SANDBOX_DELETED,
} SandboxState;

/* Who sees a sandbox or a snapshot: its federated owner, or without one all the other members. */
typedef struct {
    Id org_id;
    Id owner_id;
} Audience;

/* Of a caller, a sandbox's record or a snapshot's. */
#define AUDIENCE_OF(holder) ((Audience){ (holder).org_id, (holder).owner_id })

typedef struct {
    Id id;
    Id org_id;
    Id user_id;
    Id owner_id;
    Id parent_id;
    Id builds_for; /* a build's has this organization's ceiling and secrets */
    char *name;
    char *template;
    char *template_digest;
    json_t *env;
    json_t *metadata;
    json_t *network_policy;    /* NULL for the default */
    json_t *egress_profiles;   /* by name, as they were when it got them */
    bool is_public_by_default; /* so was the server, when it last took the default */
    json_t *policy;            /* see policy.h; NULL for the default */
    json_t *traffic; /* {"is_public", "host_mask"?} if every port has a host name, else NULL */
    /* As requested; 0 where the request left it out. */
    int64_t asked_vcpus;
    int64_t asked_memory_mib;
    int64_t asked_disk_mib;
    int64_t vcpus;
    int64_t memory_mib;
    int64_t disk_mib;
    char *asked_runtime; /* or the default at its creation; each start resolves it again */
    char *runtime;
    char *engine;
    char *accelerator;
    char *hostname;
    bool periodic_snapshots;

    /* Stored, it is never a passing state such as "pausing": a change is one commit. */
    SandboxState state;
    char *failure_reason;
    Id machine;           /* while running or paused */
    Id disk;              /* also while stopped or failed */
    Id suspension;        /* the snapshot that it wakes from */
    bool rolled_back;     /* that snapshot has run before */
    bool evicted;         /* suspended to free the host's memory, so any access wakes it */
    Id applied_operation; /* the last one whose effect is in this record */
    int64_t generation;   /* rises whenever its processes are gone */

    char *node;         /* its name, in a cluster; the id is a column */
    int64_t durable_at; /* when what it is at rest reached the object store */
    Id stranded_on;     /* the lost node that had the only copy of that */

    int64_t created_at;
    int64_t updated_at;
    int64_t accessed_at;
    int64_t commanded_at;
    int64_t checkpointed_at;
    int64_t ends_at; /* with a lease: when it runs out, or when the sandbox last stopped running */
    bool is_leased;  /* that run is not over: at most an eviction or a failure has cut it short */
    int64_t deleted_at;
} SandboxRecord;

typedef enum {
    ACTION_CREATE,
    ACTION_DELETE,
    ACTION_UPDATE,
    ACTION_PAUSE,
    ACTION_RESUME,
    ACTION_SUSPEND,
    ACTION_RESTORE,
    ACTION_WAKE,
    ACTION_STOP,
    ACTION_KILL,
    ACTION_START,
    ACTION_CHECKPOINT,
    ACTION_ROLLBACK,
    ACTION_FORK,
    ACTION_ENABLE_SNAPSHOTS,
    ACTION_DISABLE_SNAPSHOTS,
} Action;

typedef enum {
    OPERATION_QUEUED,
    OPERATION_RUNNING,
    OPERATION_SUCCEEDED,
    OPERATION_FAILED,
    OPERATION_CANCELED,
} OperationState;

/* Who asked for an operation. */
typedef enum { ORIGIN_REQUEST, ORIGIN_ACCESS, ORIGIN_POLICY, ORIGIN_PRESSURE, ORIGIN_DRAIN } Origin;

typedef struct {
    Id id;
    Id org_id;
    Id sandbox_id;
    Action action;
    Origin origin;
    Id user_id; /* a fork's children count for this user */

    /* What it was asked to do; each action uses a few of these. */
    char *runtime;                /* create */
    char *snapshot_name;          /* create, rollback */
    json_t *profile_choice;       /* create: true or false for an egress profile's name */
    char *label;                  /* checkpoint */
    bool with_memory;             /* checkpoint, fork */
    bool restarts;                /* rollback */
    json_t *children;             /* fork: the ids that they will have */
    json_t *metadata;             /* update, fork */
    json_t *policy;               /* update, fork; in these two `false` goes back to the default */
    json_t *network_policy;       /* update */
    int64_t vcpus;                /* update */
    int64_t memory_mib;           /* update */
    Id snapshot_id;               /* checkpoint: the id that it will have */
    int64_t lease;                /* wake, start: how long it may then run */
    bool drops_memory;            /* stop: also that of a suspended one */
    bool drops_profiles;          /* update */
    bool is_discarded_on_failure; /* create: nobody would be told the sandbox's id */
    Id forked_from;               /* create: the snapshot that a fork on another node has stored */
    json_t *commands;             /* and those that run in it */

    OperationState state;
    bool was_interrupted; /* an earlier server began it; not stored */
    SandboxState outcome;
    bool already_completed;
    json_t *results; /* fork: for each child {"id"} or {"error"} */
    json_t *error;   /* as error_to_json */
    int64_t event_count;
    int64_t created_at;
    int64_t updated_at;
    int64_t started_at;
    int64_t completed_at;
} OperationRecord;

typedef enum {
    COMMAND_PENDING,   /* the first attach starts it */
    COMMAND_ATTACHING, /* the guest may have been told to start it */
    COMMAND_OPEN,
    COMMAND_CLOSED,
    COMMAND_FAILED, /* it never ran */
} CommandState;

typedef enum { EXIT_UNKNOWN, EXIT_EXITED, EXIT_SIGNALED, EXIT_TIMED_OUT } ExitStatus;
typedef enum {
    CAUSE_NONE,
    CAUSE_TIMEOUT,
    CAUSE_OUT_OF_MEMORY,
    CAUSE_KILLED,
    CAUSE_SANDBOX_STOPPED,
} ExitCause;

typedef struct {
    Id id;
    Id org_id;
    Id sandbox_id;
    Id inherited_from;
    json_t *argv;
    json_t *env; /* dropped once the process has started */
    char *cwd;   /* these two as the guest resolved them, from then on */
    char *user;
    int64_t timeout;
    bool wants_stdin;
    json_t *pty;      /* {"cols","rows"} */
    bool is_terminal; /* it was asked for as a terminal session */
    char *tag;
    bool keeps_path; /* it is SHELL -l -c TEXT, and no profile may take the given PATH away */

    CommandState state;
    int64_t generation;   /* the sandbox's, when it was created */
    int64_t process;      /* its number on the link */
    int64_t first_offset; /* where an inherited command's journal begins */
    int64_t pid;
    bool takes_input; /* it was started with a stdin that can be written */
    bool is_revoked;
    int64_t reconnect_count;
    ExitStatus status;
    ExitCause cause;
    int64_t exit_code;
    int64_t signal;
    json_t *error;       /* why it failed, or how its sandbox stopped */
    bool output_trimmed; /* its journal passed the limit, and the oldest part went */
    bool output_lost;    /* some never reached the journal */
    int64_t output_bytes;
    char *stdout_sha256;
    char *stderr_sha256;

    int64_t created_at;
    int64_t updated_at;
    int64_t started_at;
    int64_t ended_at;
} CommandRecord;

typedef struct {
    Id id;
    Id org_id;
    Id user_id; /* these three are its sandbox's */
    Id owner_id;
    Id builds_for;
    Id sandbox_id;
    char *label;
    bool has_memory;
    bool periodic;
    int64_t size_bytes;
    char *template;
    char *template_digest;
    json_t *env;
    int64_t vcpus;
    int64_t memory_mib;
    int64_t disk_mib;
    json_t *commands; /* the records of those that were running */
    json_t *hardware;
    Id node_id; /* that took it, and uploads it */
    int64_t durable_at;
    int64_t created_at;
} SnapshotRecord;

extern const char *const sandbox_state_names[];
extern const char *const action_names[];
extern const char *const operation_state_names[];
extern const char *const origin_names[];
extern const char *const command_state_names[];
extern const char *const exit_status_names[];
extern const char *const exit_cause_names[];

extern const Member sandbox_members[];
extern const Member operation_members[];
extern const Member command_members[];
extern const Member snapshot_record_members[];

void sandbox_record_free(SandboxRecord *record);
void operation_record_free(OperationRecord *record);
void command_record_free(CommandRecord *record);
void snapshot_record_free(SnapshotRecord *record);
#define AUTO_SANDBOX_RECORD __attribute__((cleanup(sandbox_record_free)))
#define AUTO_OPERATION_RECORD __attribute__((cleanup(operation_record_free)))
#define AUTO_COMMAND_RECORD __attribute__((cleanup(command_record_free)))
#define AUTO_SNAPSHOT_RECORD __attribute__((cleanup(snapshot_record_free)))

static inline Id sandbox_record_owner(const SandboxRecord *record)
{
    return id_is_set(record->builds_for) ? record->builds_for : record->org_id;
}

bool operation_has_ended(const OperationRecord *record);
bool command_has_ended(const CommandRecord *record);

/* {"kind","message","details"} */
json_t *error_to_json(const Error *error);
/* Always false. */
bool error_from_json(const json_t *stored, Error **err);

bool records_migrate(Db *db, Error **err);
/* Each inserts or replaces. A sandbox that is not `node`'s is refused; a single host has no id. */
bool sandbox_record_save(Db *db, const SandboxRecord *record, Id node, Error **err);
bool operation_record_save(Db *db, const OperationRecord *record, Error **err);
bool command_record_save(Db *db, const CommandRecord *record, Error **err);
bool snapshot_record_save(Db *db, const SnapshotRecord *record, Error **err);

/* From a row with a "doc" column, which it takes. A NULL row passes a failure on, and words
 * ERR_NOT_FOUND as "no such `noun`". */
bool record_from_row(const Member *table, json_t *row, const char *noun, void *record, Error **err);

/* Gives each row's record to `visit` until that returns false. Takes `rows`, which may be NULL. */
typedef bool RecordVisitor(const void *record, void *context);
bool records_visit(const Member *table, size_t record_size, json_t *rows, RecordVisitor *visit,
                   void *context, Error **err);
/* The same for rows that have only an "id". `select` gives the doc of one id, so that one record is
 * in memory at a time, however many and large they are. */
bool records_visit_ids(Db *db, const char *select, const Member *table, size_t record_size,
                       json_t *ids, RecordVisitor *visit, void *context, Error **err);
#define COMMAND_BY_ID "SELECT doc FROM commands WHERE id = ?"
