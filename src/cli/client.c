#include "cli/client.h"

#include <string.h>

#include "base/log.h"
#include "base/utf8.h"
#include "cli/interrupt.h"

#define PATIENCE (1 * MINUTE)
#define RETRY_TIME (1 * MINUTE)
#define PAUSE_MIN (20 * MILLISECOND)
#define PAUSE_MAX (1 * SECOND)
#define DELETE_TIME (5 * MINUTE)
#define ACTION_TIME (1 * HOUR)

/* `wake` is the request that the API says would help. */
static const char *advice_for(const char *wake)
{
    const char *verb = wake ? strrchr(wake, ':') : NULL;

    return text_equal(verb, ":wake")    ? "; `berth wake` makes it run"
           : text_equal(verb, ":start") ? "; `berth start` makes it run"
                                        : "";
}

static const char *detail_of(const json_t *error, const char *key)
{
    const json_t *detail;
    size_t index;

    json_array_foreach (json_object_get(error, "details"), index, detail) {
        if (text_equal(json_get_text(detail, "key"), key))
            return json_get_text(detail, "value");
    }
    return NULL;
}

bool client_refusal(const json_t *refusal, long status, Error **err)
{
    const json_t *nested = json_object_get(refusal, "error");
    const json_t *error = json_is_object(nested) ? nested : refusal;
    const char *code = json_get_text(error, "code");
    const char *message = json_get_text(error, "message");
    ErrorKind kind = status == 404   ? ERR_NOT_FOUND
                     : status == 403 ? ERR_FORBIDDEN
                                     : ERR_PRECONDITION;

    if (!code || !message)
        return error_set(err, status >= 502 && status <= 504 ? ERR_UNAVAILABLE : ERR_PRECONDITION,
                         "the reply has status %ld and is not from a sandbox API", status);
    if (json_get_bool(error, "retryable") && !text_equal(code, "capacity_unavailable") &&
        !text_equal(code, "internal"))
        kind = ERR_UNAVAILABLE;
    return error_set(err, kind, "%s (%s)%s", message, code, advice_for(detail_of(error, "wake")));
}

static json_t *parse_body(const Reply *reply)
{
    return json_loadb(buffer_text(&reply->body), reply->body.len, 0, NULL);
}

bool client_send(Client *client, Transfer transfer, Reply *reply, Error **err)
{
    AUTO_FREE char *url =
        xasprintf("%s%s", *transfer.url == '/' ? client->endpoint.api_url : "", transfer.url);

    transfer.url = url;
    transfer.patience = PATIENCE;
    if (!transfer.token)
        transfer.token = client->endpoint.token;
    bool whole = transfer_run(&transfer, reply, err);
    client->may_have_sent |= reply->sent;
    if (!whole || reply->status / 100 == 2)
        return whole;
    AUTO_JSON json_t *refusal = parse_body(reply);
    return client_refusal(refusal, reply->status, err);
}

bool client_retry(Client *client, int64_t *since, Error **failure)
{
    /* An address at which nothing was ever reached is more likely wrong than restarting. */
    if ((*failure)->kind != ERR_UNAVAILABLE || !(client->may_have_sent || client->relocate))
        return false;
    log_debug("trying again: %s", (*failure)->text);
    if (!*since)
        *since = clock_monotonic();

    for (int64_t waited; (waited = clock_monotonic() - *since) < RETRY_TIME;) {
        if (!interrupt_sleep(MIN_OF(MAX_OF(waited / 4, PAUSE_MIN), PAUSE_MAX), failure))
            return false;
        if (!client->relocate || client->relocate(client, failure))
            return true;
    }
    return false;
}

json_t *client_call(Client *client, Transfer transfer, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_REPLY Reply reply = { 0 };

    for (int64_t since = 0; !client_send(client, transfer, &reply, &failure);) {
        if (!client_retry(client, &since, &failure)) {
            error_move(err, &failure);
            return NULL;
        }
    }
    AUTO_JSON json_t *document = parse_body(&reply);
    if (json_is_object(document))
        return TAKE(document);
    error_fill(err, ERR_PRECONDITION, "the reply to %s %s is not a JSON object", transfer.method,
               transfer.url);
    return NULL;
}

