#include "cli/mcp/protocol.h"

#include <ctype.h>

#include "base/members.h"

#define META_PREFIX "io.modelcontextprotocol/"
#define STATELESS_VERSION "2026-07-28"

enum {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    METHOD_NOT_FOUND = -32601,
    INVALID_PARAMS = -32602,
    UNSUPPORTED_VERSION = -32022,
};

enum { ID_MAX = 1024 };

static const char *const handshake_versions[] = { "2025-11-25", "2025-06-18", "2025-03-26",
                                                  "2024-11-05", NULL };

/* Takes the text. */
static json_t *error_reply(json_t *id, int code, json_t *text)
{
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", text);
}

json_t *protocol_refusal(json_t *id, const char *text)
{
    return error_reply(id, INVALID_REQUEST, json_text(text));
}

PRINTF_LIKE(3) static void refuse(Message *message, int code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    message->kind = MESSAGE_ANSWERED;
    message->reply = error_reply(message->request.id, code, json_text(text));
}

static json_t *server_info(void)
{
    return json_pack("{ss ss ss}", "name", "berth", "title", "Berth sandboxes", "version",
                     BERTH_VERSION);
}

json_t *protocol_reply(const Request *request, json_t *result)
{
    if (request->names_version)
        json_object_update_new(result, json_pack("{ss s{so}}", "resultType", "complete", "_meta",
                                                 META_PREFIX "serverInfo", server_info()));
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", request->id, "result", result);
}

json_t *protocol_progress(const Request *request, int64_t seconds)
{
    return json_pack("{ss ss s{sO sI}}", "jsonrpc", "2.0", "method", "notifications/progress",
                     "params", "progressToken", request->progress_token, "progress",
                     (json_int_t)seconds);
}

static void answer(Message *message, json_t *result)
{
    message->kind = MESSAGE_ANSWERED;
    message->reply = protocol_reply(&message->request, result);
}

/* It depends on this process's flags, so no other may use a copy. */
static void answer_uncached(Message *message, json_t *result)
{
    if (message->request.names_version)
        json_object_update_new(result, json_pack("{ss si}", "cacheScope", "private", "ttlMs", 0));
    answer(message, result);
}

static json_t *introduction(const Offer *offer)
{
    return json_pack("{s{s{}} so}", "capabilities", "tools", "instructions",
                     json_text(offer->instructions));
}

static void initialize(Message *message, const Offer *offer, const json_t *params)
{
    const char *wanted = json_whole_text(json_object_get(params, "protocolVersion"));

    if (!wanted) {
        refuse(message, INVALID_PARAMS, "params.protocolVersion must be a string");
        return;
    }
    json_t *result = introduction(offer);
    json_object_update_new(
        result,
        json_pack("{ss so}", "protocolVersion",
                  name_index(handshake_versions, wanted) >= 0 ? wanted : handshake_versions[0],
                  "serverInfo", server_info()));
    answer(message, result);
}

static void discover(Message *message, const Offer *offer)
{
    json_t *result = introduction(offer);

    json_object_set_new(result, "supportedVersions", json_pack("[s]", STATELESS_VERSION));
    answer_uncached(message, result);
}

static void take_call(Message *message, const json_t *params)
{
    const char *name = json_whole_text(json_object_get(params, "name"));
    json_t *arguments = json_object_get(params, "arguments");

    message->tool = tools_find(name);
    message->arguments = json_is_null(arguments) ? NULL : arguments;
    if (!name)
        refuse(message, INVALID_PARAMS, "params.name must be a string");
    else if (!message->tool)
        refuse(message, INVALID_PARAMS, "there is no tool \"%.100s\"; see tools/list", name);
    else if (message->arguments && !json_is_object(arguments))
        refuse(message, INVALID_PARAMS, "params.arguments must be an object");
    else
        message->kind = MESSAGE_CALL;
}

static json_t *as_id(json_t *value)
{
    return json_is_integer(value) || (json_is_string(value) && json_string_length(value) <= ID_MAX)
               ? value
               : NULL;
}

