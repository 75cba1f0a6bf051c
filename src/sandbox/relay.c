/* Between the link and the journals. What the agent says is checked against what is known here. */
#include "sandbox/relay.h"

#include <string.h>
#include <sys/wait.h>

#include "sandbox/capacity.h"
#include "sandbox/channel_relay.h"

#define ACKNOWLEDGE_DELAY (50 * MILLISECOND)
#define FOLLOW_AGAIN_DELAY (500 * MILLISECOND)
/* The agent ends a command at its timeout. This is for a guest that does not. */
#define TIMEOUT_GRACE (30 * SECOND)
/* Output in flight may pass the limit by a window. Only a guest that ignores it gets this far. */
#define OVERRUN_MAX (4 * MIB)
/* This much is accepted on a nearly full disk, so that one can still look around and clean up. */
#define SMALL_OUTPUT (64 * KIB)
/* How far a terminal may get ahead of its viewer, who has to see all that before Ctrl-C shows. */
#define TERMINAL_LEAD_MAX (512 * KIB)

enum { EXIT_CODE_TIMED_OUT = 124, EXIT_CODE_SIGNALED = 128, GUEST_TEXT_MAX = 4096 };

static void tell(const Sandbox *sandbox, LinkType type, uint64_t process, uint64_t offset)
{
    if (sandbox->link)
        guest_link_send(sandbox->link,
                        &(LinkMessage){ .type = type, .process = process, .offset = offset });
}

static void follow(Sandbox *sandbox, Command *command)
{
    command->follow_again_at = 0;
    if (command->record.state == COMMAND_ATTACHING && sandbox->admits)
        relay_start(sandbox, command);
    else if (command->record.state == COMMAND_OPEN)
        tell(sandbox, LINK_FOLLOW, (uint64_t)command->record.process, command->acknowledged);
    relay_terminal(sandbox, command);
}

static void on_connected(void *context)
{
    Sandbox *sandbox = context;
    LOCK_SCOPE(&sandbox->lock);

    if (sandbox->admits && sandbox->was_held)
        tell(sandbox, LINK_PROCEED, 0, 0);
    for (size_t i = 0; i < MIN_OF(sandbox->release_count, RECENT_RELEASES); i++)
        tell(sandbox, LINK_RELEASE, sandbox->recent_releases[i], 0);
    for (Command *command = sandbox->commands; command; command = command->next)
        follow(sandbox, command);
    channels_on_connected(sandbox);
}

/* The agent keeps what could not be stored, and is asked for it again. */
static void try_again_later(Command *command)
{
    command->skipping = true;
    command->follow_again_at = deadline_in(FOLLOW_AGAIN_DELAY);
}

/* The agent forgets a process only after its end is on record, so it can never start twice. */
static void conclude(Sandbox *sandbox, Command *command, CommandState state)
{
    CommandState before = command->record.state;
    uint64_t process = (uint64_t)command->record.process;

    command->record.state = state;
    if (!command_save(sandbox, command, NULL)) {
        command->record.state = before;
        command->record.ended_at = 0;
        try_again_later(command);
        return;
    }
    command_end(sandbox, command);
    sandbox->recent_releases[sandbox->release_count++ % RECENT_RELEASES] = process;
    tell(sandbox, LINK_RELEASE, process, 0);
}

static char *guest_text(Bytes text)
{
    return xstrndup(text.len ? (const char *)text.data : "", MIN_OF(text.len, GUEST_TEXT_MAX));
}

static void arm_timeout(Command *command)
{
    int64_t timeout = command->record.timeout;
    command->give_up_at = timeout ? time_add(deadline_in(timeout), TIMEOUT_GRACE) : 0;
}

static void on_started(Sandbox *sandbox, Command *command, const LinkMessage *message)
{
    CommandRecord *record = &command->record;

    command->skipping = false;
    if (record->state != COMMAND_ATTACHING)
        return;
    record->state = COMMAND_OPEN;
    record->pid = (int64_t)MIN_OF(message->number, INT32_MAX);
    record->started_at = clock_wall();
    free(record->user);
    record->user = guest_text(message->user);
    free(record->cwd);
    record->cwd = guest_text(message->cwd);
    arm_timeout(command);
    /* If this is lost, the next server repeats the start, which the agent takes as a follow. */
    command_save(sandbox, command, NULL);
    command_announce(command);
}

