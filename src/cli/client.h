/* Calls to SPACE's API that ride out a server's restart. */
#pragma once

#include "cli/endpoint.h"
#include "cli/transfer.h"

typedef struct Client Client;

struct Client {
    Endpoint endpoint;
    /* Finds the server again before a call is repeated: it may have moved, and its old port may be
     * someone else's by now. NULL keeps the endpoint. */
    bool (*relocate)(Client *client, Error **err);
    void *context;
    bool may_have_sent; /* a request may have reached a server */
};

/* One attempt. A `url` that starts with "/" is on the management API, and a NULL `token` is the
 * endpoint's. A reply other than 2xx becomes the error: ERR_UNAVAILABLE if it is worth repeating,
 * else ERR_NOT_FOUND, ERR_FORBIDDEN or ERR_PRECONDITION. */
bool client_send(Client *client, Transfer transfer, Reply *reply, Error **err);
/* After a failure: whether to try again, with the pause already made. `since` is 0 at the first
 * failure of a row. May replace *failure. */
bool client_retry(Client *client, int64_t *since, Error **failure);
/* Repeats as needed, so a mutation must carry its idempotency key. NULL on failure. */
json_t *client_call(Client *client, Transfer transfer, Error **err);

/* Waits for the operation in a 202 reply to succeed. */
bool client_await(Client *client, const json_t *accepted, int64_t deadline, Error **err);
/* POST {sandbox}:VERB, with a body or NULL. Gives the operation's result once it has succeeded. */
json_t *client_act(Client *client, const char *sandbox_id, const char *verb, const json_t *body,
                   Error **err);
/* Returns once it is gone. A sandbox that does not exist is fine. */
bool client_delete_sandbox(Client *client, const char *sandbox_id, Error **err);

/* The member, if it is a well-formed id with that prefix and so is safe in a URL. Else NULL. */
const char *client_get_id(const json_t *reply, const char *key, const char *prefix, Error **err);
/* The attach token of a command or a session, if it is safe in a header. Else NULL. */
const char *client_get_token(const json_t *reply, Error **err);
/* The error in a reply's body or an error frame. Always false. */
bool client_refusal(const json_t *refusal, long status, Error **err);

enum { CLIENT_WAIT_SECONDS = 20 };
