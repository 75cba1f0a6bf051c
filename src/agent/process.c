#include "agent/process.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <sys/wait.h>

#include "agent/cgroup.h"
#include "agent/container.h"
#include "agent/spawn.h"
#include "base/clock.h"

enum { SIGNAL_MAX = 64, SIGNALS_REMEMBERED = 64 };

/* Nothing announces an execve. Output or an exit shows it at once, and otherwise this does. */
#define START_POLL (20 * MILLISECOND)
/* Where a wake is cheap, the host gets to record the start while the program still loads. */
#define START_POLL_NATIVE (MILLISECOND / 3)
#define START_POLL_MAX SECOND
#define KILL_POLL (5 * MILLISECOND)
/* A process can be stuck in the kernel for good. */
#define KILL_PATIENCE (10 * SECOND)

typedef enum {
    PROCESS_STARTING,
    PROCESS_RUNNING,
    PROCESS_DRAINING, /* it is over, and its pipes hold the last output */
    PROCESS_ENDED,
    PROCESS_REFUSED,
} ProcessState;

/* What this link is told next. */
typedef enum { TELL_NOTHING, TELL_START, TELL_OUTPUT } Telling;

struct Process {
    uint64_t id;
    ProcessState state;
    Telling telling;
    uint64_t input; /* a LinkInput */
    bool released;  /* it stays only until its child is reaped */

    Spawn *spawn;
    SpawnResult outcome;
    Cgroup *cgroup;
    pid_t pid;
    bool alive; /* the main process, until it is reaped */
    int status;
    LinkCause cause;

    int64_t start_time;
    int64_t deadline;      /* by unheld_clock */
    int64_t kill_deadline; /* 0 unless the tree was killed */
    bool timed_out;
    uint64_t signals_sent; /* a bit for each */
    uint64_t signal_requests[SIGNALS_REMEMBERED];
    size_t signal_count;

    OutputQueue output;
    Streams streams;
};

/* A released process lingers, while the host may at once start another in its place. */
static Process *table[2 * LINK_PROCESSES_MAX];
static size_t table_len;
static OutputBudget budget;
static int64_t held_since; /* 0 unless they are held */
static int64_t time_held;

/* Only QEMU stops the guest's clock for a pause, so timeouts have a clock of their own. */
static int64_t unheld_clock(void)
{
    return (held_since ? held_since : clock_monotonic()) - time_held;
}

void processes_note_hold(bool held)
{
    if (held && !held_since) {
        held_since = clock_monotonic();
    } else if (!held && held_since) {
        time_held += clock_monotonic() - held_since;
        held_since = 0;
    }
}

void processes_set_budget(size_t bytes)
{
    budget.soft_limit = bytes;
}

Process *process_find(uint64_t id)
{
    for (size_t i = 0; i < table_len; i++) {
        if (table[i]->id == id && !table[i]->released)
            return table[i];
    }
    return NULL;
}

static void spawn_in_cgroup(Process *process, const LinkMessage *start, const int streams[3])
{
    AUTO_ERROR Error *err = NULL;
    Cgroup *cgroup = cgroup_take(&err);
    if (!cgroup) {
        process->outcome = (SpawnResult){ .refusal = LINK_REFUSAL_BUSY, .text = TAKE(err->text) };
        return;
    }
    process->spawn =
        spawn_start(start, cgroup_place(cgroup), streams, &process->pid, &process->outcome);
    if (process->spawn)
        process->cgroup = cgroup;
    else
        cgroup_discard(cgroup); /* it may be the cause */
}

static void launch(Process *process, const LinkMessage *start)
{
    int ends[3];

    if (streams_open(&process->streams, start, &process->output, ends))
        spawn_in_cgroup(process, start, ends);
    else
        spawn_refuse(&process->outcome, errno, "make a %s",
                     start->number == LINK_INPUT_TERMINAL ? "terminal" : "pipe");
    for (int i = 0; i < 3; i++)
        fd_close(&ends[i]);
}

