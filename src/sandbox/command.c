/* The commands that a sandbox has in memory: those that have started and not ended. */
#include <string.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "sandbox/channel_relay.h"
#include "sandbox/commands.h"
#include "sandbox/custody/inside.h"
#include "sandbox/metrics.h"
#include "sandbox/quota/inside.h"
#include "sandbox/relay.h"

static bool open_journal(const Service *service, Command *command, Error **err)
{
    const CommandRecord *record = &command->record;
    AUTO_FREE char *name = xasprintf("%s/%s", record->sandbox_id.text, record->id.text);

    if (!journal_open(&command->journal, service->journals_dir, name, err))
        return false;
    command->received = MAX_OF(command->journal.end_offset, (uint64_t)record->first_offset);
    command->acknowledged = command->received;
    return true;
}

bool commands_reopen_journals(Sandbox *sandbox, Error **err)
{
    for (Command *command = sandbox->commands; command; command = command->next) {
        if (command->journal.fd >= 0)
            continue;
        journal_free(&command->journal);
        if (!open_journal(sandbox->service, command, err))
            return false;
        command_announce(command);
    }
    return true;
}

Command *command_load(Service *service, CommandRecord *record, Error **err)
{
    Command *command = xcalloc(1, sizeof *command);

    *command = (Command){ .record = *record, .references = 1, .changed = PTHREAD_COND_INITIALIZER };
    *record = (CommandRecord){ 0 };
    if (!open_journal(service, command, err)) {
        command_drop(&command);
        return NULL;
    }
    /* A power cut can take the end of a journal whose command is on record as ended. */
    command->record.output_lost |=
        (int64_t)command->received - command->record.first_offset < command->record.output_bytes;
    return command;
}

void command_drop(Command **command)
{
    Command *dropped = TAKE(*command);
    if (!dropped || --dropped->references > 0)
        return;
    journal_free(&dropped->journal);
    command_record_free(&dropped->record);
    free(dropped);
}

Command *command_find(const Sandbox *sandbox, Id id)
{
    Command *command = sandbox->commands;
    while (command && !id_equal(command->record.id, id))
        command = command->next;
    return command;
}

void command_enlist(Sandbox *sandbox, Command *command)
{
    Command **place = &sandbox->commands;

    while (*place && strcmp((*place)->record.id.text, command->record.id.text) < 0)
        place = &(*place)->next;
    command->next = *place;
    *place = command;
    command->references++;
    sandbox->command_count++;
}

static bool save_lazily(Db *db, CommandRecord *record, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, err);

    record->updated_at = clock_wall();
    if (record->state >= COMMAND_OPEN)
        json_decref(TAKE(record->env));
    return transaction && command_record_save(db, record, err) && db_commit(&transaction, err);
}

bool command_save(Sandbox *sandbox, Command *command, Error **err)
{
    if (command_has_ended(&command->record)) {
        CommandRecord *record = &command->record;
        char digest[JOURNAL_DIGEST_SIZE];

        record->ended_at = clock_wall();
        record->output_bytes = (int64_t)command->received - record->first_offset;
        record->output_trimmed = command->journal.first.sequence > 1;
        if (!record->stdout_sha256 && journal_digest(&command->journal, STREAM_STDOUT, digest))
            record->stdout_sha256 = xstrdup(digest);
        if (!record->stderr_sha256 && journal_digest(&command->journal, STREAM_STDERR, digest))
            record->stderr_sha256 = xstrdup(digest);
    }
    return custody_check(sandbox, err) && save_lazily(sandbox->service->db, &command->record, err);
}

void command_announce(Command *command)
{
    pthread_cond_broadcast(&command->changed);
    for (Reader *reader = command->readers; reader; reader = reader->next) {
        if (reader->event >= 0)
            eventfd_write(reader->event, 1);
        reader->event = -1;
    }
}

bool command_revoke(Sandbox *sandbox, Id id, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord record = { 0 };
    Command *command = command_find(sandbox, id);

    if (command) {
        record = command->record;
        members_own(command_members, &record);
    } else if (!commands_get(sandbox->service, sandbox->org_id, sandbox->id, id, &record, err)) {
        return false;
    }
    if (record.state == COMMAND_PENDING)
        command_abandon(&record, "this session was revoked before it started");
    record.is_revoked = true;
    record.updated_at = clock_wall();
    if (!custody_check(sandbox, err) || !command_record_save(sandbox->service->db, &record, err))
        return false;
    if (command) {
        command->record.is_revoked = true;
        relay_terminal(sandbox, command);
        command_announce(command);
    }
    return true;
}