/* False once it has refused the message. */
static bool read_meta(Message *message, const json_t *meta)
{
    const json_t *version = json_object_get(meta, META_PREFIX "protocolVersion");
    const char *wanted = json_whole_text(version);

    message->request.progress_token = as_id(json_object_get(meta, "progressToken"));
    message->request.names_version = version != NULL;
    if (version &&
        (!wanted || !json_is_object(json_object_get(meta, META_PREFIX "clientCapabilities")))) {
        refuse(message, INVALID_PARAMS,
               "params._meta needs a string " META_PREFIX
               "protocolVersion and an object " META_PREFIX "clientCapabilities");
    } else if (version && !text_equal(wanted, STATELESS_VERSION)) {
        refuse(message, UNSUPPORTED_VERSION, "unsupported protocol version");
        json_object_set_new(
            json_object_get(message->reply, "error"), "data",
            json_pack("{s[s] ss}", "supported", STATELESS_VERSION, "requested", wanted));
    }
    return !message->reply;
}

static void take_request(Message *message, const Offer *offer, const char *method,
                         const json_t *params)
{
    if (params && !json_is_object(params) && !json_is_null(params))
        refuse(message, INVALID_PARAMS, "params must be an object");
    else if (text_equal(method, "initialize"))
        initialize(message, offer, params);
    else if (!read_meta(message, json_object_get(params, "_meta")))
        return;
    else if (text_equal(method, "server/discover") && message->request.names_version)
        discover(message, offer);
    else if (text_equal(method, "ping"))
        answer(message, json_object());
    else if (text_equal(method, "tools/list"))
        answer_uncached(message, json_pack("{so}", "tools", tools_describe(offer->has_egress)));
    else if (text_equal(method, "tools/call"))
        take_call(message, params);
    else
        refuse(message, METHOD_NOT_FOUND, "there is no method \"%.100s\"", method);
}

static void take_message(Message *message, const Offer *offer)
{
    const json_t *parsed = message->parsed;
    const char *method = json_whole_text(json_object_get(parsed, "method"));
    const json_t *params = json_object_get(parsed, "params");
    json_t *id = json_object_get(parsed, "id");

    /* Answering a response could start an endless exchange. */
    if (!json_object_get(parsed, "method") &&
        (json_object_get(parsed, "result") || json_object_get(parsed, "error")))
        return;
    message->request.id = as_id(id);
    if (!json_is_object(parsed)) {
        refuse(message, INVALID_REQUEST, "a message must be one object, and not a batch");
    } else if (!text_equal(json_whole_text(json_object_get(parsed, "jsonrpc")), "2.0") || !method) {
        refuse(message, INVALID_REQUEST, "a message needs \"jsonrpc\": \"2.0\" and a method");
    } else if (id && !message->request.id) {
        refuse(message, INVALID_REQUEST, "id must be an integer, or a string of at most %d bytes",
               ID_MAX);
    } else if (id) {
        take_request(message, offer, method, params);
    } else if (text_equal(method, "notifications/cancelled")) {
        message->request.id = as_id(json_object_get(params, "requestId"));
        message->kind = message->request.id ? MESSAGE_CANCEL : MESSAGE_IGNORED;
    }
}

Message protocol_read(const Offer *offer, Bytes line)
{
    Message message = { .kind = MESSAGE_IGNORED };
    json_error_t failure;

    while (line.len && isspace(line.data[line.len - 1]))
        line.len--;
    if (!line.len)
        return message;
    message.parsed =
        json_loadb((const char *)line.data, line.len, JSON_ALLOW_NUL | JSON_DECODE_ANY, &failure);
    if (message.parsed)
        take_message(&message, offer);
    else
        refuse(&message, PARSE_ERROR, "not JSON, at byte %d: %s", failure.position, failure.text);
    return message;
}

void message_free(Message *message)
{
    json_decref(message->parsed);
    json_decref(message->reply);
}