static bool has_room(void)
{
    size_t held = 0;

    for (size_t i = 0; i < table_len; i++)
        held += !table[i]->released;
    return held < LINK_PROCESSES_MAX && table_len < COUNT_OF(table);
}

Process *process_start(const LinkMessage *start, const char *obstacle)
{
    if (!has_room())
        return NULL;

    Process *process = xcalloc(1, sizeof *process);
    int64_t timeout = (int64_t)MIN_OF(start->time, INT64_MAX);
    table[table_len++] = process;
    process->id = start->process;
    process->input = start->number;
    process->output.budget = &budget;
    streams_init(&process->streams);
    process->start_time = clock_monotonic();
    process->deadline = timeout ? time_add(unheld_clock(), timeout) : NO_DEADLINE;

    if (obstacle)
        process->outcome = (SpawnResult){ .refusal = LINK_REFUSAL_BUSY, .text = xstrdup(obstacle) };
    else
        launch(process, start);
    process->alive = process->spawn != NULL;
    process->state = process->alive ? PROCESS_STARTING : PROCESS_REFUSED;
    if (!process->alive)
        streams_close(&process->streams);
    return process;
}

void process_follow(Process *process, uint64_t offset)
{
    process->telling = TELL_START;
    output_resume(&process->output, offset);
}

void process_acknowledge(Process *process, uint64_t offset)
{
    output_acknowledge(&process->output, offset);
}

Streams *process_streams(Process *process)
{
    return &process->streams;
}

static void signal_tree(Process *process, int number)
{
    cgroup_signal(process->cgroup, process->pid, number);
    if (number == SIGKILL && !process->kill_deadline)
        process->kill_deadline = deadline_in(KILL_PATIENCE);
}

int process_signal(Process *process, uint64_t request, uint64_t number)
{
    for (size_t i = 0; request && i < SIGNALS_REMEMBERED; i++) {
        if (process->signal_requests[i] == request)
            return 0;
    }
    if (number < 1 || number > SIGNAL_MAX)
        return EINVAL;
    if (!process->alive || process->state == PROCESS_REFUSED)
        return ESRCH;
    process->signal_requests[process->signal_count++ % SIGNALS_REMEMBERED] = request;
    process->signals_sent |= 1ULL << (number - 1);
    signal_tree(process, (int)number);
    return 0;
}

void process_release(Process *process)
{
    if (process->alive) {
        signal_tree(process, SIGKILL);
        streams_close(&process->streams);
    }
    output_clear(&process->output);
    process->released = true;
    process->telling = TELL_NOTHING;
}

void processes_note_exit(pid_t pid, int status)
{
    for (size_t i = 0; i < table_len; i++) {
        if (table[i]->alive && table[i]->pid == pid) {
            table[i]->alive = false;
            table[i]->status = status;
        }
    }
}

void processes_unfollow(void)
{
    for (size_t i = 0; i < table_len; i++)
        table[i]->telling = TELL_NOTHING;
}

bool processes_starting(void)
{
    for (size_t i = 0; i < table_len; i++) {
        if (table[i]->state == PROCESS_STARTING)
            return true;
    }
    return false;
}

static void tend_timeout(Process *process)
{
    if (!process->alive || process->kill_deadline || process->deadline == NO_DEADLINE)
        return;
    if (unheld_clock() < process->deadline) {
        if (!held_since)
            loop_wake_by(time_add(process->deadline, time_held));
        return;
    }
    process->timed_out = true;
    signal_tree(process, SIGKILL);
}

static void tend_start(Process *process)
{
    if (!spawn_finish(process->spawn, &process->outcome)) {
        int64_t waited = clock_monotonic() - process->start_time;
        int64_t least = container_is_ours() ? START_POLL_NATIVE : START_POLL;
        loop_wake_by(deadline_in(MIN_OF(MAX_OF(waited / 4, least), START_POLL_MAX)));
        return;
    }
    process->spawn = NULL;
    process->state = process->outcome.refusal ? PROCESS_REFUSED : PROCESS_RUNNING;
    if (process->outcome.refusal)
        streams_close(&process->streams);
    else if (process->input == LINK_INPUT_DETACHED)
        process->alive = false;
}

