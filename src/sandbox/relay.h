/* A sandbox's started commands, and their traffic on the link. All of it needs the sandbox's lock,
 * unless it says otherwise. */
#pragma once

#include "sandbox/core.h"

/* command.c */

/* With one reference. Takes over the record's members, and opens the journal. No lock needed. */
Command *command_load(Service *service, CommandRecord *record, Error **err);
void command_drop(Command **command);
Command *command_find(const Sandbox *sandbox, Id id);
/* Adds it to the sandbox's, with a reference of its own. */
void command_enlist(Sandbox *sandbox, Command *command);
/* Records a change to it, without waiting for the disk. */
bool command_save(Sandbox *sandbox, Command *command, Error **err);
/* Wakes its readers. */
void command_announce(Command *command);
/* Durably, whether or not it runs. */
bool command_revoke(Sandbox *sandbox, Id id, Error **err);
/* Marks a pending one as never to start. No lock needed. */
void command_abandon(CommandRecord *record, const char *why);
/* Takes it off the list, once its record has been given its last state. */
void command_end(Sandbox *sandbox, Command *command);

/* Makes the list agree with the records: commands of an earlier generation end, for `reason`, and
 * the started ones of this generation are loaded. */
void commands_reconcile(Sandbox *sandbox, const char *reason);
/* For files that have come only after their commands were loaded. */
bool commands_reopen_journals(Sandbox *sandbox, Error **err);
/* What a snapshot keeps of the running commands. Takes the lock itself. */
json_t *commands_bequeath(Sandbox *sandbox);
/* Records those as new commands of `heir`, in the caller's transaction. No lock needed. */
bool commands_inherit(Db *db, const SandboxRecord *heir, const json_t *bequest, Error **err);

/* relay.c */

/* Follows the sandbox's commands on its machine's link, from now on and after each reconnect. */
void relay_attach(Sandbox *sandbox);
/* A reader has moved on or left, so a process that waited for it may go on. */
void relay_reader_moved(Sandbox *sandbox, const Command *command);

/* relay_start.c */

/* Tells the guest to start a command that has just been enlisted. */
void relay_start(Sandbox *sandbox, Command *command);
/* Tells the guest of a terminal's new size, or that its session is revoked. */
void relay_terminal(const Sandbox *sandbox, const Command *command);

/* As the link carries them; no lock needed. */
void relay_add_words(Buffer *out, const json_t *words);
void relay_add_variables(Buffer *out, json_t *variables);
json_t *relay_environment(Service *service, const Template *template, const SandboxRecord *record);
