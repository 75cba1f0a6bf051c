/* What sessions and their attachments share. All of it needs the sandbox's lock. */
#pragma once

#include "sandbox/core.h"
#include "sandbox/sessions.h"

bool session_save(Db *db, SessionRecord *record, DbDurability durability, Error **err);
/* Records that a stream has opened on a session that is not a command. */
bool session_note_attach(Sandbox *sandbox, Id id, bool counts, Error **err);
/* ERR_CONFLICT with the reason session_ended. Always false. */
bool session_has_ended(SessionState state, Error **err);

void attachments_revoke(Sandbox *sandbox, Id session_id);
