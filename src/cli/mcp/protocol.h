/* JSON-RPC and the Model Context Protocol, without I/O and without state. Up to 2025-11-25 a client
 * opens with `initialize`; from 2026-07-28 on, each request names its version instead. */
#pragma once

#include "base/bytes.h"
#include "cli/mcp/tools.h"

enum { MESSAGE_MAX = 16 * MIB };

typedef struct {
    const char *instructions;
    bool has_egress;
} Offer;

/* What a reply needs of its request. */
typedef struct {
    json_t *id;
    json_t *progress_token; /* or NULL */
    bool names_version;
} Request;

typedef enum { MESSAGE_IGNORED, MESSAGE_ANSWERED, MESSAGE_CALL, MESSAGE_CANCEL } MessageKind;

typedef struct {
    MessageKind kind;
    json_t *parsed;  /* which `request` and `arguments` borrow from */
    Request request; /* for a cancel, only the id of the one that is meant */
    json_t *reply;   /* once it is answered */
    const Tool *tool;
    json_t *arguments; /* an object, or NULL */
} Message;

Message protocol_read(const Offer *offer, Bytes line);
void message_free(Message *message);
#define AUTO_MESSAGE __attribute__((cleanup(message_free)))

/* Takes the result. */
json_t *protocol_reply(const Request *request, json_t *result);
/* "Invalid Request". `id` may be NULL. */
json_t *protocol_refusal(json_t *id, const char *text);
json_t *protocol_progress(const Request *request, int64_t seconds);