static void fail(Sandbox *sandbox, Command *command, ErrorKind kind, const char *text)
{
    AUTO_ERROR Error *error = NULL;

    error_fill(&error, kind, "%s", text);
    json_decref(command->record.error);
    command->record.error = error_to_json(error);
    command->record.exit_code = 1;
    /* A guest that is only busy may take it at the next attach. */
    conclude(sandbox, command,
             command->record.state == COMMAND_OPEN ? COMMAND_CLOSED
             : kind == ERR_RATE_LIMITED            ? COMMAND_PENDING
                                                   : COMMAND_FAILED);
}

static void on_refused(Sandbox *sandbox, Command *command, const LinkMessage *message)
{
    AUTO_FREE char *text = guest_text(message->text);
    ErrorKind kind = message->number == LINK_REFUSAL_NOT_FOUND ? ERR_NOT_FOUND
                     : message->number == LINK_REFUSAL_DENIED  ? ERR_FORBIDDEN
                     : message->number == LINK_REFUSAL_BUSY    ? ERR_RATE_LIMITED
                                                               : ERR_INVALID;
    if (command->record.state == COMMAND_ATTACHING)
        fail(sandbox, command, kind, text);
}

static int64_t output_limit(const Sandbox *sandbox)
{
    return sandbox->service->settings.output_limit_mib * MIB;
}

/* Whether the journal is within its limit, after dropping what no reader needs. */
static bool make_room(const Sandbox *sandbox, Command *command)
{
    int64_t needed = INT64_MAX;

    for (const Reader *reader = command->readers; reader; reader = reader->next)
        needed = MIN_OF(needed, reader->position);
    journal_trim(&command->journal, output_limit(sandbox), needed);
    return journal_size(&command->journal) <= output_limit(sandbox);
}

static bool outruns_viewer(const Command *command)
{
    for (const Reader *reader = command->readers; reader; reader = reader->next) {
        if (reader->sets_pace &&
            command->journal.end.position - reader->position > TERMINAL_LEAD_MAX)
            return true;
    }
    return false;
}

static bool may_store(const Sandbox *sandbox, Command *command)
{
    make_room(sandbox, command);
    int64_t size = journal_size(&command->journal);
    return size < output_limit(sandbox) + OVERRUN_MAX &&
           (size < SMALL_OUTPUT || !capacity_disk_is_short(sandbox->service->capacity));
}

static void on_output(Sandbox *sandbox, Command *command, const LinkMessage *message)
{
    uint64_t end = message->offset + message->data.len;
    Bytes data = message->data;
    Bytes known;

    if (message->offset > INT64_MAX / 2 || !data.len || end <= command->received ||
        (message->number != STREAM_STDOUT && message->number != STREAM_STDERR))
        return;
    if (message->offset < command->received)
        bytes_take(&data, command->received - message->offset, &known);
    if (!may_store(sandbox, command) ||
        !journal_append(&command->journal, (OutputStream)message->number, data, end, NULL)) {
        try_again_later(command);
        return;
    }
    command->record.output_lost |= message->offset > command->received;
    if (command->received == command->acknowledged)
        command->acknowledge_at = deadline_in(ACKNOWLEDGE_DELAY);
    command->received = end;
    command_announce(command);
}

static void mark_timed_out(CommandRecord *record)
{
    record->status = EXIT_TIMED_OUT;
    record->cause = CAUSE_TIMEOUT;
    record->exit_code = EXIT_CODE_TIMED_OUT;
    record->signal = SIGKILL;
}

static void on_exited(Sandbox *sandbox, Command *command, const LinkMessage *message)
{
    CommandRecord *record = &command->record;
    int status = (int)(message->number & 0xffff);

    record->output_lost |= message->offset > command->received;
    record->status = WIFSIGNALED(status) ? EXIT_SIGNALED : EXIT_EXITED;
    record->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    record->exit_code = record->signal ? EXIT_CODE_SIGNALED + record->signal : WEXITSTATUS(status);
    record->cause = message->cause == LINK_CAUSE_OUT_OF_MEMORY ? CAUSE_OUT_OF_MEMORY
                    : message->cause == LINK_CAUSE_KILLED      ? CAUSE_KILLED
                                                               : CAUSE_NONE;
    if (message->cause == LINK_CAUSE_TIMEOUT)
        mark_timed_out(record);
    conclude(sandbox, command, COMMAND_CLOSED);
}