void command_abandon(CommandRecord *record, const char *why)
{
    AUTO_ERROR Error *error = NULL;

    error_fill(&error, ERR_CONFLICT, "%s", why);
    error_add_detail(&error, "reason", "session_ended");
    json_decref(record->error);
    json_decref(TAKE(record->env));
    record->error = error_to_json(error);
    record->state = COMMAND_FAILED;
    record->ended_at = record->updated_at = clock_wall();
}

void command_end(Sandbox *sandbox, Command *command)
{
    Command **place = &sandbox->commands;

    while (*place != command)
        place = &(*place)->next;
    *place = command->next;
    sandbox->command_count--;
    if (!sandbox->has_left) {
        charge_output(sandbox, command);
        metrics_note_command(&command->record);
    }
    command_announce(command);
    command_drop(&command);
}

static void mark_stopped(CommandRecord *record, const char *reason)
{
    AUTO_ERROR Error *error = NULL;

    error_fill(&error, ERR_CONFLICT, "%s", reason ? reason : "the sandbox stopped");
    error_add_detail(&error, "reason", "sandbox_not_running");
    json_decref(record->error);
    record->error = error_to_json(error);
    record->state = record->state == COMMAND_OPEN ? COMMAND_CLOSED : COMMAND_FAILED;
    record->status = EXIT_UNKNOWN;
    record->exit_code = 1;
    record->cause = CAUSE_SANDBOX_STOPPED;
    record->ended_at = clock_wall();
}

typedef struct {
    Sandbox *sandbox;
    const char *reason;
} Reconciling;

static bool reconcile_record(const void *stored, void *context)
{
    const Reconciling *reconciling = context;
    Sandbox *sandbox = reconciling->sandbox;
    AUTO_COMMAND_RECORD CommandRecord record = *(const CommandRecord *)stored;
    AUTO_ERROR Error *failure = NULL;

    members_own(command_members, &record);
    bool is_current = record.generation == sandbox->record.generation;
    if (is_current && (record.state == COMMAND_PENDING || command_find(sandbox, record.id)))
        return true;

    Id id = record.id;
    Command *command = command_load(sandbox->service, &record, &failure);
    if (command && is_current) {
        command_enlist(sandbox, command);
    } else if (command) {
        mark_stopped(&command->record, reconciling->reason);
        command->record.output_lost |= id_is_set(sandbox->record.stranded_on);
        command_save(sandbox, command, &failure);
    }
    command_drop(&command);
    if (failure)
        log_warning("command %s: %s", id.text, failure->text);
    return true;
}

void commands_reconcile(Sandbox *sandbox, const char *reason)
{
    Reconciling reconciling = { sandbox, reason };
    AUTO_ERROR Error *failure = NULL;

    for (Command *command = sandbox->commands, *next; command; command = next) {
        next = command->next;
        if (command->record.generation == sandbox->record.generation)
            continue;
        mark_stopped(&command->record, reason);
        command_save(sandbox, command, NULL); /* if not now, then at the next start */
        command_end(sandbox, command);
    }
    channels_reconcile(sandbox, reason);
    /* A restored process may have the number of one that had ended. */
    sandbox->release_count = 0;

    json_t *rows = db_query(sandbox->service->db, &failure,
                            "SELECT id FROM commands WHERE sandbox_id = ? AND is_open = 1",
                            DB_ID(sandbox->id));
    if (!records_visit_ids(sandbox->service->db, COMMAND_BY_ID, command_members,
                           sizeof(CommandRecord), rows, reconcile_record, &reconciling, &failure))
        log_error("sandbox %s: read its commands: %s", sandbox->id.text, failure->text);
}

json_t *commands_bequeath(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    json_t *bequest = json_array();

    for (const Command *command = sandbox->commands; command; command = command->next) {
        CommandRecord record = command->record;
        record.first_offset = (int64_t)command->received;
        json_array_append_new(bequest, members_to_json(command_members, &record));
    }
    return bequest;
}

bool commands_inherit(Db *db, const SandboxRecord *heir, const json_t *bequest, Error **err)
{
    for (size_t i = 0; i < json_array_size(bequest); i++) {
        AUTO_COMMAND_RECORD CommandRecord record = { 0 };
        if (!members_from_json(command_members, json_array_get(bequest, i), &record, err))
            return false;
        record.inherited_from = record.id;
        record.id = id_new();
        record.sandbox_id = heir->id;
        record.generation = heir->generation;
        record.output_lost = false;
        record.reconnect_count = 0;
        record.created_at = record.updated_at = clock_wall();
        if (!command_record_save(db, &record, err))
            return false;
    }
    return true;
}
