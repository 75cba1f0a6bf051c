/* Sessions: what an attach token opens. A command is a process or terminal session, and is stored
 * as a command; the other kinds have a table of their own. */
#pragma once

#include "sandbox/channels.h"
#include "sandbox/records.h"
#include "store/idempotency.h"

#define SESSION_LIFETIME IDEMPOTENCY_LIFETIME
/* Of those that are not commands, and have not ended. */
enum { SESSIONS_PER_SANDBOX_MAX = 1024 };

typedef enum {
    SESSION_PROCESS,
    SESSION_TERMINAL,
    SESSION_FILE_WATCH,
    SESSION_PORT,
    SESSION_PROTOCOL,
    SESSION_KIND_COUNT,
} SessionKind;

/* The first five are those of a command. */
typedef enum {
    SESSION_PENDING,
    SESSION_ATTACHING,
    SESSION_OPEN,
    SESSION_CLOSED,
    SESSION_FAILED,
    SESSION_REVOKED,
} SessionState;

typedef struct {
    Id id;
    Id org_id;
    Id sandbox_id;
    SessionKind kind;
    int64_t target_port;
    char *target_protocol;
    char *target_path;
    json_t *options; /* whatever else its kind needs; not shown */

    SessionState state;
    int64_t reconnect_count;
    int64_t created_at;
    int64_t updated_at;
    int64_t expires_at;
} SessionRecord;

extern const char *const session_kind_names[];
extern const char *const session_state_names[];
extern const Member session_members[];

void session_record_free(SessionRecord *record);
#define AUTO_SESSION_RECORD __attribute__((cleanup(session_record_free)))

/* sessions.c */

/* It owns nothing. */
SessionRecord session_of_command(const CommandRecord *command);
/* Any kind but a command's. Of `wanted` it reads the members from org_id to options. The sandbox
 * has to run or to wake. A replay gives the same session with another token. */
bool sessions_create(Service *service, const SessionRecord *wanted, const Idempotency *idempotency,
                     SessionRecord *out, Token *token, Error **err);
/* With no sandbox_id, of any sandbox. */
bool sessions_get(Service *service, Id org_id, Id sandbox_id, Id id, SessionRecord *out,
                  Error **err);
/* Newest first, from the one older than `before`. SESSION_KIND_COUNT lists every kind. */
bool sessions_list(Service *service, Id org_id, Id sandbox_id, SessionKind kind, Id before,
                   size_t limit, RecordVisitor *visit, void *context, Error **err);
/* Durable. Its streams end, and it takes no new one. A process goes on, but one on a terminal is
 * hung up. */
bool sessions_revoke(Service *service, Id org_id, Id sandbox_id, Id id, SessionRecord *out,
                     Error **err);

/* attachments.c: an open stream of a session, known so that revocation can end it. */

typedef struct Attachment Attachment;

enum { ATTACHMENTS_PER_SANDBOX_MAX = 2048 };

typedef enum {
    ATTACH_SHARED,    /* refused while there is an exclusive one */
    ATTACH_EXCLUSIVE, /* likewise */
    ATTACH_PASSING,   /* one of many connections, such as a proxy's: no reconnect is counted */
} AttachMode;

/* A refusal has the detail "reason": session_ended, session_already_attached or
 * too_many_attached_streams. It does not look at the sandbox's state. */
Attachment *attachment_open(Service *service, const SessionRecord *session, AttachMode mode,
                            Error **err);
void attachment_close(Attachment **attachment);
#define AUTO_ATTACHMENT __attribute__((cleanup(attachment_close)))

bool attachment_is_revoked(const Attachment *attachment);
/* For poll: readable from the revocation on. The attachment owns it. */
int attachment_event(const Attachment *attachment);
/* Revocation, also one that has happened, makes this channel of the same sandbox fail. It replaces
 * the one before, and may be closed at any time. */
void attachment_guard(Attachment *attachment, Channel *channel);
