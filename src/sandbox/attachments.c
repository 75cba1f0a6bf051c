#include "sandbox/attachments.h"

#include <sys/eventfd.h>

#include "sandbox/channel_relay.h"

/* A client that reconnects can be here before its old connection is seen to be gone. */
#define HANDOVER_TIME (250 * MILLISECOND)

struct Attachment {
    Sandbox *sandbox;
    Id session_id;
    AttachMode mode;
    atomic_bool is_revoked;
    int event;
    uint64_t guarded; /* a channel's number */
    Attachment *next;
};

static bool is_taken(const Sandbox *sandbox, Id session_id)
{
    for (const Attachment *other = sandbox->attachments; other; other = other->next) {
        if (other->mode == ATTACH_EXCLUSIVE && id_equal(other->session_id, session_id))
            return true;
    }
    return false;
}

static bool await_place(Sandbox *sandbox, Id session_id, Error **err)
{
    int64_t deadline = deadline_in(HANDOVER_TIME);

    while (is_taken(sandbox, session_id)) {
        if (cond_wait_until(&sandbox->changed, &sandbox->lock, deadline))
            continue;
        error_fill(err, ERR_CONFLICT, "a WebSocket is attached to this session");
        error_add_detail(err, "retryable", "true");
        return error_detail(err, "reason", "session_already_attached");
    }
    if (sandbox->attachment_count < ATTACHMENTS_PER_SANDBOX_MAX)
        return true;
    error_fill(err, ERR_RATE_LIMITED, "a sandbox's sessions have at most %d streams at once",
               ATTACHMENTS_PER_SANDBOX_MAX);
    return error_detail(err, "reason", "too_many_attached_streams");
}

Attachment *attachment_open(Service *service, const SessionRecord *session, AttachMode mode,
                            Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox =
        registry_find(service, session->org_id, session->sandbox_id, err);
    if (!sandbox)
        return NULL;
    AUTO_CLOSE int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event < 0) {
        error_fill_errno(err, "attach to the session");
        return NULL;
    }

    /* A command's record is looked at when its stream opens, which comes after this. */
    bool is_command = session->kind == SESSION_PROCESS || session->kind == SESSION_TERMINAL;
    LOCK_SCOPE(&sandbox->lock);
    if (!await_place(sandbox, session->id, err) ||
        (!is_command && !session_note_attach(sandbox, session->id, mode != ATTACH_PASSING, err)))
        return NULL;

    Attachment *attachment = xcalloc(1, sizeof *attachment);
    *attachment = (Attachment){ .sandbox = sandbox_hold(sandbox),
                                .session_id = session->id,
                                .mode = mode,
                                .event = fd_take(&event),
                                .next = sandbox->attachments };
    sandbox->attachments = attachment;
    sandbox->attachment_count++;
    return attachment;
}

void attachment_close(Attachment **attachment)
{
    AUTO_FREE Attachment *closed = TAKE(*attachment);
    if (!closed)
        return;

    AUTO_SANDBOX Sandbox *sandbox = closed->sandbox;
    LOCK_SCOPE(&sandbox->lock);
    Attachment **place = &sandbox->attachments;
    while (*place != closed)
        place = &(*place)->next;
    *place = closed->next;
    sandbox->attachment_count--;
    close(closed->event);
    if (closed->mode == ATTACH_EXCLUSIVE)
        pthread_cond_broadcast(&sandbox->changed);
}

bool attachment_is_revoked(const Attachment *attachment)
{
    return attachment->is_revoked;
}

int attachment_event(const Attachment *attachment)
{
    return attachment->event;
}

static void fail_guarded(const Attachment *attachment)
{
    AUTO_ERROR Error *cause = NULL;

    session_has_ended(SESSION_REVOKED, &cause);
    for (Channel *channel = attachment->sandbox->channels; channel; channel = channel->next) {
        if (channel->flow.channel == attachment->guarded)
            channel_set_failure(channel, cause);
    }
}

void attachment_guard(Attachment *attachment, Channel *channel)
{
    LOCK_SCOPE(&attachment->sandbox->lock);

    attachment->guarded = channel->flow.channel;
    if (attachment->is_revoked)
        fail_guarded(attachment);
}

void attachments_revoke(Sandbox *sandbox, Id session_id)
{
    for (Attachment *attachment = sandbox->attachments; attachment; attachment = attachment->next) {
        if (!id_equal(attachment->session_id, session_id))
            continue;
        attachment->is_revoked = true;
        eventfd_write(attachment->event, 1);
        fail_guarded(attachment);
    }
}
