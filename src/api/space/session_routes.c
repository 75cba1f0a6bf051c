/* Creating, listing and revoking sessions. */
#include "api/access.h"
#include "api/space/handlers.h"
#include "api/space/requests.h"
#include "api/space/session_views.h"
#include "sandbox/commands.h"

typedef bool CommandReader(const Fields *body, CommandRecord *out, Error **err);

static bool create_command(ApiCall *call, CommandReader *read_request, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord wanted = { .org_id = call->caller.org_id };
    AUTO_COMMAND_RECORD CommandRecord created = { 0 };
    Idempotency idempotency;
    Fields body;
    Token token;

    if (!space_sandbox_id(call, &wanted.sandbox_id, err) || !api_body(call, &body, err) ||
        !read_request(&body, &wanted, err))
        return false;
    AUTO_JSON json_t *request = members_to_json(command_members, &wanted);
    if (!api_idempotency(call, request, &idempotency, err) ||
        !commands_create(call->context, &wanted, &idempotency, &created, &token, err) ||
        !api_bind_token(call, &token, err))
        return false;
    SessionRecord session = session_of_command(&created);
    return api_reply(call, 201, session_view(&session, &token));
}

bool space_create_process_session(ApiCall *call, Error **err)
{
    return create_command(call, read_command, err);
}

bool space_create_terminal_session(ApiCall *call, Error **err)
{
    return create_command(call, read_terminal, err);
}

bool space_create_session(ApiCall *call, SessionRecord *wanted, Error **err)
{
    AUTO_SESSION_RECORD SessionRecord created = { 0 };
    Idempotency idempotency;
    Token token;

    wanted->org_id = call->caller.org_id;
    if (!space_sandbox_id(call, &wanted->sandbox_id, err))
        return false;
    AUTO_JSON json_t *request = members_to_json(session_members, wanted);
    return api_idempotency(call, request, &idempotency, err) &&
           sessions_create(call->context, wanted, &idempotency, &created, &token, err) &&
           api_bind_token(call, &token, err) &&
           api_reply(call, 201, session_view(&created, &token));
}

static bool read_kind(const ApiCall *call, SessionKind *out, Error **err)
{
    const char *name = api_query(call, "kind");
    int kind = name ? name_index(session_kind_names, name) : SESSION_KIND_COUNT;

    *out = (SessionKind)kind;
    if (kind >= 0)
        return true;
    error_fill(err, ERR_INVALID, "kind must be process, terminal, file_watch, port or protocol");
    return error_detail(err, "field", "kind");
}

static bool list_session(const void *item, void *collector)
{
    const SessionRecord *session = item;
    return collector_add(collector, session->id, session_view(session, NULL));
}

bool space_list_sessions(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };
    SessionKind kind;
    Id sandbox_id;

    return read_kind(call, &kind, err) && space_visible_sandbox(call, &sandbox_id, err) &&
           collector_open(&collector, call, "sessions", err) &&
           sessions_list(call->context, call->caller.org_id, sandbox_id, kind,
                         collector_cursor(&collector), collector.page.limit + 1, list_session,
                         &collector, err) &&
           collector_reply(&collector, call);
}

static bool find_session(ApiCall *call, SessionRecord *out, Error **err)
{
    SessionKind kind = session_kind_of(api_param(call, "session_id"));
    Id sandbox_id;
    Id id;

    if (kind == SESSION_KIND_COUNT)
        return error_set(err, ERR_INVALID, "session_id must be a prefix such as proc_ and a UUID");
    return api_param_id(call, "session_id", session_prefixes[kind], &id, err) &&
           space_visible_sandbox(call, &sandbox_id, err) &&
           sessions_get(call->context, call->caller.org_id, sandbox_id, id, out, err) &&
           (out->kind == kind || error_set(err, ERR_NOT_FOUND, "no such session"));
}

bool space_get_session(ApiCall *call, Error **err)
{
    AUTO_SESSION_RECORD SessionRecord session = { 0 };
    return find_session(call, &session, err) && api_reply(call, 200, session_view(&session, NULL));
}

bool space_revoke_session(ApiCall *call, Error **err)
{
    AUTO_SESSION_RECORD SessionRecord session = { 0 };
    AUTO_SESSION_RECORD SessionRecord revoked = { 0 };

    return find_session(call, &session, err) &&
           sessions_revoke(call->context, session.org_id, session.sandbox_id, session.id, &revoked,
                           err) &&
           api_reply(call, 200, session_view(&revoked, NULL));
}