const char *client_get_id(const json_t *reply, const char *key, const char *prefix, Error **err)
{
    const char *text = json_get_text(reply, key);
    const char *uuid = text ? text_after(text, prefix) : NULL;
    Id id;

    if (uuid && id_parse(uuid, &id))
        return text;
    error_fill(err, ERR_PRECONDITION, "the server's reply has no valid %s", key);
    return NULL;
}

const char *client_get_token(const json_t *reply, Error **err)
{
    const char *token = json_get_text(json_object_get(reply, "attach"), "token");

    if (token && !utf8_has_control(bytes_of_text(token)))
        return token;
    error_fill(err, ERR_PRECONDITION, "the server's reply has no valid attach token");
    return NULL;
}

static bool has_ended(const json_t *operation)
{
    const char *state = json_get_text(operation, "state");
    return state && !text_equal(state, "queued") && !text_equal(state, "running");
}

static bool has_succeeded(const json_t *operation, Error **err)
{
    const char *state = json_get_text(operation, "state");
    const char *code = json_get_text(operation, "terminal_error_code");
    const json_t *error = json_object_get(operation, "terminal_error");
    const char *message = json_get_text(error, "message");

    return text_equal(state, "succeeded") ||
           error_set(err, text_equal(code, "not_found") ? ERR_NOT_FOUND : ERR_PRECONDITION,
                     "%s (%s)%s", message ? message : "no reason was given", code ? code : state,
                     advice_for(json_get_text(error, "wake")));
}

/* The operation, once it has succeeded. */
static json_t *await(Client *client, const json_t *accepted, int64_t deadline, Error **err)
{
    const char *id = client_get_id(accepted, "operation_id", "op_", err);
    if (!id)
        return NULL;
    AUTO_FREE char *path = xasprintf("/v1/operations/%s", id);
    AUTO_JSON json_t *operation = json_incref(json_object_get(accepted, "operation"));
    Transfer poll = { .method = "GET", .url = path, .prefer_wait = CLIENT_WAIT_SECONDS };

    while (!has_ended(operation)) {
        if (clock_monotonic() > deadline) {
            error_fill(err, ERR_TIMEOUT, "operation %s has not ended in time", id);
            return NULL;
        }
        if (operation && !interrupt_sleep(PAUSE_MIN, err))
            return NULL;
        json_decref(operation);
        if (!(operation = client_call(client, poll, err)))
            return NULL;
    }
    return has_succeeded(operation, err) ? TAKE(operation) : NULL;
}

bool client_await(Client *client, const json_t *accepted, int64_t deadline, Error **err)
{
    AUTO_JSON json_t *operation = await(client, accepted, deadline, err);
    return operation != NULL;
}

json_t *client_act(Client *client, const char *sandbox_id, const char *verb, const json_t *body,
                   Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s:%s", sandbox_id, verb);
    Id key = id_new();
    Transfer request = { "POST", path, .body = body, .idempotency_key = key.text,
                         .prefer_wait = CLIENT_WAIT_SECONDS };
    AUTO_JSON json_t *accepted = client_call(client, request, err);
    AUTO_JSON json_t *operation =
        accepted ? await(client, accepted, deadline_in(ACTION_TIME), err) : NULL;

    return operation ? json_or_null(json_object_get(operation, "result")) : NULL;
}

bool client_delete_sandbox(Client *client, const char *sandbox_id, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", sandbox_id);
    AUTO_ERROR Error *failure = NULL;
    Id key = id_new();
    Transfer request = { .method = "DELETE",
                         .url = path,
                         .idempotency_key = key.text,
                         .prefer_wait = CLIENT_WAIT_SECONDS };

    AUTO_JSON json_t *accepted = client_call(client, request, &failure);
    if (accepted ? client_await(client, accepted, deadline_in(DELETE_TIME), &failure)
                 : failure->kind == ERR_NOT_FOUND)
        return true;
    error_prefix(&failure, "delete %s", sandbox_id);
    return error_move(err, &failure);
}