static LinkCause cause_of_exit(const Process *process)
{
    int status = process->status;

    if (process->timed_out && WIFSIGNALED(status))
        return LINK_CAUSE_TIMEOUT;
    if (WIFSIGNALED(status) && (process->signals_sent >> (WTERMSIG(status) - 1) & 1))
        return LINK_CAUSE_KILLED;
    if (status && cgroup_ran_out_of_memory(process->cgroup))
        return LINK_CAUSE_OUT_OF_MEMORY;
    return LINK_CAUSE_NONE;
}

static void tend_exit(Process *process)
{
    /* Whoever kills a server expects its port to be free on hearing of the exit. */
    if (process->kill_deadline && clock_monotonic() < process->kill_deadline &&
        cgroup_is_populated(process->cgroup)) {
        loop_wake_by(deadline_in(KILL_POLL));
        return;
    }
    process->cause = cause_of_exit(process);
    process->state = PROCESS_DRAINING;
    streams_end(&process->streams);
}

static void tend(Process *process)
{
    if (process->released)
        output_clear(&process->output);
    tend_timeout(process);
    if (process->state == PROCESS_STARTING)
        tend_start(process);
    if (process->state == PROCESS_RUNNING && !process->alive)
        tend_exit(process);
    if (streams_tend(&process->streams) && process->state == PROCESS_DRAINING)
        process->state = PROCESS_ENDED;
    if (process->state >= PROCESS_DRAINING && !process->alive)
        cgroup_give_back(TAKE(process->cgroup));
}

static void process_free(Process *process)
{
    bool was_large = process->output.end > LINK_WINDOW / 4;

    output_clear(&process->output);
    spawn_result_free(&process->outcome);
    free(process);
    if (was_large)
        malloc_trim(0); /* or snapshots would carry the freed output */
}

void processes_tend(void)
{
    size_t kept = 0;

    for (size_t i = 0; i < table_len; i++) {
        Process *process = table[i];
        tend(process);
        if (process->released && process->state >= PROCESS_ENDED && !process->alive)
            process_free(process);
        else
            table[kept++] = process;
    }
    table_len = kept;
}

static bool next_event(Process *process, LinkMessage *out)
{
    const SpawnResult *outcome = &process->outcome;

    if (process->telling == TELL_NOTHING || process->state == PROCESS_STARTING)
        return false;
    *out = (LinkMessage){ .process = process->id };
    if (process->state == PROCESS_REFUSED) {
        out->type = LINK_REFUSED;
        out->number = outcome->refusal;
        out->text = bytes_of_text(outcome->text);
        process->telling = TELL_NOTHING;
    } else if (process->telling == TELL_START) {
        out->type = LINK_STARTED;
        out->number = (uint64_t)process->pid;
        out->user = bytes_of_text(outcome->user);
        out->cwd = bytes_of_text(outcome->cwd);
        process->telling = TELL_OUTPUT;
    } else if (output_take_unsent(&process->output, out)) {
        out->type = LINK_OUTPUT;
    } else if (process->state == PROCESS_ENDED) {
        out->type = LINK_EXITED;
        out->offset = process->output.end;
        out->number = (uint64_t)process->status;
        out->cause = process->cause;
        if (process->input == LINK_INPUT_PROBE)
            out->text = streams_end_of_log();
        process->telling = TELL_NOTHING;
    }
    return out->type != 0;
}

bool processes_next_event(LinkMessage *out)
{
    static size_t turn;

    for (size_t tried = 0; tried < table_len; tried++) {
        turn = (turn + 1) % table_len;
        if (next_event(table[turn], out))
            return true;
    }
    return false;
}
