/* Firecracker's HTTP API. Its sockets lie in a directory that it can write, and whatever it
 * answers is hostile. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Connects to a socket in that directory, following no link. -1 on failure. */
int firecracker_dial(int scratch, const char *name, Error **err);

/* `request` is a method and a path. Takes `body`, which may be NULL. The answer is never NULL on
 * success; a refusal is ERR_INTERNAL with Firecracker's reason. */
json_t *firecracker_query(int scratch, const char *request, json_t *body, Error **err);
bool firecracker_run(int scratch, const char *request, json_t *body, Error **err);

typedef enum { REPLY_WHOLE, REPLY_PARTIAL, REPLY_DAMAGED } ReplyResult;

enum { FIRECRACKER_REPLY_MAX = 64 << 10 };

/* The body borrows from `in`. */
ReplyResult firecracker_parse_reply(Bytes in, int *status, Bytes *body);