static void on_message(void *context, const LinkMessage *message)
{
    Sandbox *sandbox = context;
    LOCK_SCOPE(&sandbox->lock);
    Command *command = sandbox->commands;

    if (message->type >= LINK_OPENED && message->type <= LINK_FAILED) {
        channels_on_message(sandbox, message);
        return;
    }
    while (command && (uint64_t)command->record.process != message->process)
        command = command->next;
    if (!command)
        return;

    bool is_flowing = command->record.state == COMMAND_OPEN && !command->skipping;
    if (message->type == LINK_STARTED)
        on_started(sandbox, command, message);
    else if (message->type == LINK_REFUSED)
        on_refused(sandbox, command, message);
    else if (message->type == LINK_UNKNOWN)
        fail(sandbox, command, ERR_INTERNAL, "the guest has lost track of this process");
    else if (message->type == LINK_OUTPUT && is_flowing)
        on_output(sandbox, command, message);
    else if (message->type == LINK_EXITED && is_flowing)
        on_exited(sandbox, command, message);
}

/* Withholding this is what makes a process wait for its slowest reader. */
static int64_t acknowledge(Sandbox *sandbox, Command *command, int64_t now)
{
    command->is_outrunning = outruns_viewer(command);
    if (command->received == command->acknowledged || !make_room(sandbox, command) ||
        command->is_outrunning)
        return NO_DEADLINE;
    if (command->received - command->acknowledged < LINK_WINDOW / 4 &&
        now < command->acknowledge_at)
        return command->acknowledge_at;
    command->acknowledged = command->received;
    tell(sandbox, LINK_ACKNOWLEDGE, (uint64_t)command->record.process, command->acknowledged);
    return NO_DEADLINE;
}

/* Gives the time at which it next needs a look. It may end the command. */
static int64_t look_after(Sandbox *sandbox, Command *command, int64_t now)
{
    if (command->follow_again_at && now >= command->follow_again_at)
        follow(sandbox, command);
    int64_t next = acknowledge(sandbox, command, now);
    if (command->follow_again_at)
        next = MIN_OF(next, command->follow_again_at);

    /* Time counts only while the guest runs and its output is taken. */
    if (!command->give_up_at || !sandbox->admits)
        return next;
    if (command->skipping || command->is_outrunning ||
        journal_size(&command->journal) > output_limit(sandbox))
        command->give_up_at = MAX_OF(command->give_up_at, now + TIMEOUT_GRACE);
    if (now < command->give_up_at)
        return MIN_OF(next, command->give_up_at);
    mark_timed_out(&command->record);
    conclude(sandbox, command, COMMAND_CLOSED);
    return now + FOLLOW_AGAIN_DELAY;
}

static int64_t on_idle(void *context)
{
    Sandbox *sandbox = context;
    LOCK_SCOPE(&sandbox->lock);
    int64_t now = clock_monotonic();
    int64_t earliest = NO_DEADLINE;

    for (Command *command = sandbox->commands, *next; command; command = next) {
        next = command->next;
        int64_t wanted = look_after(sandbox, command, now);
        earliest = MIN_OF(earliest, wanted);
    }
    return earliest;
}

void relay_attach(Sandbox *sandbox)
{
    static const LinkObserver observer = { on_connected, on_message, on_idle };

    for (Command *command = sandbox->commands; command; command = command->next)
        arm_timeout(command);
    sandbox->link = sandbox->machine->link;
    guest_link_observe(sandbox->link, &observer, sandbox);
}

void relay_reader_moved(Sandbox *sandbox, const Command *command)
{
    bool may_be_held =
        journal_size(&command->journal) > output_limit(sandbox) || command->is_outrunning;

    if (sandbox->link && may_be_held)
        guest_link_poke(sandbox->link);
}
